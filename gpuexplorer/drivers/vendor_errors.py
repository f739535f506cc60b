"""CuPy, NCCL and NVSHMEM raise many types, with no common base, when a library is absent or fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.errors import ExplorerError, MeasurementError
from gpuexplorer.drivers.errors import UnavailableError


@contextmanager
def loading(library: str, extra: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(error).partition("\n")[0]
        advice = f"Install it from the checkout: pip install '.[{extra}]'"
        raise UnavailableError(f"{library} does not load ({cause}). {advice}", cause=Cause.SOFTWARE) from error


@contextmanager
def calling(library: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise_failure(library, error)


def raise_failure(library: str, error: Exception) -> NoReturn:
    if isinstance(error, ExplorerError):
        raise error
    raise MeasurementError(f"{library} failed: {error}") from error
