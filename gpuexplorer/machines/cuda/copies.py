"""Timing simultaneous copies."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from gpuexplorer.core.ends import gpu_index
from gpuexplorer.core.experiment import Aggregate, Copies, Engine, Sample
from gpuexplorer.core.units import BYTES_PER_GB
from gpuexplorer.machines.cuda.gate import Gate
from gpuexplorer.machines.cuda.resources import Workspace
from gpuexplorer.machines.cuda.transfers import PreparedTransfer, prepare
from gpuexplorer.machines.verified import verified_samples
from gpuexplorer.probes.stopping import Sampling

OPENED_EARLY = "The copies started before all were queued, so small ones may be limited by the host."


def measure_copies(workspace: Workspace, gate: Gate, copies: Copies, sampling: Sampling) -> Iterator[Sample]:
    _set_peer_access(workspace, copies)
    prepared = []
    streams_taken: Counter[str] = Counter()
    for seed, transfer in enumerate(copies.transfers):
        stream = workspace.resources.gpu(transfer.initiator).stream(streams_taken[transfer.initiator])
        streams_taken[transfer.initiator] += 1
        prepared.append(prepare(workspace, transfer, stream, seed))

    def poison() -> None:
        for each in prepared:
            each.poison()

    def verify() -> None:
        for each in prepared:
            each.verify()

    def sample_once() -> Sample:
        _run(gate, copies, prepared)
        notes = filter(None, [workspace.note, OPENED_EARLY if gate.opened_early else None])
        return Sample(figures_gbps(copies, *timings_s(prepared)), " ".join(notes) or None)

    return verified_samples(poison, sample_once, verify, sampling)


def _set_peer_access(workspace: Workspace, copies: Copies) -> None:
    if _is_staged(copies):
        workspace.resources.disable_peers()
        return
    reached = ((each.initiator, end) for each in copies.transfers for end in (each.src, each.dst))
    workspace.resources.enable_peers((gpu, end) for gpu, end in reached if end != gpu and gpu_index(end) is not None)


def _is_staged(copies: Copies) -> bool:
    return any(transfer.engine is Engine.STAGED for transfer in copies.transfers)


def _run(gate: Gate, copies: Copies, prepared: Sequence[PreparedTransfer]) -> None:
    streams = [each.stream for each in prepared]
    # The driver may block while it stages a copy, which would deadlock behind a gate.
    ungated = any(transfer.engine in (Engine.STAGED, Engine.PAGEABLE) for transfer in copies.transfers)
    # With its GPU current, no context switch falls between ungated copies.
    with streams[0].gpu.device, gate.holding([] if ungated else streams):
        queue_sample(gate, copies, prepared)
    for stream in streams:
        stream.synchronize()
    gate.raise_if_timed_out()


def queue_sample(gate: Gate, copies: Copies, prepared: Sequence[PreparedTransfer]) -> None:
    """The warm-ups, the timed copies between their events, and the cool-downs."""
    streams = [each.stream for each in prepared]
    first = streams[0]
    _queue(gate, prepared, copies.warmups)
    for stream in streams:
        if stream is not first:
            stream.wait_event(first.start)
        stream.record(stream.start)
    _queue(gate, prepared, copies.loops)
    for stream in streams:
        stream.record(stream.end)
    if copies.aggregate is Aggregate.TOTAL:
        for stream in streams[1:]:
            first.wait_event(stream.end)
    first.record(first.all_ended)
    _queue(gate, prepared, copies.cooldowns)


def _queue(gate: Gate, prepared: Sequence[PreparedTransfer], loops: int) -> None:
    """Round-robin, so that every stream has work if the gate opens early."""
    for turn in zip_longest(*(each.operations(loops) for each in prepared)):
        for each, operation in zip(prepared, turn, strict=True):
            if operation:
                gate.count(each.stream)
                operation()


def timings_s(prepared: Sequence[PreparedTransfer]) -> tuple[list[float], float]:
    """How long each transfer of a finished sample took, and all together."""
    times_s = [each.stream.elapsed_s(each.stream.end) for each in prepared]
    first = prepared[0].stream
    return times_s, first.elapsed_s(first.all_ended)


def figures_gbps(copies: Copies, times_s: Sequence[float], overall_s: float) -> tuple[float, ...]:
    ways = [2 if each.engine is Engine.SPLIT_WARP else 1 for each in copies.transfers]
    moved_gb = [
        each.size_bytes / n * copies.loops / BYTES_PER_GB for each, n in zip(copies.transfers, ways, strict=True)
    ]
    rates_gbps = [size_gb / time_s for size_gb, time_s in zip(moved_gb, times_s, strict=True)]
    return copies.figures_gbps(rates_gbps, sum(moved_gb) / overall_s)
