"""The one place where a CUDA status becomes an exception."""

from typing import Any

from cuda.bindings import driver

from gpuexplorer.drivers.errors import CudaError


def call(name: str, *arguments: object) -> Any:
    """Call a driver function, and return its output, if it has one."""
    status, *outputs = getattr(driver, name)(*arguments)
    if status:  # CUDA_SUCCESS is 0
        meaning = driver.cuGetErrorString(status)[1] or b""
        raise CudaError(name, status.name, meaning.decode())
    return outputs[0] if outputs else None
