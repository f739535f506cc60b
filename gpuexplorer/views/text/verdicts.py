"""Findings, differences and outliers for a terminal."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from gpuexplorer.analysis.comparison import Change, Comparison, distinct_moves
from gpuexplorer.analysis.diagnosis import Diagnosis, Finding, Severity
from gpuexplorer.analysis.outliers import NodeComparison
from gpuexplorer.core.measurement import Measurement
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.units import counted, format_bytes, listed
from gpuexplorer.views.text.lines import Paragraph, ShellCommand
from gpuexplorer.views.text.tables import matrix, plain, table
from gpuexplorer.views.words import hardware_line, snapshot_title

STYLES = {"fail": "bold red", "warn": "bold yellow", "info": "cyan", "pass": "bold green", "unknown": "bold"}
_CHANGE_STYLES = {"worse": "bold red", "better": "bold green", "same": "dim"}
_MOST_PROBES_LISTED = 12
_MOST_PROBES_DRAWN = 4
_MOST_CELLS_DRAWN = 16 * 16
_MOST_ROWS = 20
_MOST_SOURCES = 4
_MOST_FINDINGS = 3
_INDENT = 6


def diagnosis_lines(
    diagnosis: Diagnosis, snapshots: Sequence[Snapshot], width: int, *, verbose: bool = False, scope: str = ""
) -> Iterator[RenderableType]:
    """Only a finding and the verdict start a line with their word. What a file says comes after one of ours."""
    for finding in diagnosis:
        yield from finding_lines(finding, brief=finding.severity is Severity.INFO and not verbose)
        yield ""
    for each in snapshots[:_MOST_SOURCES]:
        yield plain(f"Source: {snapshot_title(each)} ({', '.join(each.origins)}): {hardware_line(each.topology)}")
    if len(snapshots) > _MOST_SOURCES:
        yield plain(f"Source: {len(snapshots) - _MOST_SOURCES:,} more")
    yield from (plain(f"Note: {note}") for note in diagnosis.notes)
    if verbose and diagnosis.checked:
        yield plain(f"Checked: {'; '.join(diagnosis.checked)}.", "dim")
    if (others := diagnosis.other_unchecked) and verbose:
        yield plain("Not checked:")
        yield from (_indented(f"- {each}", "dim") for each in others)
    elif others:
        yield plain(_unchecked_in_brief([what for each in others for what in each.what.split("; ")], width), "dim")
    if diagnosis.undecided:
        yield from ("", plain("Not checked, and needed for a pass:", "bold"))
        yield from (_indented(f"- {each}") for each in diagnosis.undecided)
    if diagnosis.runs:
        yield from ("", plain("Runs:"))
        for verdict in STYLES:
            names = [run.name for run in diagnosis.runs if run.verdict == verdict]
            yield from [_indented(f"{verdict}: {listed(names)}", STYLES[verdict])] * bool(names)
    yield ""
    yield from verdict_lines(diagnosis, width, scope)


def _unchecked_in_brief(checks: Sequence[str], width: int) -> str:
    """As many as fit in two lines."""

    def naming(count: int) -> str:
        more = f"{'; ' * bool(count)}{len(checks) - count} more" * (count < len(checks))
        return f"Not checked: {'; '.join(checks[:count])}{more}. --verbose says why."

    texts = map(naming, range(min(len(checks), _MOST_ROWS), 0, -1))
    return next((text for text in texts if len(textwrap.wrap(text, width - 2, break_on_hyphens=False)) <= 2), naming(0))


def verdict_lines(diagnosis: Diagnosis, width: int, scope: str = "") -> Iterator[Text]:
    """The last line starts with the verdict, names the part or the `scope` of a pass, and is never wrapped."""
    word, style = f"{diagnosis.verdict.upper()}  ", STYLES[diagnosis.verdict]
    alarms = diagnosis.alarms
    subject = subject_words(alarms[0]) if alarms else scope
    line = f"{word}{f'{subject}: ' * bool(subject)}{diagnosis.headline}."
    if len(line) > width:
        yield plain(f"{diagnosis.headline}.")
        line = word + (
            subject or "No fault found." if alarms or not diagnosis.undecided else "See what a pass needs, above."
        )
    last = plain(line, style)
    last.truncate(width, overflow="ellipsis")
    yield last


def subject_words(finding: Finding) -> str:
    subjects = finding.subjects or tuple(each.bus_id for each in finding.devices if each.bus_id)
    parts = listed(subjects) if len(subjects) <= 3 else f"{', '.join(subjects[:2])} and {len(subjects) - 2} more"
    return " ".join(filter(None, [parts, f"[{finding.code}]", finding.run and f"in {finding.run}"]))


def finding_lines(finding: Finding, *, brief: bool) -> Iterator[RenderableType]:
    severity = plain(f"{finding.severity.upper()}  ", STYLES[finding.severity])
    title = Text.assemble(severity, plain(finding.title, "bold"), plain(f"  [{finding.code}]", "dim"))
    yield Paragraph(title, hanging=_INDENT)
    if brief:
        return
    yield from map(_indented, [*finding.device_lines, *finding.evidence])
    if finding.cause:
        yield _indented(f"Why: {finding.cause}")
    if finding.next_step:
        yield _indented(f"Next: {finding.next_step.words}")
    yield from (_indented("Confirm:"), ShellCommand(finding.confirm, _INDENT + 2))


def _indented(words: str, style: str = "") -> RenderableType:
    return Paragraph(plain(words, style), _INDENT)


def comparison_lines(comparison: Comparison, files: Sequence[str], width: int) -> Iterator[RenderableType]:
    for role, file, each in zip(("Before", "After"), files, (comparison.before, comparison.after), strict=True):
        about = dict.fromkeys([snapshot_title(each), *each.origins])
        about.pop(Path(file).name, None)
        yield plain(f"{role}: {file} ({', '.join(about)})", "bold")
    yield from map(plain, comparison.notes)
    moved = [
        (key, changes)
        for key, changes in comparison.by_probe().items()
        if any(each.verdict != "same" for each in changes)
    ]
    if moved:
        yield ""
        yield table(
            ["probe", "worse", "better", "largest change"],
            (_probe_row(*each) for each in moved[:_MOST_PROBES_LISTED]),
        )
    if len(moved) > _MOST_PROBES_LISTED:
        yield plain(f"and {len(moved) - _MOST_PROBES_LISTED} more; --json lists every cell.", "dim")
    for key, changes in list(distinct_moves(comparison).items())[:_MOST_PROBES_DRAWN]:
        yield ""
        yield plain(f"{' '.join(key).strip()}: the change of each figure; ! is beyond the noise", "bold")
        yield from _probe_changes(changes, width)
    yield ""
    yield from _lacking(files[0], comparison.only_before)
    yield from _lacking(files[1], comparison.only_after)
    yield plain(f"{comparison.headline}.", "bold")


def _probe_row(key: tuple[str, str], changes: Sequence[Change]) -> list[object]:
    verdicts = [each.verdict for each in changes]
    clearest = max((each for each in changes if each.verdict != "same"), key=lambda each: each.excess)
    words = Text.assemble(_label(clearest), plain(f" {clearest.after.src}>{clearest.after.dst}"))
    return [" ".join(key).strip(), verdicts.count("worse"), verdicts.count("better"), words]


def _probe_changes(changes: Sequence[Change], width: int) -> Iterator[RenderableType]:
    cells = {(each.after.src, each.after.dst): _label(each) for each in changes}
    if len(cells) == len(changes) <= _MOST_CELLS_DRAWN:
        yield from matrix("from \\ to", cells, width)
        return
    moved = sorted((each for each in changes if each.verdict != "same"), key=lambda each: -each.excess)
    rows = (
        [_path(each.after), _outcome(each.before), _outcome(each.after), _label(each)] for each in moved[:_MOST_ROWS]
    )
    yield table(["data", "before", "after", "change"], rows, numeric=True)
    if len(moved) > _MOST_ROWS:
        yield plain(f"and {len(moved) - _MOST_ROWS:,} more; --json lists them all.", "dim")


def _label(change: Change) -> Text:
    return plain(change.label + "!" * (change.verdict != "same"), _CHANGE_STYLES[change.verdict])


def _path(cell: Measurement) -> str:
    size = f", {format_bytes(cell.size_bytes)}" if cell.size_bytes else ""
    return f"{cell.src} to {cell.dst}{size}" + ("" if cell.step is None else f", step {cell.step}")


def _outcome(cell: Measurement) -> str:
    return str(cell.status) if cell.value is None else f"{cell.value:.2f}"


def _lacking(which: str, cells: Sequence[Measurement]) -> Iterator[RenderableType]:
    if cells:
        yield plain(
            f"Only in {which}: {counted(len(cells), 'cell')} of {listed(dict.fromkeys(c.probe for c in cells))}."
        )


def node_lines(nodes: Iterable[NodeComparison]) -> Iterator[RenderableType]:
    """A node's path gets a line of its own, since a table would fold it."""
    ranked = list(nodes)
    for each in ranked:
        verdict = "unreadable" if each.error else each.verdict
        behind = f": outlier, {each.shortfall:.0%} behind in {counted(each.cells_behind, 'cell')}" * each.outlier
        yield Text.assemble(plain(f"{verdict:<11}", STYLES[each.verdict]), plain(each.node, "bold"), plain(behind))
        lines = [each.error] if each.error else [*each.findings[:_MOST_FINDINGS], *[each.evidence] * each.outlier]
        yield from (Paragraph(plain(line), 11) for line in lines)
    verdicts = Counter("unreadable" if each.error else each.verdict for each in ranked)
    odd, cells = sum(each.outlier for each in ranked), max(each.cells_compared for each in ranked)
    tally = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    yield ""
    yield plain(f"{counted(odd, 'outlier')} among {len(ranked)} nodes, in {counted(cells, 'cell')}: {tally}.", "bold")
