"""Timing messages between ranks."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.experiment import Sample
from gpuexplorer.core.messages import Exchange, Messages, Protocol
from gpuexplorer.core.ranks import Rank, share_a_gpu
from gpuexplorer.machines.host.cpus import allowed_cpus, running_on
from gpuexplorer.machines.ranks.bells import MpiBell
from gpuexplorer.machines.ranks.channels import (
    HOST_DEVICE,
    Channel,
    End,
    HostChannel,
    MpiChannel,
    NcclChannel,
    PointerChannel,
)
from gpuexplorer.machines.ranks.collectives import Collectives, as_measurement
from gpuexplorer.machines.ranks.exchanges import Party
from gpuexplorer.machines.ranks.joining import View
from gpuexplorer.machines.ranks.team import Team
from gpuexplorer.machines.ranks.threads import ThreadCrew
from gpuexplorer.machines.verified import verified_samples
from gpuexplorer.probes.stopping import Sampling

_QUICK_SAMPLE_S, _FULL_SAMPLE_S = 0.004, 0.05
_MOST_LOOPS = 10_000
_COLLECTIVE = (Protocol.IPC, Protocol.NCCL, Protocol.NVSHMEM)


class Messenger:
    def __init__(self, world: Team, views: Sequence[View], ranks: Sequence[Rank]) -> None:
        self._world, self._views, self._ranks = world, views, ranks
        self._view: View = views[world.rank]
        self._collectives = Collectives(self.device_of(world.rank))
        self._holders: tuple[int, ...] = ()  # the ranks of the collective buffers

    def device_of(self, rank: int) -> int | str:
        """How the buffer libraries of this process name a rank's memory."""
        if not self._views[rank].gpu:
            return HOST_DEVICE
        if (ordinal := self._view.ordinal_of(self._views[rank])) is None:
            raise UnsupportedError(f"The launcher hides the GPU of rank{rank} from rank{self._world.rank}.")
        return ordinal

    def get_ready(self, messages: Messages) -> None:
        """Called by every rank of the job."""
        holders = tuple(sorted(messages.ranks))
        if messages.protocol is Protocol.NVSHMEM:  # it starts once in a process, so it starts for all
            holders = tuple(rank.index for rank in self._ranks if rank.gpu_of is not None)
        self._holders = holders
        self._collectives.keep_only((messages.protocol, holders))
        if messages.protocol in _COLLECTIVE and self._world.rank in holders:
            shared_gpu = share_a_gpu([self._ranks[rank] for rank in holders])
            self._collectives.allocate(self._world.part(holders), messages, shared_gpu=shared_gpu)

    def measure(self, team: Team, messages: Messages, sampling: Sampling) -> Iterator[Sample]:
        """Called by the ranks that take part."""
        self._require_possible(messages)
        gpu = self._view.gpu
        # Pinned memory lands on the NUMA node of the CPU that asks for it.
        with running_on(allowed_cpus(gpu.cpu_affinity if gpu else None)):
            if messages.protocol is Protocol.SINGLE_PROCESS:
                samples = team.each(lambda: self._measure_in_threads(team, messages, sampling) if team.leads else [])
                yield from samples[team.ranks[0]]
            else:
                crew = _RankCrew(team, lambda: Party(self._channel(team, messages)))
                yield from _samples(crew, messages, sampling, team.clock_s)

    def end_run(self) -> None:
        self._collectives.end_run()

    def _require_possible(self, messages: Messages) -> None:
        if messages.protocol is Protocol.SINGLE_PROCESS:
            leader, *others = (self._ranks[rank] for rank in sorted(messages.ranks))
            held = (self._views[rank.index].gpu for rank in others if rank.gpu_of != leader.gpu_of)
            if any(gpu and gpu.compute_mode == "exclusive" for gpu in held):
                raise UnsupportedError("The GPUs are in exclusive mode, so one process cannot use another rank's.")
        if messages.exchange is not Exchange.ALL_REDUCE:
            return
        if messages.protocol is Protocol.PIPELINED:
            raise UnsupportedError("Pipelined staging sends messages, and cannot reduce.")
        if messages.protocol is Protocol.NVSHMEM and len(messages.ranks) < len(self._holders):
            raise UnsupportedError("NVSHMEM's sum takes every rank that has a GPU, and only some were chosen.")
        if messages.protocol is Protocol.NVSHMEM and self._unaddressed():
            raise UnsupportedError("Its sum reads every rank's buffer through a pointer, which no network carries.")

    def _unaddressed(self) -> bool:
        addressed = all(self._collectives.buffers[0].peer_addresses)
        return not all(self._world.part(self._holders).gather(addressed).values())

    def _measure_in_threads(self, team: Team, messages: Messages, sampling: Sampling) -> list[Sample]:
        samples = []
        with ExitStack() as held:
            crew = ThreadCrew(team, messages, {rank: self.device_of(rank) for rank in messages.ranks}, held)
            for sample in _samples(crew, messages, sampling, time.monotonic):
                team.witness.advanced()
                samples.append(sample)
        return samples

    @as_measurement()
    def _channel(self, team: Team, messages: Messages) -> Channel:
        protocol, buffers = messages.protocol, self._collectives.buffers
        device = HOST_DEVICE if protocol is Protocol.HOST else self.device_of(team.rank)
        end = End(messages, team.rank, device, self._holders, MpiBell(team))
        if protocol is Protocol.NCCL:
            return NcclChannel(end, buffers)
        if protocol in _COLLECTIVE:
            return PointerChannel(end, buffers[0])
        return (HostChannel if protocol is Protocol.HOST else MpiChannel)(end, team.comm)


class _RankCrew:
    """One party in each rank."""

    _party: Party

    def __init__(self, team: Team, make_party: Callable[[], Party]) -> None:
        self._team = team

        def make() -> None:
            self._party = make_party()

        team.each(make)

    def each(self, work: Callable[[Party], None]) -> None:
        self._team.each(lambda: work(self._party))

    def times_s(self, loops: int) -> dict[int, float]:
        self._team.meet()
        with self._team.lockstep():
            self._team.comm.Barrier()  # ranks wake from a meeting too far apart
            time_s = self._party.run_s(loops)
        return self._team.gather(time_s)


def _samples(
    crew: _RankCrew | ThreadCrew, messages: Messages, sampling: Sampling, clock_s: Callable[[], float]
) -> Iterator[Sample]:
    def step_s(loops: int) -> float:
        times_s = crew.times_s(loops)
        is_pair = messages.exchange in (Exchange.STREAM, Exchange.PING_PONG)
        return (times_s[messages.ranks[0]] if is_pair else max(times_s.values())) / loops

    sample_s = _FULL_SAMPLE_S if sampling.verify_each else _QUICK_SAMPLE_S
    step_s(1)  # the first step makes connections, pins memory and loads kernels
    loops = messages.loops or min(max(round(sample_s / step_s(1)), 1), _MOST_LOOPS)
    return verified_samples(
        partial(crew.each, Party.poison),
        lambda: Sample((messages.figure(step_s(loops)),)),
        partial(crew.each, Party.verify),
        sampling,
        clock_s,
    )
