"""CuPy, which does the array work on a GPU. It is slow to import, so nothing loads it before it is needed."""

import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

from gpuexplorer.drivers.errors import INSTALL_ADVICE, UnavailableError
from gpuexplorer.drivers.streams import DEFAULT_STREAM
from gpuexplorer.drivers.vendor_errors import raise_failure

if TYPE_CHECKING:
    from gpuexplorer.drivers.device import Device

T = TypeVar("T")

_AS_IT_IS = nullcontext()


def open_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise UnavailableError(f"Arithmetic and kernels on a GPU need CuPy. {INSTALL_ADVICE}") from error
    return cupy


@cache
def has_cupy() -> bool:
    """Whether a CuPy is installed that can run on another library's stream, as 14 and later can."""
    with suppress(UnavailableError):
        return hasattr(open_cupy().cuda.Stream, "from_external")
    return False


def cupy_stream(ordinal: int) -> int:
    """CuPy's current stream, which is the default one while CuPy is not loaded."""
    return (open_cupy().cuda.get_current_stream(ordinal).ptr if sys.modules.get("cupy") else 0) or DEFAULT_STREAM


def call_on_stream(gpu: "Device", stream: int, function: Callable[..., T], *arguments: object) -> T:
    """Call into CuPy with this GPU and stream current."""

    def call() -> T:
        try:  # not `calling`, which would add a tenth to a kernel's launch
            with _external_stream(gpu.id, stream) if stream != cupy_stream(gpu.id) else _AS_IT_IS:
                return function(*arguments)
        except Exception as error:
            raise_failure("CuPy", error)

    return gpu.call_as_current(call)


@lru_cache
def _external_stream(ordinal: int, stream: int) -> Any:
    if not has_cupy():
        raise UnavailableError(f"A kernel on a block's stream needs CuPy 14 or later. {INSTALL_ADVICE}")
    return open_cupy().cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))
