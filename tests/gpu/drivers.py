"""The real driver with some calls changed, at the same seam as the fake. These are built inside a worker."""

# ruff: noqa: N802 - the names are CUDA's

from cuda.bindings import driver

from gpuexplorer.drivers.cuda import Cuda
from gpuexplorer.machines.cuda import gate, kernels
from tests.fakes.machines import machine_on
from tools.aliased_gpus import AliasedCuda, RealCuda


class DeafCuda(AliasedCuda):
    """A handshake's stores land beside the peer's mailbox, as they do in a private mirror."""

    def __init__(self, count):
        super().__init__(count)
        source = kernels.source().replace("theirs[0] = round", "theirs[1] = round")
        kernels.source = lambda: source


class PlantingCuda(RealCuda):
    """After each copy-engine copy, one byte arrives from the wrong place."""

    def cuMemcpyAsync(self, dst, src, size_bytes, stream):
        driver.cuMemcpyAsync(dst, src, size_bytes, stream)
        return driver.cuMemcpyAsync(dst + 1_234_567, src, 1, stream)


class FaultingCuda(RealCuda):
    """The strided copy writes to an address that is not mapped."""

    def cuLaunchKernel(self, kernel, *launch):
        *before, (arguments, types), extra = launch
        if driver.cuFuncGetName(kernel)[1] == b"copy_strided":
            arguments = 16, *arguments[1:]
        return driver.cuLaunchKernel(kernel, *before, (arguments, types), extra)


class BlockingCuda(RealCuda):
    """Waits behind the gate, as a launch does under CUDA_LAUNCH_BLOCKING."""

    def __init__(self):
        gate.TIMEOUT_S = 0.1

    def cuMemcpyAsync(self, dst, src, size_bytes, stream):
        driver.cuStreamSynchronize(stream)
        return driver.cuMemcpyAsync(dst, src, size_bytes, stream)


def machine_with(library, *arguments):
    return machine_on(Cuda(library(*arguments)))
