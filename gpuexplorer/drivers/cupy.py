"""CuPy, which does the array work on a GPU. It is slow to import, so nothing loads it before it is needed."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

from gpuexplorer.drivers.errors import INSTALL_ADVICE, UnavailableError
from gpuexplorer.drivers.vendor_errors import calling

if TYPE_CHECKING:
    from gpuexplorer.drivers.device import Device

T = TypeVar("T")


def open_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise UnavailableError(f"Arithmetic on a GPU needs CuPy. {INSTALL_ADVICE}") from error
    return cupy


@cache
def has_cupy() -> bool:
    """Whether a CuPy is installed that can run on another library's stream, as 14 and later can."""
    with suppress(UnavailableError):
        return hasattr(open_cupy().cuda.Stream, "from_external")
    return False


def call_on_stream(gpu: "Device", stream: int, function: Callable[..., T], *arguments: object) -> T:
    """Call into CuPy with this GPU and stream current."""

    def call() -> T:
        with calling("CuPy"), _external_stream(gpu.id, stream):
            return function(*arguments)

    return gpu.call_as_current(call)


@lru_cache
def _external_stream(ordinal: int, stream: int) -> Any:
    return open_cupy().cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))
