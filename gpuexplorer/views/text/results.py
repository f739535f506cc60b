"""Measurements for a terminal."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from gpuexplorer.core.ends import HOST, natural_order
from gpuexplorer.core.grouping import group_values, grouped
from gpuexplorer.core.measurement import Measurement, Status
from gpuexplorer.core.probe_info import ProbeInfo
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.units import format_bytes
from gpuexplorer.views.analysis_plots import curve_plots, hierarchy_plots
from gpuexplorer.views.text.tables import matrix, plain, table

_STATUS_STYLES = {Status.UNSUPPORTED: "dim", Status.CANCELLED: "dim", Status.FAILED: "red", Status.CORRUPT: "bold red"}
_NAMES_IN_A_REASON = 4
_MOST_ENDS_OF_ANY_MATRIX, _SPARSE_CELLS_AN_END = 17, 7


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
    ends = {end for each in cells for end in (each.src, each.dst)}
    is_matrix = len({(each.src, each.dst) for each in cells}) == len(cells)
    if is_matrix and len(ends) > _MOST_ENDS_OF_ANY_MATRIX and len(cells) <= _SPARSE_CELLS_AN_END * len(ends):
        yield _sparse(cells, width)
    elif is_matrix:
        yield from matrix("from \\ to", {(each.src, each.dst): _value(each) for each in cells}, width)
    else:
        columns = {(_place(each), f"{each.src} → {each.dst}"): _value(each) for each in cells}
        yield from matrix(probe.axis or "size", columns, width, sort=False)
    yield ""


def _sparse(cells: Sequence[Measurement], width: int) -> RenderableType:
    """A large matrix that is mostly empty, as a list. Each sender starts a line if it has several cells."""
    ordered = sorted(cells, key=lambda each: (natural_order(each.src), natural_order(each.dst)))
    senders = grouped(ordered, lambda each: each.src)
    by_sender = len(cells) > len(senders) > 1
    entries = {each.key: (plain(_ends(each, by_sender), "dim"), _value(each)) for each in ordered}
    entry_width = 4 + sum(max(len(entry[at]) for entry in entries.values()) for at in (0, 1))
    in_a_line = max((width - by_sender * max(len(each.src) for each in cells)) // entry_width, 1)
    grid = Table.grid(padding=(0, 2))
    for row in senders if by_sender else [ordered]:
        for start in range(0, len(row), in_a_line):
            texts = (text for each in row[start : start + in_a_line] for text in entries[each.key])
            grid.add_row(*[plain("" if start else row[0].src)] * by_sender, *texts)
    for column in grid.columns[1 + by_sender :: 2]:
        column.justify = "right"
    return grid


def _ends(cell: Measurement, without_src: bool) -> str:
    """The probe's title says where the other end is, if that is the host or the same GPU."""
    if without_src:
        return f"→ {cell.dst}"
    return " → ".join(dict.fromkeys(end for end in (cell.src, cell.dst) if end != HOST))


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
    if largest := max((each.round_size for each in measurements if each.round_size > 1), default=0):
        yield plain(f"Up to {largest} copies or messages that share no link ran at once.", "dim")
    if shared := sum(each.shares_samples for each in measurements):
        yield plain(f"{shared} cells share the samples of an identical experiment; --preset full measures each.", "dim")
    for note in dict.fromkeys(each.note for each in measurements if each.note and not each.shares_samples):
        yield plain(note, "dim")
