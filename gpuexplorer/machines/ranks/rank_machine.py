"""One rank's part of the machine that all ranks of a job make together."""

import platform
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpuexplorer.core.collectives import CollectiveCall
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.ends import gpu_index
from gpuexplorer.core.errors import ExplorerError, UnsupportedError
from gpuexplorer.core.experiment import Copies, Experiment, Round, Sample
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.messages import Messages
from gpuexplorer.core.parts import NumaNode
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.ranks import share_a_gpu
from gpuexplorer.core.topology import Topology
from gpuexplorer.drivers.errors import UnavailableError
from gpuexplorer.drivers.loading import open_nvml
from gpuexplorer.drivers.mpi import cuda_support
from gpuexplorer.drivers.nccl_capture import captured_log
from gpuexplorer.machines.cuda.conditions import ConditionsRecorder
from gpuexplorer.machines.discovery.assembly import discover_with_nvml
from gpuexplorer.machines.discovery.facts import attempt
from gpuexplorer.machines.discovery.sysfs import Sysfs
from gpuexplorer.machines.local import LocalMachine
from gpuexplorer.machines.machine import Identity, Machine, ProgressReporter
from gpuexplorer.machines.nccl.processes import RankProcesses
from gpuexplorer.machines.ranks.fabric import fabric_refusals
from gpuexplorer.machines.ranks.gpu import ONE_PROCESS_ONLY, RankGpu
from gpuexplorer.machines.ranks.job_topology import SHARED_GPU_NOTE, LocalTopology, choose_gpu, join
from gpuexplorer.machines.ranks.messages import MessageBench
from gpuexplorer.machines.ranks.rounds import Outcome, measure_round
from gpuexplorer.probes.footprint import footprint_bytes
from gpuexplorer.probes.placing import participants
from gpuexplorer.probes.stopping import Sampling
from gpuexplorer.runtime.devices import process_cuda
from gpuexplorer.runtime.group import Group, RankInfo

if TYPE_CHECKING:
    from gpuexplorer.drivers.cuda import Cuda
    from gpuexplorer.drivers.device import Device
    from gpuexplorer.drivers.nvml import NvmlDevice

_HOST_ONLY = UnavailableError("Only the host was asked for.")


class RankMachine(Machine):
    """Every method is called on all ranks, and returns or raises the same on all."""

    def __init__(
        self,
        world: Group,
        progress: ProgressReporter,
        host: str,
        topology: Topology,
        cuda: "Cuda | UnavailableError",
        nvml_devices: "Mapping[int, NvmlDevice]",
    ) -> None:
        """The topology and the drivers' numbers are those of this rank's own node."""
        self._world, self._progress = world, progress
        rank, hosts = world.rank, world.all_gather(host)
        own = choose_gpu(topology, sum(hosts[earlier] == host for earlier in range(rank)))
        no_gpu = cuda if isinstance(cuda, UnavailableError) else UnavailableError("No GPU of its node is usable.")
        reports = list(
            world.all_gather(LocalTopology(host, topology, own, str(no_gpu) if own is None else None)).values()
        )
        for index, each in enumerate(reports):
            ordinal = "host" if each.own is None else each.own
            world.infos[index] = RankInfo(each.host, f"rank{index}", ordinal, each.gpu.uuid if each.gpu else None)
        device = None if own is None or isinstance(cuda, UnavailableError) else cuda.devices[own]
        joined = self._topology = join(reports, self._fabric_refusals(device))
        reason, cause = (None, None) if joined.gpus else (str(no_gpu), no_gpu.cause)
        self.identity = Identity(_label(hosts.values()), Origin.MEASURED, joined, reason, cause, runs_ranks=True)
        nvml = None if own is None else nvml_devices.get(own)
        recorder = ConditionsRecorder(joined, {rank: nvml} if nvml else {}, Sysfs())
        self._gpu = device and RankGpu(device, joined, rank, recorder)
        self._messages = MessageBench(world, progress, reports, joined.ranks)

    def measure(self, experiment: Experiment, sampling: Sampling) -> Iterator[Sample]:
        refusal = self._prepare(experiment)

        def outcome_of(member: Experiment) -> Outcome:
            return refusal or self._outcome(member, sampling)

        if isinstance(experiment, Round):
            return measure_round(self._world, self._topology, experiment, outcome_of)
        leader = min(rank.index for rank in participants(self._topology, experiment))
        if isinstance(outcome := self._world.broadcast(outcome_of(experiment), leader), ExplorerError):
            raise outcome
        return iter(outcome)

    def cuda_support(self) -> tuple[bool | None, str]:
        """Whether MPI is CUDA-aware on every rank, and how that is known."""
        answers = self._world.run(cuda_support).values()
        weakest = min(answers, key=lambda each: (False, None, True).index(each.aware))
        return weakest.aware, weakest.reason

    def end_run(self) -> tuple[Conditions, ...]:
        self._messages.end_run()
        conditions = self._world.run(self._gpu.end_run if self._gpu else tuple)
        return tuple(each for of_a_rank in conditions.values() for each in of_a_rank)

    def _prepare(self, experiment: Experiment) -> ExplorerError | None:
        """Also on ranks that take no part, since they may hold a buffer together with one that does."""
        first = experiment.experiments[0] if isinstance(experiment, Round) else experiment
        try:
            if isinstance(first, Messages):
                self._messages.prepare(first, in_round=first is not experiment)
        except ExplorerError as error:
            return error
        return None

    def _outcome(self, experiment: Experiment, sampling: Sampling) -> Outcome:
        """A rank that takes no part has no samples."""
        ranks = participants(self._topology, experiment)
        group = self._world.subgroup(rank.index for rank in ranks)
        try:
            takes_part = group.rank in group.ranks
            samples = self._progress.collect(self._samples(group, experiment, sampling)) if takes_part else []
        except ExplorerError as error:
            return error
        if share_a_gpu(ranks) and not (isinstance(experiment, Messages) and experiment.protocol is Protocol.HOST):
            return [replace(each, note=" ".join(filter(None, [SHARED_GPU_NOTE, each.note]))) for each in samples]
        return samples

    def _samples(self, group: Group, experiment: Experiment, sampling: Sampling) -> Iterable[Sample]:
        if isinstance(experiment, Messages):
            return self._messages.measure(group, experiment, sampling)
        if isinstance(experiment, CollectiveCall):
            assert self._gpu
            return self._gpu.measure_collective(RankProcesses(group, self._progress), experiment, sampling)
        self._require_host_memory_on_one_node(experiment)
        if len(group.ranks) == 1:
            return group.run_on_leader(lambda: self._progress.collect(self._alone(experiment, sampling)))
        if not isinstance(experiment, Copies) or not self._uses_gpus(experiment):
            raise UnsupportedError(ONE_PROCESS_ONLY)
        assert self._gpu
        return self._gpu.measure_together(group, experiment, sampling)

    def _alone(self, experiment: Experiment, sampling: Sampling) -> Iterator[Sample]:
        if self._gpu and self._uses_gpus(experiment):
            return self._gpu.measure_alone(experiment, sampling)
        return LocalMachine(self._topology, _HOST_ONLY).measure(experiment, sampling)

    def _uses_gpus(self, experiment: Experiment) -> bool:
        return any(gpu_index(place) is not None for place in footprint_bytes(self._topology, experiment))

    def _require_host_memory_on_one_node(self, experiment: Experiment) -> None:
        topology = self._topology
        pieces = [Copies((each,)) for each in experiment.transfers] if isinstance(experiment, Copies) else [experiment]
        for piece in pieces:
            parts = [topology.parts[place] for place in footprint_bytes(topology, piece) if place in topology.parts]
            if any(isinstance(part, NumaNode) for part in parts) and len({part.host for part in parts}) > 1:
                raise UnsupportedError("Other nodes cannot address host memory; rank_bandwidth sends it by MPI.")

    def _fabric_refusals(self, device: "Device | None") -> dict[tuple[int, str], str | None]:
        with_gpus = self._world.subgroup(rank for rank, info in self._world.infos.items() if info.device != "host")
        if not with_gpus.spans_hosts:
            return {}
        refusals = self._world.all_gather(fabric_refusals(with_gpus, device) if device else {})
        return {key: refusal for each in refusals.values() for key, refusal in each.items()}


def open_rank_machine(world: Group, progress: ProgressReporter, *, use_gpus: bool = True) -> RankMachine:
    with progress.errors_abort():
        if use_gpus:
            captured_log()  # before the nccl protocol can make NCCL's first call
        cuda, nvml = (process_cuda(), attempt(open_nvml)) if use_gpus else (_HOST_ONLY, _HOST_ONLY)
        topology, nvml_devices = discover_with_nvml(cuda, nvml, Sysfs())
        return RankMachine(world, progress, platform.node(), topology, cuda, nvml_devices)


def _label(hosts: Iterable[str]) -> str:
    first, *others = dict.fromkeys(hosts)
    return f"{first} and {len(others)} more" if others else first
