"""Figures above the hardware's limits, and latencies far outside the healthy range."""

import math
from collections.abc import Iterable, Iterator

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity
from gpuexplorer.analysis.diagnosis.paths import BEYOND_ANY_PCIE_GBPS, PEERS, Figure, MeasuredPath, PathKind
from gpuexplorer.analysis.phrases import cell_name, in_order
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.parts import Gpu, Link, LinkKind
from gpuexplorer.core.probe_info import ProbeKind
from gpuexplorer.core.units import counted, format_figure
from gpuexplorer.routing.hardware import family_spec, find_gpu_spec, link_gbps, link_spec
from gpuexplorer.routing.hardware_table import hardware_table

_TIMER_SLACK = 1.12  # copies reach 97% of NVLink 2, and two clocks never quite agree
_MOST_NVLINKS = 18
# Healthy peers take under 10 us, and 2 us.
_STALLS_NS = {ProbeKind.COPY_LATENCY: 200_000, ProbeKind.POINTER_CHASE: 20_000}


def impossible_findings(context: Context, paths: Iterable[MeasuredPath]) -> Iterator[Finding]:
    above: list[tuple[MeasuredPath, Figure, float]] = []
    for path in paths:
        if path.ceiling_gbps and max(each.gbps for each in path.figures) <= path.ceiling_gbps:
            continue
        limit_gbps = _limit_gbps(context, path)
        above += [
            (path, each, limit_gbps) for each in path.figures if limit_gbps and each.gbps > limit_gbps * _TIMER_SLACK
        ]
    if not above:
        return
    _, worst, limit_gbps = max(above, key=lambda each: each[1].gbps / each[2])
    value = worst.cell.value or 0
    most = limit_gbps * value / worst.gbps  # in the figure's own convention
    evidence = [f"{cell_name(worst.cell)}: {format_figure(value)} GB/s, and its path can carry {format_figure(most)}."]
    yield context.finding(
        "above-ceiling",
        Severity.WARN,
        in_order(gpu for path, _, _ in above for gpu in path.gpus),
        f"{counted(len(above), 'figure')} {'is' if len(above) == 1 else 'are'} above the physical ceiling",
        evidence,
        cells=(each.cell for _, each, _ in above),
        rates_gbps=(value, most),
    )


def _limit_gbps(context: Context, path: MeasuredPath) -> float | None:
    """The most that the hardware could carry, even if the source understates or omits its links."""
    gpus = [context.gpus[gpu] for gpu in path.gpus]
    if path.kind is PathKind.LOCAL:
        return path.ceiling_gbps and 2 * path.ceiling_gbps  # caches and compression help a copy that is not checked
    if path.kind is PathKind.FAN or (path.kind is PathKind.NVLINK and path.ceiling_gbps):
        return path.ceiling_gbps
    if path.kind in (PathKind.NVLINK, PathKind.BRIDGE) or (path.kind in PEERS and not context.nvlinks_stated):
        return min(max(_most_nvlink_gbps(gpu), _most_pcie_gbps(gpu)) for gpu in gpus)
    if any(hop.kind in (LinkKind.C2C, LinkKind.NVLINK) for hop in path.hops):
        return path.ceiling_gbps and 2 * path.ceiling_gbps  # a single GPU may have all of its CPU's links
    if path.kind in PEERS or all(find_gpu_spec(gpu.name) for gpu in gpus):
        return max(path.ceiling_gbps or 0, min(map(_most_pcie_gbps, gpus)))
    return None


def _most_pcie_gbps(gpu: Gpu) -> float:
    spec = find_gpu_spec(gpu.name)
    return (spec and link_gbps(Link("", "", LinkKind.PCIE, spec.pcie_generation, 16))) or BEYOND_ANY_PCIE_GBPS


def _most_nvlink_gbps(gpu: Gpu) -> float:
    spec = family_spec(gpu)
    generation = spec.nvlink_generation if spec else max(hardware_table().links[LinkKind.NVLINK])
    link = link_spec(LinkKind.NVLINK, generation)
    return link.gbps * ((spec and spec.nvlinks) or _MOST_NVLINKS) if link else 0.0


def stall_findings(context: Context, known_faulty: set[str]) -> Iterator[Finding]:
    """Latencies vary widely among healthy machines, so only ten times the worst of them is a fault."""
    limits_ns = {name: _STALLS_NS[probe.kind] for name, probe in context.probes.items() if probe.kind in _STALLS_NS}
    long = (cell for cell in context.snapshot.measurements if (cell.value or 0) > limits_ns.get(cell.probe, math.inf))
    direct = (cell for cell in long if cell.unit == "ns" and cell.copy_engine is not Engine.STAGED)
    if cells := [cell for cell in direct if len(gpus := context.gpus_of(cell)) == 2 and known_faulty.isdisjoint(gpus)]:
        worst = max(cells, key=lambda cell: cell.value or 0)
        evidence = [f"{cell_name(worst)}: {format_figure((worst.value or 0) / 1000)} us, against a usual few us."]
        subjects = in_order(gpu for cell in cells for gpu in context.gpus_of(cell))
        yield context.finding("p2p-stall", Severity.WARN, subjects, "Peer access stalls", evidence, cells=cells)
