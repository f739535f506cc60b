"""Measuring an experiment on real GPUs."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from gpuexplorer.core.ends import gpu_index
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.experiment import Aggregate, Chase, Copies, Engine, Experiment, Handshake, Sample, SmMap
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.topology import Topology
from gpuexplorer.machines.cuda.chase import measure_chase
from gpuexplorer.machines.cuda.conditions import ConditionsRecorder
from gpuexplorer.machines.cuda.copies import measure_copies
from gpuexplorer.machines.cuda.gate import Gate
from gpuexplorer.machines.cuda.handshake import measure_handshake
from gpuexplorer.machines.cuda.memory_hierarchy import measure_hierarchy, measure_sm_map
from gpuexplorer.machines.cuda.peak import measure_peak
from gpuexplorer.machines.cuda.resources import Resources, Workspace
from gpuexplorer.probes.footprint import footprint_bytes
from gpuexplorer.probes.stopping import Sampling

if TYPE_CHECKING:
    from gpuexplorer.drivers.device import Device


class GpuBench:
    def __init__(self, devices: "Mapping[int, Device]", topology: Topology, recorder: ConditionsRecorder) -> None:
        self.resources = Resources(devices, topology)
        self.recorder = recorder
        self._gate: Gate | None = None

    def measure(self, experiment: Experiment, sampling: Sampling) -> Iterator[Sample]:
        for end in footprint_bytes(self.resources.topology, experiment):
            if (index := gpu_index(end)) is not None:
                self.recorder.before_load(self._gpu(end), has_context=self.resources.has_context(index))
        if isinstance(experiment, Copies) and experiment.transfers[0].engine is Engine.PEAK:
            return measure_peak(self._measure, self._gpu(experiment.transfers[0].initiator), experiment, sampling)
        return self._measure(experiment, sampling)

    def _measure(self, experiment: Experiment, sampling: Sampling) -> Iterator[Sample]:
        with Workspace(self.resources) as workspace:
            match experiment:
                case Copies():
                    yield from self._measure_copies(workspace, experiment, sampling)
                case Chase(shuffled=True):
                    yield from measure_hierarchy(workspace, experiment, sampling)
                case Chase():
                    yield from measure_chase(workspace, experiment, sampling)
                case SmMap():
                    yield from measure_sm_map(workspace, experiment, sampling)
                case Handshake():
                    yield from measure_handshake(workspace, experiment, sampling)
                case _:
                    raise UnsupportedError("It needs MPI ranks.")

    def _measure_copies(self, workspace: Workspace, copies: Copies, sampling: Sampling) -> Iterator[Sample]:
        first = copies.transfers[0]
        self._gate = self._gate or Gate(self.resources.gpu(first.initiator).device)
        for number, sample in enumerate(measure_copies(workspace, self._gate, copies, sampling)):
            if number == 0:
                timed = copies.transfers if copies.aggregate is Aggregate.EACH else [first]
                for each in {each.initiator: each for each in reversed(timed)}.values():
                    with_host = None in (gpu_index(each.src), gpu_index(each.dst)) and not each.group
                    self.recorder.under_load(self._gpu(each.initiator), over_pcie=with_host)
            yield sample

    def _gpu(self, end: str) -> Gpu:
        return self.resources.topology.gpu(gpu_index(end) or 0)
