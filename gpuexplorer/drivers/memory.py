"""Finding the memory that a `device` argument or a pointer belongs to."""

from functools import cache
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.drivers.errors import UnavailableError
from gpuexplorer.drivers.host_memory import HOST, HostMemory
from gpuexplorer.drivers.loading import open_cuda

if TYPE_CHECKING:
    from gpuexplorer.drivers.gpu_memory import GpuMemory

Memory: TypeAlias = "HostMemory | GpuMemory"


def open_memory(device: int | str | None) -> Memory:
    """A GPU by its CUDA number, or `host`. None is the current GPU, or the host where there is none."""
    if device == "host" or (device is None and not has_gpu()):
        return HOST
    return open_gpu(device)


def open_gpu(device: int | str | None) -> "GpuMemory":
    if device is not None and (isinstance(device, bool) or not isinstance(device, Integral)):
        raise ExplorerError(f"The device must be a GPU's number here, not {device!r}.")
    gpus = _gpus()
    if device is not None and not 0 <= int(device) < gpus.gpu_count():
        raise ExplorerError(f"There is no GPU {device}: CUDA sees {gpus.gpu_count()}, numbered from 0.")
    memory: GpuMemory = gpus.gpu(gpus.current_ordinal() if device is None else int(device))
    return memory


def gpu_holding(address: int) -> "GpuMemory":
    """The GPU behind a pointer. An empty array has none, and counts as being on the current GPU."""
    gpus = _gpus()
    memory: GpuMemory = gpus.gpu(gpus.ordinal_of(address) if address else gpus.current_ordinal())
    return memory


def has_gpu() -> bool:
    return not isinstance(_opened(), str)


def _gpus() -> Any:
    if isinstance(gpus := _opened(), str):
        raise UnavailableError(gpus)
    return gpus


@cache
def _opened() -> object:
    """The module for GPUs, or the reason why there are none."""
    try:
        open_cuda()
    except UnavailableError as error:
        return str(error)
    from gpuexplorer.drivers import gpu_memory

    return gpu_memory
