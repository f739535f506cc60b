"""Measurements for a terminal."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.measurement import Measurement, Status
from gpuexplorer.core.probe_info import ProbeInfo
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.units import format_bytes
from gpuexplorer.views.analysis_plots import curve_plots, hierarchy_plots
from gpuexplorer.views.text.tables import matrix, plain, table

_STATUS_STYLES = {Status.UNSUPPORTED: "dim", Status.CANCELLED: "dim", Status.FAILED: "red", Status.CORRUPT: "bold red"}
_NAMES_IN_A_REASON = 4


def results(snapshot: Snapshot, width: int) -> Iterator[RenderableType]:
    """A matrix for each probe, one table for those with a single figure, and why any cell has none."""
    groups = group_values(((each.probe, each.series), each) for each in snapshot.measurements)
    probes = {probe.name: probe for probe in snapshot.probes}
    singles = [cells[0] for cells in groups.values() if len(cells) == 1 and cells[0].status is not Status.UNSUPPORTED]
    if singles:
        rows = ([_name(c), f"{c.src} → {c.dst}", _value(c), c.unit, _spread(c)] for c in singles)
        origins = ", ".join(dict.fromkeys(cell.origin for cell in singles))
        yield table(["probe", "data", origins, "unit", "spread"], rows, numeric=True)
        yield ""
    for cells in groups.values():
        if len(cells) > 1 and not cells[0].profile and any(each.status is not Status.UNSUPPORTED for each in cells):
            yield from _probe_block(probes[cells[0].probe], cells, width)
    yield from _readings(snapshot)
    yield from _reasons(snapshot.measurements)
    if any(source.nccl for source in snapshot.sources):
        from gpuexplorer.analysis.collectives.words import chosen_words  # slow to import, and few runs need it

        yield plain(chosen_words(snapshot))
    for note in snapshot.notes:
        yield plain(note)


def _probe_block(probe: ProbeInfo, cells: Sequence[Measurement], width: int) -> Iterator[RenderableType]:
    first = cells[0]
    yield plain(_name(first), "bold")
    origins = ", ".join(dict.fromkeys(each.origin for each in cells))
    yield plain(f"{probe.title}. {first.unit} {probe.convention_of(first.series).label}; {origins}.")
    if len({(each.src, each.dst) for each in cells}) == len(cells):
        yield from matrix("from \\ to", {(each.src, each.dst): _value(each) for each in cells}, width)
    else:
        columns = {(_place(each), f"{each.src} → {each.dst}"): _value(each) for each in cells}
        yield from matrix(probe.axis or "size", columns, width, sort=False)
    yield ""


def _name(cell: Measurement) -> str:
    return f"{cell.probe} {cell.series}".strip()


def _place(cell: Measurement) -> str:
    return format_bytes(cell.size_bytes or 0) if cell.step is None else str(cell.step)


def _readings(snapshot: Snapshot) -> Iterator[RenderableType]:
    """The values fitted to sweeps and latency curves."""
    for plot in (*curve_plots(snapshot), *hierarchy_plots(snapshot)):
        if plot.rows:
            yield plain(f"{plot.subject}: {plot.title} ({', '.join(plot.origins)})", "bold")
            yield table(plot.headings, plot.rows, numeric=True)
            yield ""


def _value(measurement: Measurement) -> Text:
    if measurement.value is None:
        word = "n/a" if measurement.status is Status.UNSUPPORTED else measurement.status
        return plain(word, _STATUS_STYLES[measurement.status])
    return plain(f"{measurement.value:.2f}")


def _spread(measurement: Measurement) -> str:
    return "" if measurement.spread is None else f"{measurement.spread:.1%}"


def _reasons(measurements: Sequence[Measurement]) -> Iterator[RenderableType]:
    """Each distinct reason once. Unsupported ones that differ only in their GPUs count as one."""
    alike: dict[tuple[Status, str], list[Measurement]] = defaultdict(list)
    for each in measurements:
        if each.reason:
            kind = re.sub(r"gpu\d+", "", each.reason) if each.status is Status.UNSUPPORTED else each.reason
            alike[each.status, kind].append(each)
    for (status, _), cells in alike.items():
        names = list(dict.fromkeys(each.probe for each in cells))
        where = ", ".join(names) if len(names) <= _NAMES_IN_A_REASON else f"{len(names)} probes"
        count = f"{len(cells)} cells" if len(cells) > 1 else f"{cells[0].src} → {cells[0].dst}"
        yield plain(f"{status} ({where}; {count}): {cells[0].reason}", _STATUS_STYLES[status])
    if shared := sum(each.shares_samples for each in measurements):
        yield plain(f"{shared} cells share the samples of an identical experiment; --preset full measures each.", "dim")
    for note in dict.fromkeys(each.note for each in measurements if each.note and not each.shares_samples):
        yield plain(note, "dim")
