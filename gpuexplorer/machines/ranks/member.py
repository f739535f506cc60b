"""One rank's part of the machine that all ranks make together."""

import platform
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.ends import gpu_index
from gpuexplorer.core.errors import ExplorerError, UnsupportedError
from gpuexplorer.core.experiment import Copies, Experiment, Sample
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.messages import Messages, Protocol
from gpuexplorer.core.parts import NumaNode
from gpuexplorer.core.ranks import share_a_gpu
from gpuexplorer.core.topology import Topology
from gpuexplorer.drivers.errors import UnavailableError
from gpuexplorer.drivers.loading import open_cuda, open_nvml
from gpuexplorer.drivers.mpi import cuda_support
from gpuexplorer.machines.cuda.resources import Resources
from gpuexplorer.machines.cuda.watch import Watch
from gpuexplorer.machines.discovery.assembly import survey
from gpuexplorer.machines.discovery.facts import attempt
from gpuexplorer.machines.discovery.sysfs import Sysfs
from gpuexplorer.machines.local import LocalMachine
from gpuexplorer.machines.machine import Identity
from gpuexplorer.machines.ranks.gpu import ONE_PROCESS_ONLY, RankGpu
from gpuexplorer.machines.ranks.joining import SHARED_GPU_NOTE, View, choose_gpu, join
from gpuexplorer.machines.ranks.messenger import Messenger
from gpuexplorer.machines.ranks.numbering import numbered_by_rank
from gpuexplorer.machines.ranks.sharing import try_fabric
from gpuexplorer.machines.ranks.team import Team
from gpuexplorer.probes.footprint import footprint_bytes
from gpuexplorer.probes.placing import participants
from gpuexplorer.probes.stopping import Sampling

if TYPE_CHECKING:
    from gpuexplorer.drivers.cuda import Cuda
    from gpuexplorer.drivers.nvml import NvmlDevice

_NOT_ASKED_FOR = UnavailableError("Only the host was asked for.")


class Member:
    """Every method is called on all ranks, and returns or raises the same on all."""

    def __init__(
        self,
        world: Team,
        host: str,
        topology: Topology,
        cuda: "Cuda | UnavailableError",
        nvml_devices: "Mapping[int, NvmlDevice]",
    ) -> None:
        """The topology and the drivers' numbers are those of this rank's own node."""
        self._world = world
        rank, hosts = world.rank, world.gather(host)
        own = choose_gpu(topology, sum(hosts[earlier] == host for earlier in range(rank)))
        reason = str(cuda) if isinstance(cuda, UnavailableError) else "No GPU of its node is usable."
        views = list(world.gather(View(host, topology, own, reason if own is None else None)).values())
        driver = None if own is None or isinstance(cuda, UnavailableError) else numbered_by_rank(cuda, rank, own)
        joined = self._topology = join(views, self._fabric_refusals(views, driver))
        self._identity = Identity(
            _label(hosts.values()), Origin.MEASURED, joined, None if joined.gpus else reason, runs_ranks=True
        )
        nvml = None if own is None else nvml_devices.get(own)
        watch = Watch(joined, {rank: nvml} if nvml else {}, Sysfs())
        self._gpu = driver and RankGpu(driver, joined, rank, watch)
        self._messenger = Messenger(world, views, joined.ranks)

    def identity(self) -> Identity:
        return self._identity

    def measure(self, experiment: Experiment, sampling: Sampling) -> list[Sample]:
        ranks = participants(self._topology, experiment)
        members = tuple(sorted(rank.index for rank in ranks))
        outcome: list[Sample] | ExplorerError = []
        try:
            if isinstance(experiment, Messages):
                self._messenger.get_ready(experiment)
            if self._world.rank in members:
                outcome = list(self._announced(self._samples(self._world.part(members), experiment, sampling)))
        except ExplorerError as error:
            outcome = error
        outcome = self._world.gather(outcome if self._world.rank == members[0] else [])[members[0]]
        if isinstance(outcome, ExplorerError):
            raise outcome
        if not share_a_gpu(ranks) or (isinstance(experiment, Messages) and experiment.protocol is Protocol.HOST):
            return outcome
        return [Sample(each.figures, " ".join(filter(None, [SHARED_GPU_NOTE, each.note]))) for each in outcome]

    def cuda_claim(self) -> tuple[bool | None, str]:
        """What MPI says of GPU pointers on the least hopeful rank, and how that is known."""
        claims = self._world.each(cuda_support).values()
        claim = min(claims, key=lambda each: (False, None, True).index(each.aware))
        return claim.aware, claim.reason

    def end_run(self) -> tuple[Conditions, ...]:
        self._messenger.end_run()
        conditions = self._world.each(self._gpu.end_run if self._gpu else tuple)
        return tuple(each for of_a_rank in conditions.values() for each in of_a_rank)

    def _samples(self, team: Team, experiment: Experiment, sampling: Sampling) -> Iterable[Sample]:
        if isinstance(experiment, Messages):
            return self._messenger.measure(team, experiment, sampling)
        self._require_near_memory(experiment)
        if len(team.ranks) == 1:
            return team.each(lambda: list(self._announced(self._alone(experiment, sampling))))[team.rank]
        if not isinstance(experiment, Copies) or not any(map(_is_gpu, footprint_bytes(self._topology, experiment))):
            raise UnsupportedError(ONE_PROCESS_ONLY)
        assert self._gpu
        return self._gpu.measure_together(team, experiment, sampling)

    def _alone(self, experiment: Experiment, sampling: Sampling) -> Iterator[Sample]:
        if self._gpu and any(map(_is_gpu, footprint_bytes(self._topology, experiment))):
            return self._gpu.measure_alone(experiment, sampling)
        return LocalMachine(self._topology, _NOT_ASKED_FOR).measure(experiment, sampling)

    def _require_near_memory(self, experiment: Experiment) -> None:
        topology = self._topology
        pieces = [Copies((each,)) for each in experiment.transfers] if isinstance(experiment, Copies) else [experiment]
        for piece in pieces:
            parts = [topology.parts[place] for place in footprint_bytes(topology, piece) if place in topology.parts]
            if any(isinstance(part, NumaNode) for part in parts) and len({part.host for part in parts}) > 1:
                raise UnsupportedError("Host memory is out of reach of other nodes; rank_bandwidth sends it by MPI.")

    def _announced(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        for sample in samples:
            self._world.witness.advanced()
            yield sample

    def _fabric_refusals(self, views: list[View], cuda: "Cuda | None") -> dict[tuple[int, str], str | None]:
        hosts = {rank: view.host for rank, view in enumerate(views) if view.gpu}
        if len(set(hosts.values())) < 2:
            return {}
        refusals = try_fabric(self._world.part(tuple(hosts)), Resources(cuda, Topology()), hosts) if cuda else {}
        return {key: refusal for each in self._world.gather(refusals).values() for key, refusal in each.items()}


def open_member(world: Team, *, use_gpus: bool = True) -> Member:
    with world.lockstep():
        cuda, nvml = (attempt(open_cuda), attempt(open_nvml)) if use_gpus else (_NOT_ASKED_FOR, _NOT_ASKED_FOR)
        topology, nvml_devices = survey(cuda, nvml, Sysfs())
        return Member(world, platform.node(), topology, cuda, nvml_devices)


def _is_gpu(place: str) -> bool:
    return gpu_index(place) is not None


def _label(hosts: Iterable[str]) -> str:
    first, *others = dict.fromkeys(hosts)
    return f"{first} and {len(others)} more" if others else first
