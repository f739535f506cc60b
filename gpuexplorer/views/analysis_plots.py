"""Plots of sweeps and the memory hierarchy, with their fitted values. widgets/analysis-plots.js draws them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

from gpuexplorer.analysis.curves import fit_sizes, sms_to_saturate
from gpuexplorer.analysis.memory_hierarchy import cache_levels, sm_groups
from gpuexplorer.core.ends import gpu_index
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.measurement import Measurement
from gpuexplorer.core.probe_info import ProbeInfo, ProbeKind
from gpuexplorer.core.record import Record
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.units import format_bytes, format_figure
from gpuexplorer.views.words import end_label

_SWEEP_NAMES: dict[str | None, str] = {
    Engine.CE: "Copy engine",
    Engine.SM: "SM kernel",
    Engine.PAGEABLE: "Pageable memory",
}


class Line(Record, frozen=True):
    name: str
    x: list[int]
    y: list[float]
    fitted: list[float] | None = None
    expected: bool = False  # a model's, beside the figures


class AnalysisPlot(Record, frozen=True):
    subject: str  # the path or the processor
    title: str
    caption: str
    origins: list[str]
    x_title: str
    y_title: str
    headings: list[str]
    rows: list[list[str]]
    lines: tuple[Line, ...] = ()
    log_ticks: tuple[tuple[int, str], ...] = ()
    bands: tuple[tuple[str, int, int, float], ...] = ()  # name, from x, to x, at y
    grid: tuple[list[int], ...] = ()  # a heatmap's rows, in place of lines
    grid_rows: tuple[str, ...] = ()
    grid_groups: tuple[int, ...] = ()  # the row after each group's last


def curve_plots(snapshot: Snapshot) -> list[AnalysisPlot]:
    sweeps = _by_path(snapshot, lambda probe: probe.sweep and probe.kind is ProbeKind.COPY)
    return [plot for path, cells in sweeps for plot in (*_by_size(path, cells), *_by_sm_count(path, cells))]


def hierarchy_plots(snapshot: Snapshot) -> list[AnalysisPlot]:
    paths = _by_path(snapshot, lambda probe: probe.kind is ProbeKind.MEMORY_HIERARCHY)
    inside = sorted(paths, key=lambda path: gpu_index(path[1][0].src) is None)
    return [plot for path, cells in inside for plot in (*_hierarchy(path, cells), *_sm_map(path, cells))]


def _by_path(snapshot: Snapshot, wanted: Callable[[ProbeInfo], bool]) -> Iterable[tuple[str, list[Measurement]]]:
    paths: dict[str, dict[object, Measurement]] = defaultdict(dict)
    probes = {probe.name for probe in snapshot.probes if wanted(probe)}
    for cell in snapshot.measurements:
        if cell.value is not None and cell.probe in probes:
            src, dst = end_label(cell.src), end_label(cell.dst)
            paths[f"Within {src}" if src == dst else f"{src[0].upper()}{src[1:]} to {dst}"][cell.key] = cell
    return ((path, list(cells.values())) for path, cells in paths.items())


def _by_size(path: str, cells: Sequence[Measurement]) -> Iterator[AnalysisPlot]:
    sized = [cell for cell in cells if cell.step is None]
    lines, rows = [], []
    for engine, name in _SWEEP_NAMES.items():
        curve = [cell for cell in sized if cell.copy_engine is engine]
        if len(curve) < 2:
            continue
        x, y = points_of(curve)
        fit = fit_sizes(curve)
        lines.append(Line(name, x, y, list(map(fit.gbps, x)) if fit else None))
        fitted = (
            [f"{format_figure(fit.startup_ns / 1000)} µs", format_bytes(round(fit.half_bytes))] if fit else ["", ""]
        )
        rows.append([name, f"{format_figure(y[-1])} GB/s", *fitted])
    if lines:
        caption = (
            "A dotted line is fitted: a start-up time plus the size over a rate. Small copies are mostly start-up."
        )
        headings = ["", "Largest copy", "Start-up, fitted", "Half the rate at"]
        about = path, "Bandwidth by size", caption, origins_of(sized), "size", "GB/s"
        yield AnalysisPlot(*about, headings, rows, tuple(lines), _size_ticks(sized))


def _by_sm_count(path: str, cells: Sequence[Measurement]) -> Iterator[AnalysisPlot]:
    curve = [cell for cell in cells if cell.step]
    if sms := sms_to_saturate(curve):
        x, y = points_of(curve)
        caption = "The SMs that a copy does not need are free to compute."
        rows = [[f"{format_figure(y[0] / x[0])} GB/s", f"{sms} of {x[-1]} SMs"]]
        ticks = tuple((1 << bits, str(1 << bits)) for bits in range(x[-1].bit_length()))
        about = path, "Bandwidth by number of SMs", caption, origins_of(curve), "SMs", "GB/s"
        yield AnalysisPlot(*about, ["One SM", "90% of the top rate with"], rows, (Line("SM kernel", x, y),), ticks)


def _hierarchy(path: str, cells: Sequence[Measurement]) -> Iterator[AnalysisPlot]:
    in_ns = [cell for cell in cells if cell.unit == "ns"]
    curve = [cell for cell in cells if cell.unit == "cycles" and not cell.profile] or in_ns
    if len(curve) < 2:
        return
    unit, levels = curve[0].unit, cache_levels(curve)
    rows = []
    for level in levels:
        times_ns = sorted(c.value or 0 for c in in_ns if level.from_bytes <= (c.size_bytes or 0) <= level.holds_bytes)
        latencies = [f"{format_figure(level.latency)} {unit}"]
        latencies += [f"{format_figure(times_ns[len(times_ns) // 2])} ns"] if times_ns and unit != "ns" else []
        rows.append([level.name, ", ".join(latencies), "" if level is levels[-1] else format_bytes(level.holds_bytes)])
    caption = "Each plateau is a level; it ends where the working set no longer fits. Levels are read from the curve."
    about = path, "Memory hierarchy", caption, origins_of(curve), "working set", f"{unit} per load"
    bands = tuple((level.name, level.from_bytes, level.holds_bytes, level.latency) for level in levels)
    yield AnalysisPlot(
        *about, ["Level", "Latency", "Holds"], rows, (Line("Latency", *points_of(curve)),), _size_ticks(curve), bands
    )


def _sm_map(path: str, cells: Sequence[Measurement]) -> Iterator[AnalysisPlot]:
    sms = [cell for cell in cells if cell.profile]
    sms = [cell for cell in sms if len(cell.profile) == len(sms[0].profile)]
    if not sms:
        return
    groups = sm_groups(sms)
    ordered = [sms[at] for group in groups for at in group]
    lines = sorted(range(len(sms[0].profile)), key=lambda line: ordered[0].profile[line])
    grid = tuple([round(cell.profile[line]) for line in lines] for cell in ordered)
    caption = "Rows are SMs, grouped by their latency to each line. SMs in a group are probably close on the chip."
    rows = [[str(len(sms)), str(len(groups)), f"{min(map(min, grid))} cycles", f"{max(map(max, grid))} cycles"]]
    about = path, "Distance to the L2 cache", caption, origins_of(sms), "cache lines, nearest to the top row first"
    yield AnalysisPlot(
        *about,
        "cycles",
        headings=["SMs", "Groups", "Nearest", "Farthest"],
        rows=rows,
        grid=grid,
        grid_rows=tuple(f"SM {cell.step}" for cell in ordered),
        grid_groups=tuple(accumulate(map(len, groups))),
    )


def points_of(curve: Iterable[Measurement]) -> tuple[list[int], list[float]]:
    points = sorted((cell.step or cell.size_bytes or 1, cell.value or 0.0) for cell in curve)
    return [x for x, _ in points], [y for _, y in points]


def _size_ticks(curve: Iterable[Measurement]) -> tuple[tuple[int, str], ...]:
    return size_ticks(points_of(curve)[0])


def size_ticks(sizes: Sequence[int]) -> tuple[tuple[int, str], ...]:
    return tuple(
        (1 << bits, format_bytes(1 << bits)) for bits in range(0, 44, 4) if sizes[0] <= 1 << bits <= sizes[-1]
    ) or ((sizes[0], format_bytes(sizes[0])),)


def origins_of(cells: Iterable[Measurement]) -> list[str]:
    return sorted({str(cell.origin) for cell in cells})
