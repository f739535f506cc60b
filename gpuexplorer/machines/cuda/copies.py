"""Timing simultaneous copies."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from gpuexplorer.core.ends import gpu_index
from gpuexplorer.core.experiment import Aggregate, Copies, Engine, Sample
from gpuexplorer.core.units import BYTES_PER_GB
from gpuexplorer.machines.cuda.gate import Gate
from gpuexplorer.machines.cuda.initiators import PreparedTransfer, prepare
from gpuexplorer.machines.cuda.resources import Lease
from gpuexplorer.machines.verified import verified_samples
from gpuexplorer.probes.stopping import Sampling

OPENED_EARLY = "The copies started before all were queued, so small ones may be limited by the host."


def measure_copies(lease: Lease, gate: Gate, copies: Copies, sampling: Sampling) -> Iterator[Sample]:
    _set_peer_access(lease, copies)
    prepared = []
    lanes_taken: Counter[str] = Counter()
    for seed, transfer in enumerate(copies.transfers):
        lane = lease.resources.device(transfer.initiator).lane(lanes_taken[transfer.initiator])
        lanes_taken[transfer.initiator] += 1
        prepared.append(prepare(lease, transfer, lane, seed))

    def poison() -> None:
        for each in prepared:
            each.poison()

    def verify() -> None:
        for each in prepared:
            each.verify()

    def sample_once() -> Sample:
        _run(gate, copies, prepared)
        notes = filter(None, [lease.note, OPENED_EARLY if gate.opened_early else None])
        return Sample(figures_gbps(copies, *timings_s(prepared)), " ".join(notes) or None)

    return verified_samples(poison, sample_once, verify, sampling)


def _set_peer_access(lease: Lease, copies: Copies) -> None:
    if _is_staged(copies):
        lease.resources.disconnect_peers()
        return
    reached = ((each.initiator, end) for each in copies.transfers for end in (each.src, each.dst))
    lease.resources.connect_peers((gpu, end) for gpu, end in reached if end != gpu and gpu_index(end) is not None)


def _is_staged(copies: Copies) -> bool:
    return any(transfer.engine is Engine.STAGED for transfer in copies.transfers)


def _run(gate: Gate, copies: Copies, prepared: Sequence[PreparedTransfer]) -> None:
    lanes = [each.lane for each in prepared]
    # The driver may block while it stages a copy, which would deadlock behind a gate.
    ungated = any(transfer.engine in (Engine.STAGED, Engine.PAGEABLE) for transfer in copies.transfers)
    with gate.holding([] if ungated else lanes):
        queue_sample(gate, copies, prepared)
    for lane in lanes:
        lane.device.use().synchronize(lane.stream)
    gate.raise_if_timed_out()


def queue_sample(gate: Gate, copies: Copies, prepared: Sequence[PreparedTransfer]) -> None:
    """The warm-ups, then the timed copies between their events."""
    lanes = [each.lane for each in prepared]
    first = lanes[0]
    _queue(gate, prepared, copies.warmups)
    for lane in lanes:
        if lane is not first:
            lane.device.use().wait_for(first.start, lane.stream)
        lane.device.use().record(lane.start, lane.stream)
    _queue(gate, prepared, copies.loops)
    for lane in lanes:
        lane.device.use().record(lane.end, lane.stream)
    if copies.aggregate is Aggregate.TOTAL:
        for lane in lanes[1:]:
            first.device.use().wait_for(lane.end, first.stream)
    first.device.use().record(first.all_ended, first.stream)


def _queue(gate: Gate, prepared: Sequence[PreparedTransfer], loops: int) -> None:
    """In turns, so that every stream has work should the gate open early."""
    for turn in zip_longest(*(each.operations(loops) for each in prepared)):
        for each, operation in zip(prepared, turn, strict=True):
            if operation:
                gate.count(each.lane)
                operation()


def timings_s(prepared: Sequence[PreparedTransfer]) -> tuple[list[float], float]:
    """How long each transfer of a finished sample took, and all together."""
    times_s = [each.lane.device.use().elapsed_s(each.lane.start, each.lane.end) for each in prepared]
    first = prepared[0].lane
    return times_s, first.device.use().elapsed_s(first.start, first.all_ended)


def figures_gbps(copies: Copies, times_s: Sequence[float], overall_s: float) -> tuple[float, ...]:
    ways = [2 if each.engine is Engine.SPLIT_WARP else 1 for each in copies.transfers]
    moved_gb = [
        each.size_bytes / n * copies.loops / BYTES_PER_GB for each, n in zip(copies.transfers, ways, strict=True)
    ]
    rates_gbps = [size_gb / time_s for size_gb, time_s in zip(moved_gb, times_s, strict=True)]
    return copies.figures_gbps(rates_gbps, sum(moved_gb) / overall_s)
