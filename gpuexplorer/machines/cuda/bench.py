"""Measuring an experiment on real GPUs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpuexplorer.core.experiment import Chase, Experiment, Sample
from gpuexplorer.core.topology import Topology
from gpuexplorer.machines.cuda.chase import measure_chase
from gpuexplorer.machines.cuda.copies import measure_copies
from gpuexplorer.machines.cuda.gate import Gate
from gpuexplorer.machines.cuda.resources import Lease, Resources
from gpuexplorer.probes.stopping import Sampling

if TYPE_CHECKING:
    from gpuexplorer.drivers.cuda import Cuda


class GpuBench:
    def __init__(self, cuda: "Cuda", topology: Topology) -> None:
        self.resources = Resources(cuda, topology)
        self._gate: Gate | None = None

    def measure(self, experiment: Experiment, sampling: Sampling) -> Iterator[Sample]:
        with Lease(self.resources) as lease:
            if isinstance(experiment, Chase):
                yield from measure_chase(lease, experiment, sampling)
            else:
                self._gate = self._gate or Gate(self.resources.device(experiment.transfers[0].initiator))
                yield from measure_copies(lease, self._gate, experiment, sampling)
