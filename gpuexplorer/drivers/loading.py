"""Opening the drivers, with a plain reason where one is missing."""

import ctypes
import os
import sys
import threading
from functools import cache
from typing import TYPE_CHECKING

from gpuexplorer.core.causes import Cause
from gpuexplorer.drivers.errors import INSTALL_ADVICE, CudaError, UnavailableError

if TYPE_CHECKING:
    from gpuexplorer.drivers.cuda import Cuda
    from gpuexplorer.drivers.nvml import Nvml


@cache
def start_cuda() -> threading.Thread:
    """Initialise the driver while Python loads other things. The bindings call cuInit again, and see any error."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise UnavailableError("No NVIDIA driver is installed.") from error
    thread = threading.Thread(target=library.cuInit, args=(0,), name="gpuexplorer-cuinit")
    thread.start()
    return thread


def open_cuda() -> "Cuda":
    starting = start_cuda()
    try:
        from gpuexplorer.drivers.cuda import Cuda
    except ImportError as error:
        message = f"There is an NVIDIA driver, but cuda-bindings is missing. {INSTALL_ADVICE}"
        raise UnavailableError(message, cause=Cause.SOFTWARE) from error
    starting.join()
    try:
        return Cuda()
    except CudaError as error:
        if error.driver_code != "CUDA_ERROR_NO_DEVICE":
            raise UnavailableError.wrapping(error, f"CUDA does not start: {error}") from error
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        because = "" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible!r}"
        raise UnavailableError(f"CUDA finds no GPU{because}.") from error


def open_nvml() -> "Nvml":
    try:
        from gpuexplorer.drivers.nvml import Nvml
    except ImportError as error:
        raise UnavailableError(f"nvidia-ml-py is missing. {INSTALL_ADVICE}", cause=Cause.SOFTWARE) from error
    return Nvml()
