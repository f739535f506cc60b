"""Informational findings: figures that look slow but may be normal."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity
from gpuexplorer.analysis.diagnosis.judging import Judgement
from gpuexplorer.analysis.diagnosis.paths import HOSTS, CopyMode, MeasuredPath, PathKey, PathKind
from gpuexplorer.analysis.phrases import cell_name, in_order
from gpuexplorer.core.parts import LinkKind
from gpuexplorer.core.units import format_figure, listed

_HALF_SPEED = {
    PathKind.HOST: 0.5,
    PathKind.SWITCH: 0.5,
    PathKind.ROOT: 0.5,
    PathKind.UNPLACED: 0.5,
    PathKind.STAGED: 0.45,
}
_LOW_LOCAL_COPY = 0.7
_NOISY_SPREAD = 0.15
_NUMA_GAP = 0.85


def observations(context: Context, healthy: Sequence[Judgement]) -> Iterator[Finding]:
    alone = [each for each in healthy if each.best.mode is CopyMode.ALONE]
    yield from _slower_slots(context, alone)
    local = [each for each in alone if each.path.kind is PathKind.LOCAL and each.path.ceiling_gbps]
    if low := [each for each in local if each.gbps < _LOW_LOCAL_COPY * (each.path.ceiling_gbps or 0)]:
        gbps, peak_gbps = low[0].best.gbps, 2 * (low[0].path.ceiling_gbps or 0)
        evidence = [
            f"{format_figure(gbps)} GB/s of payload is {format_figure(2 * gbps)} of traffic; "
            f"the peak is {format_figure(peak_gbps)}."
        ]
        title = "Local copies move twice their figure, and still leave some of the memory's peak unused"
        yield _observation(context, "local-copy-traffic", low, title, evidence)
    steady = (each for each in alone if each.path.kind in (*HOSTS, PathKind.NVLINK, PathKind.LOCAL))
    doubtful = (each for each in steady if each.gbps > 1.02 * each.best.gbps)
    if noisy := [each for each in doubtful if (each.best.cell.spread or 0) > _NOISY_SPREAD]:
        cell = noisy[0].best.cell
        evidence = [f"{cell_name(cell)}: its samples spread by {cell.spread:.0%}."]
        yield _observation(context, "noisy", noisy, "Some figures are noisy", evidence)


def _slower_slots(context: Context, alone: Sequence[Judgement]) -> Iterator[Finding]:
    """GPUs whose every copy ran at less than half the rate of their own PCIe link."""
    best: dict[str, tuple[float, Judgement]] = {}
    for each in alone:
        if each.guessed and each.path.ceiling_gbps and each.path.kind in _HALF_SPEED and not _crosses_twice(each.path):
            share = each.best.gbps / each.path.ceiling_gbps / _HALF_SPEED[each.path.kind]
            for gpu in each.path.gpus:
                best[gpu] = max(best.get(gpu, (share, each)), (share, each), key=lambda pair: pair[0])
    if halved := {gpu: each for gpu, (share, each) in best.items() if share < 1}:
        gpus, shown = in_order(halved), list(halved.values())
        title = f"The PCIe figures of {listed(gpus)} fit slots that are slower than the cards"
        cells = (each.best.cell for each in shown)
        yield context.finding("slower-slot", Severity.INFO, gpus, title, [shown[0].evidence()], cells=cells)


def _crosses_twice(path: MeasuredPath) -> bool:
    """A staged copy between two GPUs of one switch crosses its uplink twice, so it does not measure their slots."""
    links = [hop.links for hop in path.hops if hop.kind is LinkKind.PCIE]
    return len(set(links)) < len(links)


def _observation(context: Context, code: str, about: Sequence[Judgement], title: str, evidence: list[str]) -> Finding:
    gpus = in_order(gpu for each in about for gpu in each.path.gpus)
    return context.finding(code, Severity.INFO, gpus, title, evidence, cells=(each.best.cell for each in about))


def numa_findings(context: Context, paths: Mapping[PathKey, MeasuredPath]) -> Iterator[Finding]:
    """What memory on another node costs, where every node was tried."""
    costs = []
    for path in paths.values():
        if path.kind is PathKind.REMOTE and (far := path.best(CopyMode.ALONE)):
            gpu = path.gpus[0]
            home = context.routing.home(gpu)
            own = paths.get((gpu, home, False) if path.src == gpu else (home, gpu, False))
            if own and (near := own.best(CopyMode.ALONE)) and far.gbps < _NUMA_GAP * near.gbps:
                costs.append((1 - far.gbps / near.gbps, gpu, far, near))
    if costs:
        _, _, far, near = max(costs, key=lambda cost: cost[0])
        evidence = [
            f"{cell_name(far.cell)}: {format_figure(far.gbps)} GB/s, and {format_figure(near.gbps)} with its own node."
        ]
        title = f"Host memory on another NUMA node costs {median(cost[0] for cost in costs):.0%}"
        gpus, cells = in_order(cost[1] for cost in costs), (cost[2].cell for cost in costs)
        yield context.finding("numa-penalty", Severity.INFO, gpus, title, evidence, cells=cells)
