"""CuPy, which only arithmetic on device arrays needs."""

from typing import Any

from gpuexplorer.drivers.errors import UnavailableError


def open_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise UnavailableError("Arithmetic on a GPU needs CuPy: pip install cupy-cuda13x (or cupy-cuda12x).") from error
    return cupy
