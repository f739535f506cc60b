"""Turning probes into the experiments that one topology can run, and the cells that each fills."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations, product
from typing import TYPE_CHECKING

from gpuexplorer.core.ends import ALL, HOST, gpu_index, natural_order, rank_end
from gpuexplorer.core.experiment import Aggregate, Chase, Copies, Engine, Transfer
from gpuexplorer.core.measurement import Cell
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.probe_info import SUMMED_SERIES
from gpuexplorer.core.topology import Topology
from gpuexplorer.probes import presets
from gpuexplorer.probes.contended import timed_together
from gpuexplorer.probes.job import Job, PlannedProbe, impossible
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.placing import placed
from gpuexplorer.probes.probe import Probe, Shape
from gpuexplorer.probes.requirements import NO_GPU, NO_PEERS, ONE_GPU, unsupported_reason
from gpuexplorer.probes.rounds import pair_rounds

if TYPE_CHECKING:
    from gpuexplorer.probes.screen import ScreenPlan

_SHAPES_IN_ROUNDS = (Shape.HOST, Shape.PAIR, Shape.LOCAL, Shape.BROADCAST)


def plan(
    probes: Iterable[Probe | PlannedProbe],
    topology: Topology,
    options: RunOptions,
    pairs: Container[frozenset[int | None]] | None = None,
) -> list[Job]:
    """`pairs` are the only pairs of GPUs that are wanted, if there are such."""
    gpus = chosen_gpus(topology, options)
    sharing = screen = None
    if options.screen or (options.quick and len({gpu.host for gpu in gpus}) > 1):
        # Imported late, since most runs need no routes.
        from gpuexplorer.probes.scheduling import in_rounds
        from gpuexplorer.probes.screen import ScreenPlan
        from gpuexplorer.routing.sharing import Sharing

        sharing = Sharing(topology)
        screen = ScreenPlan(topology, gpus, sharing.paths) if options.screen else None
    jobs: list[Job] = []
    for probe in probes:
        together = bool(sharing) and not options.again and _can_run_in_rounds(probe)
        planned = (
            probe.plan(topology, gpus, options)
            if isinstance(probe, PlannedProbe)
            else _Planner(probe, topology, gpus, options, screen, pairs, together).jobs()
        )
        if topology.ranks:
            planned = (job if job.members else placed(job, topology) for job in planned)
        jobs += in_rounds(planned, sharing) if sharing and together else planned
    return jobs


def chosen_gpus(topology: Topology, options: RunOptions) -> Sequence[Gpu]:
    return topology.gpus if options.gpus is None else [topology.gpu(index) for index in options.gpus]


def _can_run_in_rounds(probe: Probe | PlannedProbe) -> bool:
    """A peak probe is several experiments, of which the fastest is repeated."""
    if not isinstance(probe, Probe) or probe.chase:
        return False
    return probe.shape in _SHAPES_IN_ROUNDS and probe.engine is not Engine.PEAK


@dataclass(frozen=True)
class _Planner:
    probe: Probe
    topology: Topology
    gpus: Sequence[Gpu]
    options: RunOptions
    screen: "ScreenPlan | None"
    wanted_pairs: Container[frozenset[int | None]] | None
    in_rounds: bool

    def jobs(self) -> Iterable[Job]:
        if lacking := self._lacking():
            return [impossible(self.probe.name, self.probe.unit, lacking)]
        match self.probe.shape:
            case Shape.HOST | Shape.HOST_ALL:
                return self._host_jobs()
            case Shape.PAIR:
                jobs = [self._pair_job(subject, other) for subject, other in self._pairs()]
                return jobs or [impossible(self.probe.name, self.probe.unit, NO_PEERS)]
            case Shape.FAN:
                return map(self._fan_job, self.gpus)
            case Shape.LOCAL:
                return (self._one_cell_job(self._transfer(gpu.id, gpu.id)) for gpu in self.gpus)
            case Shape.BROADCAST if self.screen:
                return (self._multicast_job(gpus[:1], gpus) for gpus in self.screen.fabrics or [list(self.gpus)])
            case Shape.BROADCAST:
                return (self._multicast_job([gpu]) for gpu in self.gpus)
            case Shape.BROADCAST_ALL:
                return [self._multicast_job(self._usable() or self.gpus)]
            case Shape.BISECT:
                return [self._bisect_job()]
            case Shape.NUMA:
                return self._numa_jobs()

    def _lacking(self) -> str | None:
        if self.probe.shape is Shape.NUMA:
            return None if self.topology.numa_nodes else "No NUMA node is known."
        if not self.gpus:
            return NO_GPU
        if len(self.gpus) == 1 and self.probe.shape not in (Shape.HOST, Shape.HOST_ALL, Shape.LOCAL):
            return ONE_GPU
        return None

    def _pairs(self) -> Iterable[tuple[Gpu, Gpu]]:
        probe, wanted = self.probe, self.wanted_pairs
        if wanted is not None:
            return ((a, b) for a, b in permutations(self.gpus, 2) if frozenset((a.index, b.index)) in wanted)
        if self.screen:
            pairs = self.screen.pairs(every_link=probe.engine is Engine.CE and not probe.duplex)
        elif self.in_rounds:  # an order that packs into the fewest
            pairs = [pair for of_a_round in pair_rounds(self.gpus) for pair in of_a_round]
        else:
            return permutations(self.gpus, 2)
        return [*pairs, *((b, a) for a, b in pairs)]

    def _host_jobs(self) -> list[Job]:
        jobs = list(map(self._host_job, self.gpus))
        if not self.options.first_look:
            return jobs
        contending = [jobs] if self.probe.shape is Shape.HOST_ALL else [[job] for job in jobs]
        return [job for some in contending for job in timed_together(some)]

    def _host_job(self, subject: Gpu) -> Job:
        probe = self.probe
        if probe.chase:
            return self._chase_job(presets.gpu_chase(subject.id, HOST, self.options), subject.unusable)
        others = [gpu for gpu in self._usable() if gpu is not subject] if probe.shape is Shape.HOST_ALL else []
        if probe.engine is Engine.SPLIT_WARP:
            transfers = [self._transfer(HOST, gpu.id) for gpu in (subject, *others)]
        else:
            # Interfering copies are doubled, so that they outlast the one that is timed.
            directions = [probe.inward, not probe.inward] if probe.duplex else [probe.inward]
            flows = [_flow(gpu.id, HOST, inward) for gpu in (subject, *others) for inward in directions]
            transfers = [self._transfer(*flows[0]), *(self._transfer(*flow, scale=2) for flow in flows[1:])]
        copies = self._sized(transfers, Aggregate.FIRST)
        cell = self._cell(copies.transfers[0], *_flow(subject.id, HOST, probe.inward))
        return Job(copies, ((cell, (0,)),), self._unsupported_reason(transfers[0]))

    def _pair_job(self, subject: Gpu, other: Gpu) -> Job:
        src, dst = _flow(subject.id, other.id, self.probe.inward)
        there = self._transfer(src, dst)
        if self.probe.chase:
            return self._chase_job(presets.gpu_chase(dst, src, self.options), self._unsupported_reason(there))
        if not self.probe.duplex:
            return self._one_cell_job(there)
        back = self._transfer(dst, src)
        # One order for both cells of a pair, so that they are seen to be the same experiment.
        first, second = (0, 1) if natural_order(src) < natural_order(dst) else (1, 0)
        copies = self._sized([back, there] if first else [there, back], Aggregate.EACH)
        there, back = copies.transfers[first], copies.transfers[second]
        cells = (
            (self._cell(there, src, dst, series=f"{self.probe.verb}1"), (first,)),
            (self._cell(back, dst, src, series=f"{self.probe.verb}2"), (second,)),
            (self._cell(there, src, dst, series=SUMMED_SERIES, initiator=ALL), (0, 1)),
        )
        return Job(copies, cells, self._unsupported_reason(there) or self._unsupported_reason(back))

    def _fan_job(self, subject: Gpu) -> Job:
        others = [gpu for gpu in self.gpus if gpu is not subject]
        wanted = [self._transfer(*_flow(subject.id, other.id, self.probe.inward)) for other in others]
        possible = [transfer for transfer in wanted if not self._unsupported_reason(transfer)]
        copies = self._sized(possible or wanted, Aggregate.SUM if self.probe.summed else Aggregate.TOTAL)
        initiator = subject.id if copies.transfers[0].initiator == subject.id else ALL
        cell = self._cell(copies.transfers[0], *_flow(subject.id, ALL, self.probe.inward), initiator=initiator)
        figures = tuple(range(len(copies.transfers))) if self.probe.summed else (0,)
        return Job(copies, ((cell, figures),), None if possible else self._unsupported_reason(wanted[0]))

    def _multicast_job(self, senders: Sequence[Gpu], among: Sequence[Gpu] = ()) -> Job:
        members = [gpu for gpu in among or self.gpus if not gpu.unusable]
        group = tuple(gpu.id for gpu in members)
        copies = self._sized(
            [Transfer(gpu.id, ALL, gpu.id, self.probe.engine, 1, group) for gpu in senders], Aggregate.SUM
        )
        sender = senders[0].id if self.probe.shape is Shape.BROADCAST else ALL
        cell = self._cell(copies.transfers[0], sender, ALL, initiator=sender)
        reason = senders[0].unusable or (None if len(members) > 1 else "It needs two or more usable GPUs.")
        if without := [gpu.id for gpu in members if gpu.multicast is False]:
            reason = f"{without[0]} does not support multicast, which needs Hopper or later behind NVSwitches."
        return Job(copies, ((cell, tuple(range(len(senders)))),), reason)

    def _bisect_job(self) -> Job:
        count = len(self.gpus)
        transfers = [
            self._transfer(self.gpus[(at + count // 2) % count].id, gpu.id) for at, gpu in enumerate(self.gpus)
        ]
        copies = self._sized(transfers, Aggregate.EACH)
        cells = tuple((self._cell(each, each.src, each.dst), (at,)) for at, each in enumerate(copies.transfers))
        return Job(copies, cells, next(filter(None, map(self._unsupported_reason, transfers)), None))

    def _numa_jobs(self) -> Iterator[Job]:
        nodes = [node.id for node in self.topology.numa_nodes if node.cpus != ""]
        if self.probe.chase:
            yield from (self._chase_job(chase) for node in nodes for chase in presets.cpu_chases(node, self.options))
        else:
            yield from (self._one_cell_job(self._transfer(src, dst)) for src, dst in product(nodes, nodes))

    def _one_cell_job(self, transfer: Transfer) -> Job:
        copies = self._sized([transfer], Aggregate.FIRST)
        timed = copies.transfers[0]
        return Job(copies, ((self._cell(timed, timed.src, timed.dst), (0,)),), self._unsupported_reason(timed))

    def _chase_job(self, chase: Chase, reason: str | None = None) -> Job:
        loads = Transfer(chase.memory, chase.reader, chase.reader, self.probe.engine, chase.size_bytes)
        return Job(chase, ((self._cell(loads, loads.src, loads.dst), (0,)),), reason)

    def _transfer(self, src: str, dst: str, scale: int = 1) -> Transfer:
        by_receiver = src == HOST or (self.probe.pulled and dst != HOST)
        return Transfer(src, dst, dst if by_receiver else src, self.probe.engine, scale)

    def _sized(self, transfers: list[Transfer], aggregate: Aggregate) -> Copies:
        return presets.sized(Copies(tuple(transfers), aggregate), self.topology, self.options)

    def _cell(self, transfer: Transfer, src: str, dst: str, series: str = "", initiator: str | None = None) -> Cell:
        return Cell(
            probe=self.probe.name,
            series=series,
            src=self._named(src),
            dst=self._named(dst),
            initiator=self._named(initiator or transfer.initiator),
            engine=transfer.engine.value,
            size_bytes=transfer.size_bytes,
            unit=self.probe.unit,
        )

    def _named(self, end: str) -> str:
        index = gpu_index(end) if self.probe.ranks else None
        return end if index is None else rank_end(index)

    def _usable(self) -> list[Gpu]:
        return [gpu for gpu in self.gpus if not gpu.unusable]

    def _unsupported_reason(self, transfer: Transfer) -> str | None:
        return unsupported_reason(self.topology, transfer)


def _flow(subject: str, other: str, inward: bool) -> tuple[str, str]:
    return (other, subject) if inward else (subject, other)
