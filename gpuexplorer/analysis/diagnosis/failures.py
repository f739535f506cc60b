"""Cells that have no figure because something went wrong, and GPUs that cannot run at all."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gpuexplorer.analysis.diagnosis.attribution import by_faulty_gpu
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity, Unchecked
from gpuexplorer.analysis.phrases import cell_name, in_order
from gpuexplorer.core.causes import Cause
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.ends import rank_end
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.grouping import grouped
from gpuexplorer.core.health import GpuHealth
from gpuexplorer.core.measurement import Measurement, Origin, Status
from gpuexplorer.core.probe_info import Ends, ProbeKind, Tool
from gpuexplorer.core.units import counted, listed

_CODES = {
    Cause.FABRIC_NOT_READY: "fabric-manager",
    Cause.DEVICE_BUSY: "gpu-exclusive",
    Cause.MULTICAST: "multicast-failed",
}
_TITLES = {
    "p2p-corrupt": "Peer copies{of} deliver wrong data",
    "data-corrupt": "Copies{of} deliver wrong data",
    "p2p-hang": "Running kernels{of} do not see a peer's writes",
    "gpu-exclusive": "Another process has exclusive use{of}",
    "rdma-failed": "RDMA transfers fail",
    "measurement-failed": "Measurements{of} failed",
}
_WRONG_RESULTS = "wrong results"  # of a collective, until it is known whose code they take
_EXPLAINED_BY = {
    _WRONG_RESULTS: ("p2p-corrupt", "data-corrupt"),
    "nccl-failed": ("p2p-hang", "measurement-failed", "p2p-corrupt"),
}


def failure_findings(context: Context) -> Iterator[Finding]:
    by_code: dict[str, list[Measurement]] = defaultdict(list)
    failed = [
        cell
        for cell in context.snapshot.measurements
        if cell.value is None and cell.status in (Status.FAILED, Status.CORRUPT) and cell.cause is not Cause.JOB_ENDED
    ]
    if cells := [cell for cell in failed if cell.cause is Cause.OUT_OF_HOST_MEMORY]:  # which is no GPU's fault
        title = "Measurements ran out of host memory"
        yield context.finding("measurement-failed", Severity.WARN, [], title, _evidence(cells), cells=cells)
    lost = [cell for cell in failed if 0 < len(cell.lost_ranks) < len(context.stated.ranks)]
    yield from (_lost_ranks(context, cells) for cells in grouped(lost, lambda cell: cell.lost_ranks))
    for cell in failed:
        if cell.cause is not Cause.OUT_OF_HOST_MEMORY and cell not in lost:
            by_code[_code_of(context, cell)].append(cell)
    yield from _fabric_findings(context, by_code.pop("fabric-manager", []))
    cells = by_code.pop("multicast-failed", [])
    if "measurement-failed" in by_code:  # a multicast failure is not separate if unicast copies fail too
        by_code["measurement-failed"] += cells
    elif cells:
        title = "Multicast fails, though the GPUs support it"
        yield context.finding(
            "multicast-failed", Severity.FAIL, context.nvswitches, title, _evidence(cells), cells=cells
        )
    yield from _collective_findings(context, by_code)
    for code, cells in by_code.items():
        for faulty_gpus, explained in _by_faulty_gpu(context, cells):
            of = f" of {listed(faulty_gpus)}" if faulty_gpus else " of the GPU" * (code == "gpu-exclusive")
            severity = Severity.WARN if code == "gpu-exclusive" else _severity(cell.cause for cell in explained)
            yield context.finding(
                code, severity, faulty_gpus, _TITLES[code].format(of=of), _evidence(explained), cells=explained
            )
    unusable = (
        gpu for gpu in context.gpus.values() if gpu.unusable and gpu.unusable_cause is not Cause.FABRIC_NOT_READY
    )
    for gpus in grouped(unusable, lambda gpu: (gpu.unusable, gpu.unusable_cause)):
        ids, severity = [gpu.id for gpu in gpus], _severity([gpus[0].unusable_cause])
        yield context.finding(
            "gpu-unusable", severity, ids, f"Nothing can run on {listed(ids)}", [gpus[0].unusable or ""]
        )


def failure_gaps(context: Context) -> Iterator[Unchecked]:
    """A job that was cancelled shows no fault."""
    with_cause = (cell for cell in context.snapshot.measurements if cell.cause)
    if ended := next((cell for cell in with_cause if cell.cause is Cause.JOB_ENDED), None):
        yield Unchecked("The end of the run", ended.reason or "")


def _lost_ranks(context: Context, cells: Sequence[Measurement]) -> Finding:
    ranks = [rank for rank in context.stated.ranks if rank.index in cells[0].lost_ranks]
    hosts, names = in_order(rank.host for rank in ranks if rank.host), [rank_end(rank.index) for rank in ranks]
    gpus = [gpu.id for name in names if (gpu := context.gpu_at(name))]
    evidence = _evidence(cells)
    if len(hosts) > 1:
        evidence.append("One of these nodes may have stopped the others. Run each with other partners.")
    title = f"{listed(names)} on {listed(hosts)} {'were' if len(ranks) > 1 else 'was'} lost"
    return context.finding("rank-lost", Severity.FAIL, [*hosts, *gpus], title, evidence, cells=cells)


def _collective_findings(context: Context, by_code: dict[str, list[Measurement]]) -> Iterator[Finding]:
    """A collective names no GPU. Where copies fail alike, its cells join theirs in `by_code`."""
    for own_code, copies_codes in _EXPLAINED_BY.items():
        if not (cells := by_code.pop(own_code, [])):
            continue
        alike = (by_code[code] for code in copies_codes if code in by_code)
        if copies := next((each for each in alike if _severity(cell.cause for cell in each) is Severity.FAIL), None):
            copies += cells
        elif own_code == _WRONG_RESULTS:
            title = "NCCL's collectives deliver wrong data"
            yield context.finding("data-corrupt", Severity.FAIL, [], title, _evidence(cells), cells=cells)
        else:
            severity = _severity(cell.cause for cell in cells)
            title = "NCCL's collectives fail" if severity is Severity.FAIL else "NCCL reports an error"
            yield context.finding(own_code, severity, [], title, _evidence(cells), cells=cells)


def _severity(causes: Iterable[Cause | None]) -> Severity:
    """A measurement that could not run does not show that the machine is broken."""
    return Severity.WARN if all(cause and cause.is_environmental for cause in causes) else Severity.FAIL


def _code_of(context: Context, cell: Measurement) -> str:
    probe = context.probes[cell.probe]
    if probe.tool is Tool.PERFTEST:
        return "rdma-failed"
    if probe.tool is Tool.NCCL_TESTS and (cell.origin is not Origin.IMPORTED or (cell.cause and not context.gpus)):
        if cell.status is Status.CORRUPT:
            return _WRONG_RESULTS
        if cell.cause in (None, Cause.SOFTWARE, Cause.PROCESS_LOST):
            return "nccl-failed"
    if cell.status is Status.CORRUPT:
        peers = probe.ends is Ends.PEER_GPUS or (probe.ends is Ends.ANY and len(context.gpus_of(cell)) == 2)
        return "p2p-corrupt" if peers and cell.copy_engine is not Engine.STAGED else "data-corrupt"
    if cell.cause:
        return _CODES.get(cell.cause, "measurement-failed")
    if cell.copy_engine is Engine.MULTICAST:
        return "multicast-failed"
    return "p2p-hang" if probe.kind is ProbeKind.HANDSHAKE else "measurement-failed"


def _by_faulty_gpu(
    context: Context, cells: Sequence[Measurement]
) -> Iterator[tuple[tuple[str, ...], list[Measurement]]]:
    """One faulty GPU fails every experiment that it is in, so all-GPU experiments locate it only as a last resort."""
    plain = [cell for cell in cells if not context.involves_all(cell)]
    shared = [cell for cell in cells if context.involves_all(cell)]
    if all(context.probes[cell.probe].tool is Tool.PERFTEST for cell in cells):  # whose ends are no GPUs
        yield (), list(cells)
        return
    hosts = {} if context.gpus else {rank_end(rank.index): rank.host for rank in context.stated.ranks if rank.host}

    def suspects_of(cell: Measurement) -> Iterable[str]:
        """Ranks without GPUs are located by their hosts."""
        return {hosts[end] for end in (cell.src, cell.dst) if end in hosts} or context.suspects_of(cell)

    if not (groups := by_faulty_gpu(plain, suspects_of, len(context.gpus) or len(set(hosts.values())))):
        yield in_order(gpu for cell in cells for gpu in context.gpus_of(cell)), list(cells)
        return
    groups[0][1].extend([*shared, *(cell for cell in plain if not (context.gpus_of(cell) or suspects_of(cell)))])
    yield from ((in_order(gpus), explained) for gpus, explained in groups)


def _fabric_findings(context: Context, cells: Sequence[Measurement]) -> Iterator[Finding]:
    locked = [gpu for gpu in context.gpus.values() if gpu.unusable_cause is Cause.FABRIC_NOT_READY]
    readings: list[tuple[str, GpuHealth | Conditions]] = [*context.health.items(), *context.conditions.items()]
    states = {gpu: each.fabric for gpu, each in readings if each.fabric not in (None, "completed")}
    # NVML says "not started" of some boards that have no fabric to join.
    states = {gpu: state for gpu, state in states.items() if state != "not started" or context.routing.fabric_port(gpu)}
    if not (cells or locked or states):
        return
    evidence = [gpu.unusable or "" for gpu in locked[:1]] + _evidence(cells)
    evidence += [f"The fabric's state for {gpu}: {state}." for gpu, state in list(states.items())[:1]]
    gpus = in_order([*states, *(gpu.id for gpu in locked)])
    subjects = gpus if 0 < len(gpus) < len(context.gpus) else (*context.nvswitches, *gpus)
    is_failure = cells or locked or not {"failed", "unhealthy"}.isdisjoint(states.values())
    severity = Severity.FAIL if is_failure else Severity.WARN
    joined = not (cells or locked) and {"unhealthy", "degraded"}.issuperset(states.values())
    code, state = ("fabric-unhealthy", "unhealthy") if joined else ("fabric-manager", "not ready")
    yield context.finding(code, severity, subjects, f"The NVSwitch fabric is {state}", evidence, cells=cells)


def _evidence(cells: Sequence[Measurement]) -> list[str]:
    more = [f"It explains {counted(len(cells) - 1, 'more cell')}."] if len(cells) > 1 else []
    return [*(f"{cell_name(cell)}: {cell.reason}" for cell in cells[:1]), *more]
