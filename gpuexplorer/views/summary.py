"""A snapshot's headline figures and its method, for the dashboard, the report and Markdown."""

from collections import Counter
from statistics import median_low
from typing import Any

from gpuexplorer.core.ends import HOST, gpu_index
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.measurement import Status
from gpuexplorer.core.probe_info import Convention, ProbeKind
from gpuexplorer.core.record import Record
from gpuexplorer.core.snapshot import Snapshot, Source
from gpuexplorer.core.units import counted, format_bytes, format_figure, format_span
from gpuexplorer.views.charts import Chart, ChartSummary, path_label
from gpuexplorer.views.view_model import ViewModel

_HEADLINES = {
    ("host", "gpu", "GB/s"): "Host to GPU",
    ("gpu", "host", "GB/s"): "GPU to host",
    ("gpu", "gpu", "GB/s"): "GPU to GPU",
    ("gpu", "staged", "GB/s"): "GPU to GPU, P2P off",
    ("gpu", "itself", "GB/s"): "Within one GPU",
    ("gpu", "gpu", "ns"): "Latency to a peer",
    ("host", "gpu", "ns"): "Latency to the host",
}


class Headline(Record, frozen=True):
    label: str
    figure: str
    unit: str
    detail: str
    basis: str  # which figure it is
    probe: str
    series: str


def headlines(view_model: ViewModel) -> list[Headline]:
    """For each kind of path, the median cell of its fastest plain, direct probe. Failing those, the first charts."""
    drawn = [(chart, summary) for chart in view_model.charts if (summary := chart.summary()).middle is not None]
    kinds = group_values((_headline_label(chart), (chart, summary)) for chart, summary in drawn)
    best = {label: max(kinds[label], key=_speed) for label in _HEADLINES.values() if label in kinds}
    if _HEADLINES["gpu", "gpu", "GB/s"] in best:
        best.pop(_HEADLINES["gpu", "staged", "GB/s"], None)
    best = best or {chart.title: (chart, summary) for chart, summary in drawn[:4]}
    return [_headline(label, chart, summary) for label, (chart, summary) in best.items()]


def status_line(snapshot: Snapshot) -> str:
    counts = Counter(measurement.status for measurement in snapshot.measurements)
    words = ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status])
    return f"Cells: {words}." if words else "There are no measurements."


def problems(snapshot: Snapshot) -> list[str]:
    """One line for copies that delivered wrong bytes, and one for those that failed."""
    lines = []
    for status in (Status.CORRUPT, Status.FAILED):
        if cells := [cell for cell in snapshot.measurements if cell.status is status]:
            probes = counted(len({cell.probe for cell in cells}), "probe")
            first = f"The first is {cells[0].probe}, {path_label(cells[0])}: {cells[0].reason}"
            lines.append(f"{counted(len(cells), f'{status} cell')} in {probes}. {first}")
    return lines


def range_words(summary: ChartSummary) -> str:
    if summary.low is None or summary.high is None:
        return ""
    return format_span(summary.low, summary.high)


def source_line(source: Source) -> str:
    took = "" if source.duration_s is None else f"took {source.duration_s:.2f} s"
    options = [f"{name}={value}" for name, value in source.options.items()]
    details = ", ".join(filter(None, [source.created, took, *options]))
    return f"{source.label}: {source.origin}, from {source.tool}" + (f" ({details})" if details else "")


def software_line(snapshot: Snapshot) -> str:
    versions = {"Driver": snapshot.topology.driver_version, "CUDA": snapshot.topology.cuda_version}
    return ", ".join(f"{name} {version}" for name, version in versions.items() if version)


def summary_data(view_model: ViewModel) -> dict[str, Any] | None:
    if not view_model.snapshot.measurements:
        return None
    return {
        "headlines": headlines(view_model),
        "statuses": status_line(view_model.snapshot),
        "problems": problems(view_model.snapshot),
    }


def method_data(view_model: ViewModel) -> dict[str, Any]:
    probes: dict[str, tuple[str, ...]] = {}
    for chart in view_model.charts:
        sizes = sorted({cell.size_bytes for cell in chart.cells if cell.size_bytes})
        span = " to ".join(dict.fromkeys(map(format_bytes, sizes[:1] + sizes[-1:])))
        if chart.summary().middle is not None:
            probes.setdefault(
                chart.probe.name, (chart.probe.name, chart.probe.description, span, chart.convention.label)
            )
    sources = [*map(source_line, view_model.snapshot.sources), software_line(view_model.snapshot)]
    return {"sources": list(filter(None, sources)), "probes": list(probes.values())}


def _headline_label(chart: Chart) -> str | None:
    simple = chart.probe.kind in (ProbeKind.COPY, ProbeKind.POINTER_CHASE) and not (
        chart.is_curve or chart.probe.contended
    )
    if not simple or chart.convention not in (Convention.ONE_WAY, Convention.CHASE):
        return None
    cell = next((cell for cell in chart.cells if cell.src != cell.dst), chart.cells[0])

    src, dst = (HOST if end == HOST else "" if gpu_index(end) is None else "gpu" for end in (cell.src, cell.dst))
    staged = all(each.copy_engine is Engine.STAGED for each in chart.cells if each.src != each.dst)
    return _HEADLINES.get((src, "itself" if cell.src == cell.dst else "staged" if staged else dst, chart.unit))


def _speed(candidate: tuple[Chart, ChartSummary]) -> float:
    chart, summary = candidate
    return (summary.middle or 0.0) * (1 if chart.unit == "GB/s" else -1)


def _headline(label: str, chart: Chart, summary: ChartSummary) -> Headline:
    value = summary.middle
    if chart.is_curve:
        value, where = _point_of_curve(chart)
        detail = f"{where}; {range_words(summary)} by {chart.probe.axis or 'size'}"
    elif summary.slowest:
        detail = f"median of {range_words(summary)}; slowest {summary.slowest}"
    else:
        detail = "" if summary.percent is None else f"{summary.percent:.0f}% of the ceiling"
    basis = "" if label == chart.title else chart.title.removeprefix(f"{label}, ")
    return Headline(label, format_figure(value or 0.0), chart.unit, detail, basis, *chart.name)


def _point_of_curve(chart: Chart) -> tuple[float, str]:
    """The best figure; but of a memory hierarchy the largest working set's, since the best is the first cache's."""
    points = [(chart.x(at) or 0, value) for at in range(len(chart.cells)) if (value := chart.value(at)) is not None]
    if chart.probe.kind is ProbeKind.MEMORY_HIERARCHY and not chart.probe.axis:
        x = max(points)[0]
        return median_low(value for size, value in points if size == x), f"at {format_bytes(x)}"
    x, value = (max if chart.unit == "GB/s" else min)(points, key=lambda point: point[1])
    return value, "at best" if chart.probe.axis else f"at best, at {format_bytes(x)}"
