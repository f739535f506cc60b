"""Panels other than the drawing and the heatmap as plain shapes, for a dashboard's static picture."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from textwrap import shorten, wrap

from gpuexplorer.analysis.advice import advise
from gpuexplorer.analysis.advice.words import format_time
from gpuexplorer.analysis.diagnosis.findings import Severity
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.units import format_bytes, format_figure
from gpuexplorer.views.analysis_plots import AnalysisPlot, curve_plots, hierarchy_plots
from gpuexplorer.views.collectives import collective_plots
from gpuexplorer.views.palette import VERDICT_COLOURS, colour_at, scale_for
from gpuexplorer.views.static_svg import (
    INK,
    WIDTH,
    Label,
    StaticChart,
    draw_curves,
    draw_grid,
    draw_table,
    titled_chart,
)
from gpuexplorer.views.summary import headlines, method_data, range_words
from gpuexplorer.views.view_model import ViewModel

FULL_WIDTH = 2 * WIDTH + 20

_MOST_ROWS = 24
_MOST_PLOTS = 6
_ADVICE_SIZES_BYTES = tuple(1 << bits for bits in range(4, 31))

StaticPanel = Callable[[ViewModel], Iterable[StaticChart]]


def _findings(view_model: ViewModel) -> Iterator[StaticChart]:
    diagnosis, svg = view_model.diagnosis, StaticChart(width=FULL_WIDTH)
    alarms = [(each.severity, each.title) for each in diagnosis if each.severity is not Severity.INFO]
    for verdict, words in [(diagnosis.verdict, diagnosis.headline), *alarms[:_MOST_ROWS]]:
        svg.box(VERDICT_COLOURS[verdict], 0, svg.height, 72, 19)
        svg.labels += [
            Label(36, svg.height + 14, verdict.upper(), fill="#ffffff", bold=True),
            Label(82, svg.height + 14, shorten(words, 120), "start", INK, 14, bold=not svg.height),
        ]
        svg.height += 25
    svg.height += 6
    yield svg


def _summary(view_model: ViewModel) -> Iterator[StaticChart]:
    tiles = headlines(view_model)
    svg, step = StaticChart(74 if tiles else 0, FULL_WIDTH), FULL_WIDTH / max(len(tiles), 4)
    for at, tile in enumerate(tiles):
        label, basis = (shorten(words, int(step / 5.6), placeholder="…") for words in (tile.label, tile.basis))
        svg.labels += [
            Label(at * step, 14, label, "start", size=12),
            Label(at * step, 38, f"{tile.figure} {tile.unit}", "start", INK, 20),
            Label(at * step, 54, basis, "start"),
        ]
    yield svg


def _results(view_model: ViewModel) -> Iterator[StaticChart]:
    rows = [
        (chart.title, "" if chart.is_curve else format_figure(summary.middle), range_words(summary), chart.unit)
        for chart in view_model.charts
        if (summary := chart.summary()).middle is not None
    ]
    more = [(f"and {len(rows) - _MOST_ROWS} more", "", "", "")] * (len(rows) > _MOST_ROWS)
    draw_table(svg := StaticChart(width=FULL_WIDTH), [("Probe", "Median", "Range", "Unit"), *rows[:_MOST_ROWS], *more])
    yield svg


def _plots(plots: Sequence[AnalysisPlot]) -> Iterator[StaticChart]:
    for plot in plots[:_MOST_PLOTS]:
        svg = titled_chart(f"{plot.subject}: {plot.title}", f"{', '.join(plot.origins)}; {plot.y_title}")
        if plot.grid:
            _draw_latencies(svg, plot)
        else:
            curves = {line.name: zip(line.x, line.y, strict=True) for line in plot.lines}
            draw_curves(svg, curves, dict(plot.log_ticks), plot.x_title, log_x=True, log_y=False)
        draw_table(svg, [plot.headings, *plot.rows])
        yield svg


def _draw_latencies(svg: StaticChart, plot: AnalysisPlot) -> None:
    low, high = min(map(min, plot.grid)), max(map(max, plot.grid))
    shades = [colour_at(scale_for("cycles"), step / 6) for step in range(7)]
    cells = (
        (row, column, shades[round(6 * (value - low) / (high - low or 1))], "")
        for row, values in enumerate(plot.grid)
        for column, value in enumerate(values)
    )
    svg.labels.append(Label(0, 50, f"Columns are {plot.x_title}. Yellow is slow.", "start"))
    draw_grid(svg, plot.grid_rows, [""] * len(plot.grid[0]), cells)


def _advice(view_model: ViewModel) -> Iterator[StaticChart]:
    try:
        advice = advise(view_model.snapshot)
    except ExplorerError as error:
        yield _paragraphs([str(error)])
        return
    title = f"For {format_bytes(advice.question.size_bytes)}: {Protocol(advice.protocol).spec.action}"
    table = titled_chart(title, advice.protocol)
    table.height = 48
    rows = ((each.protocol, format_time(each.time_s), each.basis or "") for each in advice.candidates if each.time_s)
    draw_table(table, [("Protocol", "Time", "Basis"), *rows])
    yield table
    curves = {
        each.protocol: [(size, (time_s := curve.time_s(size)) and time_s * 1e6) for size in _ADVICE_SIZES_BYTES]
        for each in advice.candidates
        if (curve := each.curve)
    }
    chart = titled_chart("Time by size", "µs per message")
    ticks = {size: format_bytes(size) for size in _ADVICE_SIZES_BYTES[::6]}
    draw_curves(chart, curves, ticks, "size", log_x=True, log_y=True)
    yield chart


def _method(view_model: ViewModel) -> Iterator[StaticChart]:
    method = method_data(view_model)
    yield _paragraphs([*method["sources"], *(f"{row[0]}: {row[1]}" for row in method["probes"][:_MOST_ROWS])])


def _paragraphs(paragraphs: Iterable[str]) -> StaticChart:
    lines = [line for paragraph in paragraphs for line in wrap(paragraph, 150)]
    labels = [Label(0, 12 + 17 * at, line, "start", INK, 12) for at, line in enumerate(lines)]
    return StaticChart(17 * len(lines) + 14, FULL_WIDTH, labels=labels)


ABOVE_THE_DRAWING: dict[str, StaticPanel] = {"findings": _findings, "summary": _summary}
BENEATH_THE_DRAWING: dict[str, StaticPanel] = {
    "results": _results,
    "curves": lambda view_model: _plots(curve_plots(view_model.snapshot)),
    "inside": lambda view_model: _plots(hierarchy_plots(view_model.snapshot)),
    "collectives": lambda view_model: _plots(collective_plots(view_model)[:2]),
    "advice": _advice,
    "method": _method,
}
