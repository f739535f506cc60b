"""Timing messages between ranks."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.experiment import Sample
from gpuexplorer.core.messages import Exchange, Messages
from gpuexplorer.core.protocols import DataPath, Protocol, ProtocolScope
from gpuexplorer.core.ranks import Rank, share_a_gpu
from gpuexplorer.machines.host.cpus import allowed_cpus, running_on
from gpuexplorer.machines.machine import ProgressReporter
from gpuexplorer.machines.ranks.collectives import CollectiveBuffers
from gpuexplorer.machines.ranks.endpoints import (
    HOST_DEVICE,
    Endpoint,
    EndpointConfig,
    HostEndpoint,
    MpiEndpoint,
    NcclEndpoint,
    PointerEndpoint,
)
from gpuexplorer.machines.ranks.executors import RankExecutor, ThreadExecutor
from gpuexplorer.machines.ranks.job_topology import LocalTopology
from gpuexplorer.machines.ranks.participant import Participant
from gpuexplorer.machines.verified import verified_samples
from gpuexplorer.probes.stopping import Sampling
from gpuexplorer.runtime.group import Group

_QUICK_SAMPLE_S, _FULL_SAMPLE_S = 0.004, 0.05
_MOST_LOOPS = 10_000


class MessageBench:
    def __init__(
        self, world: Group, progress: ProgressReporter, reports: Sequence[LocalTopology], ranks: Sequence[Rank]
    ) -> None:
        self._world, self._progress, self._reports, self._ranks = world, progress, reports, ranks
        self._own: LocalTopology = reports[world.rank]
        self._collectives = CollectiveBuffers(self.device_of(world.rank))
        self._members: tuple[int, ...] = ()  # the ranks of the collective buffers

    def device_of(self, rank: int) -> int | str:
        """How the buffer libraries of this process name a rank's memory."""
        if not self._reports[rank].gpu:
            return HOST_DEVICE
        if (ordinal := self._own.ordinal_of(self._reports[rank])) is None:
            raise UnsupportedError(f"The launcher hides the GPU of rank{rank} from rank{self._world.rank}.")
        return ordinal

    def prepare(self, messages: Messages, *, in_round: bool) -> None:
        """Called by every rank of the job. One member of a round stands for all, which have its protocol and size."""
        members, spec = tuple(sorted(messages.ranks)), messages.protocol.spec
        # NVSHMEM starts once in a process, and NCCL is too slow to start again for each round, so they start for all.
        if messages.protocol is Protocol.NVSHMEM or (in_round and spec.collective):
            members = tuple(rank.index for rank in self._ranks if rank.gpu_of is not None)
        self._members = members
        self._collectives.keep_only((messages.protocol, members))
        if spec.collective and spec.scope is not ProtocolScope.PROCESS and self._world.rank in members:
            shared_gpu = share_a_gpu([self._ranks[rank] for rank in members])
            self._collectives.allocate(self._world.subgroup(members), messages, shared_gpu=shared_gpu)

    def measure(self, group: Group, messages: Messages, sampling: Sampling) -> Iterator[Sample]:
        """Called by the ranks that take part."""
        self._require_possible(messages)
        gpu = self._own.gpu
        # Pinned memory lands on the NUMA node of the CPU that asks for it.
        with running_on(allowed_cpus(gpu.cpu_affinity if gpu else None)):
            if messages.protocol is Protocol.SINGLE_PROCESS:
                yield from group.run_on_leader(lambda: self._measure_in_threads(messages, sampling))
            else:
                executor = RankExecutor(group, self._progress, lambda: Participant(self._endpoint(group, messages)))
                yield from _samples(executor, messages, sampling, group.clock_s)

    def end_run(self) -> None:
        self._collectives.end_run()

    def _require_possible(self, messages: Messages) -> None:
        if messages.protocol is Protocol.SINGLE_PROCESS:
            leader, *others = (self._ranks[rank] for rank in sorted(messages.ranks))
            held = (self._reports[rank.index].gpu for rank in others if rank.gpu_of != leader.gpu_of)
            if any(gpu and gpu.compute_mode == "exclusive" for gpu in held):
                raise UnsupportedError("The GPUs are in exclusive mode, so one process cannot use another rank's.")
        if messages.exchange is not Exchange.ALL_REDUCE:
            return
        if messages.protocol.spec.chunked:
            raise UnsupportedError("Pipelined staging sends messages, and cannot reduce.")
        if messages.protocol is Protocol.NVSHMEM and len(messages.ranks) < len(self._members):
            raise UnsupportedError("NVSHMEM's sum takes every rank that has a GPU, and only some were chosen.")
        if messages.protocol is Protocol.NVSHMEM and self._unaddressed():
            raise UnsupportedError("Its sum reads every rank's buffer through a pointer, which no network carries.")

    def _unaddressed(self) -> bool:
        addressed = all(self._collectives.buffers[0].peer_addresses)
        return not all(self._world.subgroup(self._members).all_gather(addressed).values())

    def _measure_in_threads(self, messages: Messages, sampling: Sampling) -> list[Sample]:
        with ExitStack() as held:
            executor = ThreadExecutor(
                self._progress, messages, {rank: self.device_of(rank) for rank in messages.ranks}, held
            )
            return self._progress.collect(_samples(executor, messages, sampling, time.monotonic))

    def _endpoint(self, group: Group, messages: Messages) -> Endpoint:
        protocol, buffers = messages.protocol, self._collectives.buffers
        device = HOST_DEVICE if protocol is Protocol.HOST else self.device_of(group.rank)
        members = self._members if protocol.spec.collective else group.ranks
        config = EndpointConfig(
            messages, group.rank, device, members, group.transport.signal, group.transport.wait_signal
        )
        if protocol.spec.path is DataPath.POINTER:
            return PointerEndpoint(config, buffers[0])
        if protocol.spec.collective:
            return NcclEndpoint(config, buffers)
        return (HostEndpoint if protocol is Protocol.HOST else MpiEndpoint)(config, group.communicator())


def _samples(
    executor: RankExecutor | ThreadExecutor, messages: Messages, sampling: Sampling, clock_s: Callable[[], float]
) -> Iterator[Sample]:
    def step_s(loops: int) -> float:
        times_s = executor.times_s(loops)
        is_pair = messages.exchange in (Exchange.STREAM, Exchange.PING_PONG)
        return (times_s[messages.ranks[0]] if is_pair else max(times_s.values())) / loops

    sample_s = _FULL_SAMPLE_S if sampling.verify_each else _QUICK_SAMPLE_S
    step_s(1)  # the first step makes connections, pins memory and loads kernels
    loops = messages.loops or min(max(round(sample_s / step_s(1)), 1), _MOST_LOOPS)
    return verified_samples(
        partial(executor.run, Participant.poison),
        lambda: Sample((messages.figure(step_s(loops)),)),
        partial(executor.run, Participant.verify),
        sampling,
        clock_s,
    )
