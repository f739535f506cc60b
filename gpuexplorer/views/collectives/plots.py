"""Bus bandwidth by size, beside what is expected."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpuexplorer.analysis.collectives.expectation import Expectation, best, plainest
from gpuexplorer.analysis.collectives.jobs import Given, bus_sweeps, expectation_of, members
from gpuexplorer.analysis.collectives.peaks import expectation_for
from gpuexplorer.analysis.collectives.words import chosen_words, derivation
from gpuexplorer.core.collectives import Collective
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.measurement import Measurement, Origin
from gpuexplorer.core.probe_info import Convention
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import KIB, counted, format_bytes, format_figure, format_span
from gpuexplorer.formats.runs import SeparateRun, separate_runs
from gpuexplorer.probes.collectives import PROBED
from gpuexplorer.routing.collective_rates import Prediction
from gpuexplorer.routing.completion import as_built, with_healthy_nics
from gpuexplorer.routing.node_rates import NodeRates
from gpuexplorer.views.analysis_plots import AnalysisPlot, Line, origins_of, points_of, size_ticks
from gpuexplorer.views.collectives.flows import CollectiveFlows
from gpuexplorer.views.collectives.rails import rails_image
from gpuexplorer.views.view_model import ViewModel

_MOST_PLOTS = 48
_MOST_SERIES = 4
_MOST_GPUS_UNASKED = 144  # a larger machine takes seconds, so it needs a sweep to show
_SIZES_BYTES = [KIB << step for step in range(0, 25, 2)]


class CollectivePlot(AnalysisPlot, frozen=True):
    flow: dict[str, Any] | None = None  # for the drawing to play
    rails: str | None = None  # SVG


class _Job(NamedTuple):
    expected: Expectation
    as_built: Expectation | None  # where the topology shows a fault
    drawn_gpus: Sequence[int]
    rails: str | None


def collectives_data(view_model: ViewModel) -> dict[str, Any] | None:
    plots = collective_plots(view_model)
    has_figures = any(not line.expected for plot in plots for line in plot.lines)
    return {"plots": plots, "urgent": has_figures and not _has_copies(view_model.snapshot)} if plots else None


def collective_plots(view_model: ViewModel) -> list[CollectivePlot]:
    """One for each sweep. With no more than a check's all-reduce, also one for each other collective."""
    snapshot, flows = view_model.snapshot, CollectiveFlows(view_model.snapshot.topology)
    plots = []
    if buses := [probe.collective for probe in snapshot.probes if probe.convention is Convention.BUS]:
        runs = separate_runs(snapshot.readings) if snapshot.readings else [SeparateRun("", 0, snapshot)]
        several = len({run.machine for run in runs}) > 1
        found = (plot for run in runs for plot in _of_run(run.snapshot, run.name * several, flows))
        plots = list(islice(found, _MOST_PLOTS))
        if plots and (snapshot.readings or not _has_copies(snapshot) or buses != [Collective.ALL_REDUCE]):
            return plots
    gpus = [gpu.index for gpu in snapshot.topology.gpus if not gpu.unusable]
    with suppress(UnsupportedError):
        if len(gpus) <= _MOST_GPUS_UNASKED and (expected := expectation_for(snapshot.topology)):
            job = _Job(expected, _as_built(snapshot.topology, gpus), gpus, rails_image(flows.rails(gpus)))
            plots += [_plot(each, "", (), job, flows) for each in PROBED if not (plots and each in buses)]
    return plots


def _has_copies(snapshot: Snapshot) -> bool:
    return any(probe.convention is Convention.ONE_WAY for probe in snapshot.probes)


def _as_built(topology: Topology, gpus: Sequence[int]) -> Expectation | None:
    built = with_healthy_nics(as_built(topology))
    return None if built == topology else expectation_for(built, gpus)


def _of_run(snapshot: Snapshot, name: str, flows: CollectiveFlows) -> Iterator[CollectivePlot]:
    probes, by_probe = {probe.name: probe for probe in snapshot.probes}, bus_sweeps(snapshot)
    if not by_probe:
        return
    gpus = [gpu.index for gpu in members(snapshot)]
    try:
        # A run on some of a merged machine's GPUs does not say which they were.
        drawn = gpus if len(snapshot.topology.gpus) == flows.gpu_count else []
        expected, built = expectation_of(snapshot, Given()), _as_built(snapshot.topology, gpus)
        job = _Job(expected, built, drawn, rails_image(flows.rails(drawn)))
        plots = [_plot(probes[probe].collective, name, cells, job, flows) for probe, cells in by_probe.items()]
    except UnsupportedError as error:
        why = f"No figure can be expected. {error}"
        plots = [_bare_plot(probes[probe].collective, name, cells, why) for probe, cells in by_probe.items()]
    yield from (replace(plot, caption=f"{plot.caption} {chosen_words(snapshot)}".strip()) for plot in plots)


def _bare_plot(collective: Collective | None, run: str, cells: Sequence[Measurement], caption: str) -> CollectivePlot:
    by_series = group_values((cell.series, cell) for cell in sorted(cells, key=lambda cell: cell.size_bytes or 0))
    lines = tuple(
        Line(f"{curve[0].origin}, {series}".capitalize(), *points_of(curve))
        for series, curve in islice(by_series.items(), _MOST_SERIES)
    )
    subject = (collective.label if collective else "an unnamed collective").capitalize() + f", {run}" * bool(run)
    ticks = size_ticks(sorted({size for line in lines for size in line.x}) or _SIZES_BYTES)
    return CollectivePlot(
        subject, "Bus bandwidth by size", caption, origins_of(cells), "size", "GB/s", [], [], lines, ticks
    )


def _plot(
    collective: Collective | None, run: str, cells: Sequence[Measurement], job: _Job, flows: CollectiveFlows
) -> CollectivePlot:
    bare, expected = _bare_plot(collective, run, cells, ""), job.expected
    sizes_bytes = sorted({size for line in bare.lines for size in line.x}) or _SIZES_BYTES
    judged_bytes = sizes_bytes[-1]
    if len(sizes_bytes) == 1:  # a lone figure is shown on the whole curve
        sizes_bytes = sorted({judged_bytes, *_SIZES_BYTES})
    at = sizes_bytes.index(judged_bytes)

    def curve(nodes: Sequence[NodeRates], choose: Callable[..., Prediction] = best) -> list[float]:
        return [round(choose(collective, nodes, size).bus_gbps(size), 3) for size in sizes_bytes]

    high = curve(expected.fastest)
    low = curve(expected.slowest, plainest if cells else best) if expected.doubts else high  # as the verdict has it
    curves = {"Expected": high} if low == high else {"Expected at most": high, "Expected at least": low}
    most = best(collective, expected.fastest, judged_bytes)
    row = {"Size": format_bytes(judged_bytes), "Expected": f"{format_span(low[at], high[at])} GB/s"}
    if job.as_built and (built := curve(job.as_built.fastest)) != high:
        curves["With no fault"], row["With no fault"] = built, f"{format_figure(built[at])} GB/s"
    if cells:
        gbps = max(cell.value or 0 for cell in cells if cell.size_bytes == judged_bytes)
        shares = (round(100 * gbps / (each[at] or math.inf)) for each in (high, low))
        row |= {"This run": f"{format_figure(gbps)} GB/s", "Of the expected": f"{format_span(*shares)}%"}
    ranks, nodes = sum(node.gpus for node in expected.fastest), len(expected.fastest)
    return CollectivePlot(
        bare.subject,
        f"Bus bandwidth among {counted(ranks, 'GPU')}" + f" in {nodes:,} nodes" * (nodes > 1),
        " ".join([derivation(most), *(expected.doubts if low != high else ())]),
        sorted({*bare.origins, str(Origin.MODELLED)}),
        bare.x_title,
        bare.y_title,
        list(row),
        [list(row.values())],
        (*bare.lines, *(Line(name, sizes_bytes, each, expected=True) for name, each in curves.items())),
        size_ticks(sizes_bytes),
        flow=flows.of(collective, most.algorithm, job.drawn_gpus),
        rails=job.rails,
    )
