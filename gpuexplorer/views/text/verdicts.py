"""Findings, differences and outliers for a terminal."""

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


def diagnosis_lines(diagnosis: Diagnosis, snapshot: Snapshot) -> Iterator[RenderableType]:
    yield plain(
        f"{snapshot_title(snapshot)} ({', '.join(snapshot.origins)}): {hardware_line(snapshot.topology)}", "bold"
    )
    yield from map(plain, snapshot.notes)
    for finding in diagnosis:
        yield ""
        yield from _finding_lines(finding)
    if diagnosis.checked:
        yield ""
        yield plain(f"Checked: {'; '.join(diagnosis.checked)}.", "dim")
    if diagnosis.unchecked:
        yield ""
        yield plain("Not checked:")
        yield from (_indented(str(each), "dim") for each in diagnosis.unchecked)
    yield ""
    yield plain(f"{diagnosis.verdict.upper()}  {diagnosis.headline}.", _STYLES[diagnosis.verdict])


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
    ranked = list(standings)
    rows = (
        [
            plain(each.node, "bold red" * each.outlier),
            f"{each.shortfall:.0%}" * each.outlier,
            each.cells_behind,
            each.evidence,
        ]
        for each in ranked
    )
    yield table(["node", "behind by", "cells", "worst cell"], rows)
    odd = sum(each.outlier for each in ranked)
    yield ""
    yield plain(
        f"{counted(odd, 'outlier')} among {len(ranked)} nodes, in {counted(ranked[0].cells_compared, 'cell')}.", "bold"
    )
