"""Findings, differences and outliers for a terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from gpuexplorer.analysis.comparison import Change, Comparison, distinct_moves
from gpuexplorer.analysis.diagnosis import Diagnosis, Finding
from gpuexplorer.analysis.outliers import Standing
from gpuexplorer.analysis.phrases import listed
from gpuexplorer.core.measurement import Measurement
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.units import counted, format_bytes
from gpuexplorer.views.text.tables import matrix, plain, table
from gpuexplorer.views.words import hardware_line, snapshot_title

_STYLES = {"fail": "bold red", "warn": "bold yellow", "info": "cyan", "pass": "bold green", "unknown": "bold"}
_CHANGE_STYLES = {"worse": "bold red", "better": "bold green", "same": "dim"}
_MOST_PROBES_LISTED = 12
_MOST_PROBES_DRAWN = 4
_MOST_CELLS_DRAWN = 16 * 16
_MOST_ROWS = 20
_MOST_SOURCES = 4
_MOST_FINDINGS = 3


def diagnosis_lines(diagnosis: Diagnosis, snapshots: Sequence[Snapshot]) -> Iterator[RenderableType]:
    """Only a finding and the verdict start a line with their word. What a file says comes after one of ours."""
    for each in snapshots[:_MOST_SOURCES]:
        yield plain(
            f"Source: {snapshot_title(each)} ({', '.join(each.origins)}): {hardware_line(each.topology)}", "bold"
        )
    if len(snapshots) > _MOST_SOURCES:
        yield plain(f"Source: {len(snapshots) - _MOST_SOURCES:,} more", "bold")
    yield from (plain(f"Note: {note}") for note in diagnosis.notes)
    for finding in diagnosis:
        yield ""
        yield from _finding_lines(finding)
    if diagnosis.checked:
        yield ""
        yield plain(f"Checked: {'; '.join(diagnosis.checked)}.", "dim")
    if others := diagnosis.other_unchecked:
        yield from ("", plain("Not checked:"))
        yield from (_indented(f"- {each}", "dim") for each in others)
    if diagnosis.undecided:
        yield from ("", plain("Not checked, and needed for a pass:", "bold"))
        yield from (_indented(f"- {each}") for each in diagnosis.undecided)
    if diagnosis.runs:
        yield from ("", plain("Runs:"))
        for verdict in _STYLES:
            names = [run.name for run in diagnosis.runs if run.verdict == verdict]
            yield from [_indented(f"{verdict}: {listed(names)}", _STYLES[verdict])] * bool(names)
    yield from ("", verdict_line(diagnosis))


def verdict_line(diagnosis: Diagnosis) -> Text:
    return plain(f"{diagnosis.verdict.upper()}  {diagnosis.headline}.", _STYLES[diagnosis.verdict])


def _finding_lines(finding: Finding) -> Iterator[RenderableType]:
    severity = plain(f"{finding.severity.upper()}  ", _STYLES[finding.severity])
    yield Text.assemble(severity, plain(finding.title, "bold"), plain(f"  [{finding.code}]", "dim"))
    yield from map(_indented, finding.evidence)
    yield _indented(f"Why: {finding.cause}")
    yield _indented(f"Confirm: {finding.confirm}")


def _indented(words: str, style: str = "") -> RenderableType:
    return Padding(plain(words, style), (0, 0, 0, 6), expand=False)


def comparison_lines(comparison: Comparison, width: int) -> Iterator[RenderableType]:
    titles = (f"{snapshot_title(each)} ({', '.join(each.origins)})" for each in (comparison.before, comparison.after))
    yield plain(" → ".join(titles), "bold")
    yield from map(plain, comparison.notes)
    moved = [
        (key, changes)
        for key, changes in comparison.by_probe().items()
        if any(each.verdict != "same" for each in changes)
    ]
    if moved:
        yield ""
        yield table(
            ["probe", "cells", "worse", "better", "clearest change"],
            (_probe_row(*each) for each in moved[:_MOST_PROBES_LISTED]),
        )
    if len(moved) > _MOST_PROBES_LISTED:
        yield plain(f"and {len(moved) - _MOST_PROBES_LISTED} more; --json lists every cell.", "dim")
    for key, changes in list(distinct_moves(comparison).items())[:_MOST_PROBES_DRAWN]:
        yield ""
        yield plain(f"{' '.join(key).strip()}: the change of each figure; ! is beyond the noise", "bold")
        yield from _probe_changes(changes, width)
    yield ""
    yield from _lacking("first", comparison.only_before)
    yield from _lacking("second", comparison.only_after)
    yield plain(f"{comparison.headline}.", "bold")


def _probe_row(key: tuple[str, str], changes: Sequence[Change]) -> list[object]:
    verdicts = [each.verdict for each in changes]
    clearest = max((each for each in changes if each.verdict != "same"), key=lambda each: each.excess)
    words = f"{_path(clearest.after)}: {_outcome(clearest.before)} → {_outcome(clearest.after)} {clearest.after.unit}"
    return [" ".join(key).strip(), len(changes), verdicts.count("worse"), verdicts.count("better"), words]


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
            f"Only in the {which}: {counted(len(cells), 'cell')} of {listed(dict.fromkeys(c.probe for c in cells))}."
        )


def standing_lines(standings: Iterable[Standing]) -> Iterator[RenderableType]:
    """A node's path gets a line of its own, since a table would fold it."""
    ranked = list(standings)
    for each in ranked:
        verdict = "unreadable" if each.error else each.verdict
        behind = f": outlier, {each.shortfall:.0%} behind in {counted(each.cells_behind, 'cell')}" * each.outlier
        yield Text.assemble(plain(f"{verdict:<11}", _STYLES[each.verdict]), plain(each.node, "bold"), plain(behind))
        lines = [each.error] if each.error else [*each.findings[:_MOST_FINDINGS], *[each.evidence] * each.outlier]
        yield from (Padding(plain(line), (0, 0, 0, 11), expand=False) for line in lines)
    verdicts = Counter("unreadable" if each.error else each.verdict for each in ranked)
    odd, cells = sum(each.outlier for each in ranked), max(each.cells_compared for each in ranked)
    tally = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    yield ""
    yield plain(f"{counted(odd, 'outlier')} among {len(ranked)} nodes, in {counted(cells, 'cell')}: {tally}.", "bold")
