"""The machine that this process runs on."""

import platform
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from gpuexplorer.core.collectives import CollectiveCall
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.ends import gpu_index
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.experiment import Chase, Copies, Experiment, Round, Sample
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.topology import Topology
from gpuexplorer.drivers.errors import UnavailableError
from gpuexplorer.drivers.loading import open_cuda, open_nvml
from gpuexplorer.machines.cuda.conditions import ConditionsRecorder
from gpuexplorer.machines.discovery.assembly import discover, discover_with_nvml
from gpuexplorer.machines.discovery.facts import attempt
from gpuexplorer.machines.discovery.kmsg import Kmsg
from gpuexplorer.machines.discovery.sysfs import Sysfs
from gpuexplorer.machines.machine import Identity, Machine
from gpuexplorer.machines.rounds import measure_merged
from gpuexplorer.probes.footprint import footprint_bytes
from gpuexplorer.probes.stopping import Sampling

if TYPE_CHECKING:
    from gpuexplorer.drivers.cuda import Cuda
    from gpuexplorer.machines.cuda.bench import GpuBench
    from gpuexplorer.machines.nccl.bench import NcclBench


class LocalMachine(Machine):
    """Calls the drivers itself, so it belongs in a worker process."""

    def __init__(
        self, topology: Topology, cuda: "Cuda | UnavailableError", recorder: ConditionsRecorder | None = None
    ) -> None:
        self._recorder = recorder or ConditionsRecorder(topology, {}, Sysfs())
        self._devices = {} if isinstance(cuda, UnavailableError) else dict(enumerate(cuda.devices))
        self._peak_bytes: Mapping[str, int] = {}
        self._gpus: GpuBench | None = None
        self._nccl: NcclBench | None = None
        if isinstance(cuda, UnavailableError):
            self.identity = Identity(platform.node(), Origin.MEASURED, topology, str(cuda), cuda.cause)
        else:
            self.identity = Identity(platform.node(), Origin.MEASURED, topology)

    def measure(self, experiment: Experiment, sampling: Sampling) -> Iterator[Sample]:
        if isinstance(experiment, Round):
            return measure_merged(self, experiment, sampling)
        topology = self.identity.topology
        gpus = [index for end in footprint_bytes(topology, experiment) if (index := gpu_index(end)) is not None]
        if gpus and self._devices and not self._gpus:
            self._gpus = self._open_bench(gpus[0])
        if self._gpus and isinstance(experiment, CollectiveCall):
            from gpuexplorer.machines.nccl.bench import NcclBench  # few runs need it
            from gpuexplorer.machines.nccl.processes import OneProcess

            self._nccl = self._nccl or NcclBench(self._gpus.resources, self._gpus.recorder)
            return self._nccl.measure(experiment, sampling, list(experiment.gpus), OneProcess())
        if self._gpus and gpus:
            return self._gpus.measure(experiment, sampling)
        from gpuexplorer.machines.host import benches  # numba takes long to import

        if isinstance(experiment, Chase):
            return benches.measure_chase(topology, experiment, sampling)
        if isinstance(experiment, Copies):
            return benches.measure_copies(topology, experiment, sampling)
        raise UnsupportedError("It needs MPI ranks.")

    def begin_run(self, peak_bytes: Mapping[str, int]) -> None:
        self._peak_bytes = peak_bytes
        if self._gpus:
            self._gpus.resources.peak_bytes = peak_bytes

    def end_run(self) -> tuple[Conditions, ...]:
        if not self._gpus:
            return ()
        if self._nccl:
            self._nccl.end_run()
        self._gpus.resources.end_run()
        return self._gpus.recorder.end_run()

    def _open_bench(self, first_gpu: int) -> "GpuBench":
        """NumPy loads while the first context is made. An error in that comes again at its first use."""
        self._recorder.before_load(self.identity.topology.gpu(first_gpu), has_context=False)
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._devices[first_gpu].retain_context)
            from gpuexplorer.machines.cuda.bench import GpuBench
        bench = GpuBench(self._devices, self.identity.topology, self._recorder)
        bench.resources.peak_bytes = self._peak_bytes
        return bench


def open_local_machine(*, use_gpus: bool = True, nvml_off_reason: str | None = None) -> LocalMachine:
    if not use_gpus:
        unasked = UnavailableError("Only the host was asked for.")
        return LocalMachine(discover(unasked, unasked, Sysfs()), unasked)
    # Both drivers spend their start-up in the kernel, during which the kernel log can be read.
    with ThreadPoolExecutor() as threads:
        opening_cuda = threads.submit(attempt, open_cuda)
        threads.submit((kmsg := Kmsg(Sysfs().root)).events)
        nvml = UnavailableError(nvml_off_reason) if nvml_off_reason else attempt(open_nvml)
    cuda = opening_cuda.result()
    topology, devices = discover_with_nvml(cuda, nvml, Sysfs(), kmsg)
    return LocalMachine(topology, cuda, ConditionsRecorder(topology, devices, Sysfs(), kmsg))
