"""Several logical GPUs on one real GPU, so that streams, gates and checks meet a real driver."""

# ruff: noqa: N802 - the names are CUDA's

from functools import partial
from pathlib import Path

from cuda.bindings import driver

from gpuexplorer.drivers.cuda import Cuda
from gpuexplorer.drivers.errors import UnavailableError
from gpuexplorer.engine.connection import Connection
from gpuexplorer.engine.worker.machine import WorkerMachine
from gpuexplorer.machines.discovery.assembly import discover
from gpuexplorer.machines.discovery.sysfs import Sysfs
from gpuexplorer.machines.local import LocalMachine

_SUCCESS = driver.CUresult.CUDA_SUCCESS
_LAST_ARGUMENT_IS_A_GPU = (
    "cuDeviceGetName",
    "cuDeviceGetUuid",
    "cuDeviceGetPCIBusId",
    "cuDeviceTotalMem",
    "cuDevicePrimaryCtxRetain",
)


class RealCuda:
    def __getattr__(self, name):
        return getattr(driver, name)


class AliasedCuda(RealCuda):
    """Every logical device is the first GPU."""

    def __init__(self, count):
        self.cuDeviceGetCount = lambda: (_SUCCESS, count)
        self.cuDeviceCanAccessPeer = self.cuDeviceGetP2PAttribute = lambda *_: (_SUCCESS, 1)
        self.cuCtxEnablePeerAccess = self.cuCtxDisablePeerAccess = lambda *_: (_SUCCESS,)  # they share one context
        for name in _LAST_ARGUMENT_IS_A_GPU:
            setattr(self, name, lambda *arguments, name=name: getattr(driver, name)(*arguments[:-1], 0))

    def cuDeviceGetAttribute(self, attribute, gpu):
        return (
            (_SUCCESS, 0)
            if attribute.name.endswith("MULTICAST_SUPPORTED")
            else driver.cuDeviceGetAttribute(attribute, 0)
        )


def connect_aliased(count: int) -> Connection:
    return Connection(WorkerMachine(partial(_open_aliased, count)))


def _open_aliased(count: int) -> LocalMachine:
    cuda = Cuda(AliasedCuda(count))
    return LocalMachine(discover(cuda, UnavailableError("No NVML."), Sysfs(Path("/nonexistent"))), cuda)
