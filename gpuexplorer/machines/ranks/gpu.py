"""A rank's GPU, alone or with other ranks' GPUs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.collectives import CollectiveCall
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.ends import gpu_index
from gpuexplorer.core.errors import MeasurementError, UnsupportedError
from gpuexplorer.core.experiment import Copies, Engine, Experiment, Sample, Transfer
from gpuexplorer.core.ranks import Rank, share_a_gpu
from gpuexplorer.core.topology import Topology
from gpuexplorer.machines.cuda.bench import GpuBench
from gpuexplorer.machines.cuda.conditions import ConditionsRecorder
from gpuexplorer.machines.cuda.gate import TwoStageGate
from gpuexplorer.machines.cuda.resources import Workspace
from gpuexplorer.machines.nccl.bench import NcclBench
from gpuexplorer.machines.nccl.processes import RankProcesses
from gpuexplorer.machines.ranks.copies import is_local, measure_copies
from gpuexplorer.probes.footprint import footprint_bytes
from gpuexplorer.probes.stopping import Sampling
from gpuexplorer.runtime.group import Group
from gpuexplorer.runtime.peer_memory import PeerMemory

if TYPE_CHECKING:
    from gpuexplorer.drivers.device import Device

ONE_PROCESS_ONLY = "It needs one process that holds all its GPUs and memory. Connect without ranks."

_ENGINES_BETWEEN_RANKS = (Engine.CE, Engine.SM, Engine.TMA, Engine.MULTICAST)
_ENGINES_WITHIN_A_RANK = (Engine.CE, Engine.SM, Engine.TMA, Engine.SPLIT_WARP)


class RankGpu:
    def __init__(self, device: "Device", topology: Topology, rank: int, recorder: ConditionsRecorder) -> None:
        self._topology, self._gpu, self._recorder = topology, topology.gpu(rank), recorder
        self._device = device
        self._bench = GpuBench({rank: device}, topology, recorder)
        self._resources = self._bench.resources
        self._nccl = NcclBench(self._resources, recorder)
        self._gate: TwoStageGate | None = None

    def measure_alone(self, experiment: Experiment, sampling: Sampling) -> Iterator[Sample]:
        self._pin_for(experiment)
        return self._bench.measure(experiment, sampling)

    def measure_together(self, group: Group, copies: Copies, sampling: Sampling) -> Iterator[Sample]:
        ranks = [self._topology.ranks[rank] for rank in group.ranks]
        if not all(map(_can_cross_ranks, copies.transfers)):
            raise UnsupportedError(ONE_PROCESS_ONLY)
        if any(transfer.group for transfer in copies.transfers):
            self._require_multicast(ranks)
        group.run(lambda: self._get_ready(copies))
        assert self._gate
        own = [transfer for transfer in copies.transfers if transfer.initiator == self._gpu.id]
        with Workspace(self._resources) as workspace, PeerMemory(group, self._device) as peers:
            for number, sample in enumerate(measure_copies(workspace, peers, self._gate, copies, sampling)):
                if own and number == 0:
                    self._recorder.under_load(self._gpu, over_pcie=is_local(own[0]) and own[0].src != own[0].dst)
                yield sample

    def measure_collective(self, ranks: RankProcesses, call: CollectiveCall, sampling: Sampling) -> Iterator[Sample]:
        try:
            yield from self._nccl.measure(call, sampling, [self._gpu.index], ranks)
        except MeasurementError as error:
            # NCCL wants a GPU for each rank, and has no error of its own to say so.
            refused = type(error) is MeasurementError and error.cause is Cause.SOFTWARE and not error.sticky
            if refused and share_a_gpu([self._topology.ranks[rank] for rank in call.gpus]):
                raise UnsupportedError(f"The ranks share a GPU. {error}") from error
            raise

    def end_run(self) -> tuple[Conditions, ...]:
        self._nccl.end_run()
        self._resources.end_run()
        self._resources.peak_bytes = {}
        return self._recorder.end_run()

    def _require_multicast(self, ranks: Sequence[Rank]) -> None:
        if share_a_gpu(ranks):
            raise UnsupportedError("Multicast needs a GPU for each rank, and some ranks share one.")
        for rank in ranks:
            if (peering := self._topology.peering(rank.index, ranks[0].index)).access is False:
                raise UnsupportedError(f"gpu{rank.index} has no peer access to gpu{ranks[0].index}: {peering.reason}.")

    def _get_ready(self, copies: Copies) -> None:
        self._recorder.before_load(self._gpu, has_context=self._resources.has_context(self._gpu.index))
        self._pin_for(Copies(tuple(each for each in copies.transfers if each.initiator == self._gpu.id)))
        self._gate = self._gate or TwoStageGate(self._resources.gpu(self._gpu.id).device)

    def _pin_for(self, experiment: Experiment) -> None:
        """Grow the pinned memory as needed. The run's peak would be pinned once for each rank of a NUMA node."""
        needs_bytes = footprint_bytes(self._topology, experiment)
        pinned_bytes = Counter(self._resources.peak_bytes)
        if any(gpu_index(place) is None for place in needs_bytes - pinned_bytes):
            self._resources.end_run()
            self._resources.peak_bytes = pinned_bytes | needs_bytes


def _can_cross_ranks(transfer: Transfer) -> bool:
    if is_local(transfer):
        return transfer.engine in _ENGINES_WITHIN_A_RANK
    two_gpus = transfer.src != transfer.dst and None not in map(gpu_index, (transfer.src, transfer.dst))
    return transfer.engine in _ENGINES_BETWEEN_RANKS and (two_gpus or bool(transfer.group))
