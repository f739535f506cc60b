"""Notes on figures that look wrong and may well be right."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from gpuexplorer.analysis.diagnosis.case import Case
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity
from gpuexplorer.analysis.diagnosis.judging import Judgement
from gpuexplorer.analysis.diagnosis.ways import HOSTS, Kind, Mode, Way, WayKey
from gpuexplorer.analysis.phrases import cell_name, in_order, listed
from gpuexplorer.core.parts import LinkKind
from gpuexplorer.core.units import format_figure

_HALF_SPEED = {Kind.HOST: 0.5, Kind.SWITCH: 0.5, Kind.ROOT: 0.5, Kind.UNPLACED: 0.5, Kind.STAGED: 0.45}
_MODEST_LOCAL_COPY = 0.7
_NOISY_SPREAD = 0.15
_NUMA_GAP = 0.85


def remarks(case: Case, sound: Sequence[Judgement]) -> Iterator[Finding]:
    alone = [each for each in sound if each.witness.mode is Mode.ALONE]
    yield from _slower_slots(case, alone)
    local = [each for each in alone if each.way.kind is Kind.LOCAL and each.way.ceiling_gbps]
    if modest := [each for each in local if each.gbps < _MODEST_LOCAL_COPY * (each.way.ceiling_gbps or 0)]:
        gbps, peak_gbps = modest[0].witness.gbps, 2 * (modest[0].way.ceiling_gbps or 0)
        evidence = [
            f"{format_figure(gbps)} GB/s of payload is {format_figure(2 * gbps)} of traffic; "
            f"the peak is {format_figure(peak_gbps)}."
        ]
        title = "Local copies move twice their figure, and still leave some of the memory's peak unused"
        yield _remark(case, "local-copy-traffic", modest, title, evidence)
    steady = (each for each in alone if each.way.kind in (*HOSTS, Kind.NVLINK, Kind.LOCAL))
    doubtful = (each for each in steady if each.gbps > 1.02 * each.witness.gbps)
    if noisy := [each for each in doubtful if (each.witness.cell.spread or 0) > _NOISY_SPREAD]:
        cell = noisy[0].witness.cell
        evidence = [f"{cell_name(cell)}: its samples spread by {cell.spread:.0%}."]
        yield _remark(case, "noisy", noisy, "Some figures are noisy", evidence)


def _slower_slots(case: Case, alone: Sequence[Judgement]) -> Iterator[Finding]:
    """GPUs that nothing crossed at more than half of what their own PCIe link could do."""
    best: dict[str, tuple[float, Judgement]] = {}
    for each in alone:
        if each.guessed and each.way.ceiling_gbps and each.way.kind in _HALF_SPEED and not _crosses_twice(each.way):
            share = each.witness.gbps / each.way.ceiling_gbps / _HALF_SPEED[each.way.kind]
            for gpu in each.way.gpus:
                best[gpu] = max(best.get(gpu, (share, each)), (share, each), key=lambda pair: pair[0])
    if halved := {gpu: each for gpu, (share, each) in best.items() if share < 1}:
        gpus, shown = in_order(halved), list(halved.values())
        title = f"The PCIe figures of {listed(gpus)} fit slots that are slower than the cards"
        cells = (each.witness.cell for each in shown)
        yield case.finding("slower-slot", Severity.INFO, gpus, title, [shown[0].evidence()], cells=cells)


def _crosses_twice(way: Way) -> bool:
    """A staged copy between two GPUs of one switch shares its uplink with itself, and says nothing of their slots."""
    links = [hop.links for hop in way.hops if hop.kind is LinkKind.PCIE]
    return len(set(links)) < len(links)


def _remark(case: Case, code: str, about: Sequence[Judgement], title: str, evidence: list[str]) -> Finding:
    gpus = in_order(gpu for each in about for gpu in each.way.gpus)
    return case.finding(code, Severity.INFO, gpus, title, evidence, cells=(each.witness.cell for each in about))


def numa_findings(case: Case, ways: Mapping[WayKey, Way]) -> Iterator[Finding]:
    """What memory on another node costs, where every node was tried."""
    costs = []
    for way in ways.values():
        if way.kind is Kind.REMOTE and (far := way.best(Mode.ALONE)):
            gpu = way.gpus[0]
            home = case.paths.home(gpu)
            own = ways.get((gpu, home, False) if way.src == gpu else (home, gpu, False))
            if own and (near := own.best(Mode.ALONE)) and far.gbps < _NUMA_GAP * near.gbps:
                costs.append((1 - far.gbps / near.gbps, gpu, far, near))
    if costs:
        _, _, far, near = max(costs, key=lambda cost: cost[0])
        evidence = [
            f"{cell_name(far.cell)}: {format_figure(far.gbps)} GB/s, and {format_figure(near.gbps)} with its own node."
        ]
        title = f"Host memory on another NUMA node costs {median(cost[0] for cost in costs):.0%}"
        gpus, cells = in_order(cost[1] for cost in costs), (cost[2].cell for cost in costs)
        yield case.finding("numa-penalty", Severity.INFO, gpus, title, evidence, cells=cells)
