"""NCCL's communicators for this process's GPUs. They last for a run, since NCCL is slow to start."""

from functools import reduce

from gpuexplorer.core.collectives import NcclSetup
from gpuexplorer.core.ends import gpu_end
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.drivers.errors import UnavailableError
from gpuexplorer.drivers.nccl import Nccl
from gpuexplorer.drivers.nccl_capture import captured_log
from gpuexplorer.drivers.nccl_log import NcclLog
from gpuexplorer.machines.cuda.resources import Resources
from gpuexplorer.machines.nccl.processes import Processes


class Communicators:
    """Making one is collective. `own` are the GPUs, of `gpus`, that this process drives."""

    def __init__(self, resources: Resources, gpus: tuple[int, ...], own: list[int], processes: Processes) -> None:
        self.gpus, self._processes, self._log = gpus, processes, captured_log()
        self.of_gpu: dict[int, Nccl] = {}

        def load() -> bytes:
            self._log.read().forget_communicators()
            try:
                self.of_gpu = {index: Nccl(resources.gpu(gpu_end(index)).device) for index in own}
            except UnavailableError as error:
                raise UnsupportedError.wrapping(error) from error
            return self.of_gpu[gpus[0]].new_id() if gpus[0] in own else b""

        def join() -> None:
            with self.of_gpu[own[0]].grouped():
                for index, nccl in self.of_gpu.items():
                    nccl.join(unique_id, gpus.index(index), len(gpus))

        # Joining blocks inside NCCL, so no process tries before all have loaded it.
        unique_id = b"".join(processes.run(load))
        processes.run(join)

    def setup(self) -> NcclSetup | None:
        """What NCCL has chosen so far, in any process. It connects each pair of GPUs when they are first used."""
        return reduce(NcclLog.merged, self._processes.run(self._log.read)).setup(split=False)

    def close(self) -> None:
        for nccl in self.of_gpu.values():
            nccl.leave()
