"""Checking arguments."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.drivers.streams import DEFAULT_STREAM
from gpuexplorer.runtime.buffer import Buffer, OutOfRangeError

_LARGEST = 1 << 62


def whole(value: object, name: str, least: int = 0, most: int = _LARGEST) -> int:
    if type(value) is int and least <= value <= most:  # five times as quick as the test below
        return value
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f"{least} or more" if most == _LARGEST else f"from {least} to {most}"
        raise ExplorerError(f"{name} must be a whole number, {limits}, not {value!r}.")
    return int(value)


def plain_dtype(given: Any) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = np.dtype(given)
    except (TypeError, ValueError) as error:
        raise ExplorerError(f"{given!r} is not a NumPy dtype.") from error
    if dtype.hasobject or not dtype.itemsize:
        raise ExplorerError(f"A buffer holds plain data of a fixed size, not {dtype}.")
    return dtype


def per_axis(index: Any, dimensions: int) -> tuple[Any, ...]:
    """An index of whole numbers, slices and an ellipsis, with one part for each axis."""
    parts = list(index) if isinstance(index, tuple) else [index]
    if not all(part is ... or (isinstance(part, slice | Integral) and not isinstance(part, bool)) for part in parts):
        raise ExplorerError("Only whole numbers, slices and ... index this array.")
    if ... not in parts:
        parts.append(...)
    if len(parts) > dimensions + 1 or parts.count(...) > 1:
        raise OutOfRangeError(f"There are too many indices for {dimensions} axes.")
    at = parts.index(...)
    return (*parts[:at], *[slice(None)] * (dimensions + 1 - len(parts)), *parts[at + 1 :])


def require_aligned(view: Buffer) -> Buffer:
    """A kernel that read a number from a misaligned address would end the process's use of CUDA."""
    if math.gcd(view.address, *view.strides or ()) % view.dtype.itemsize:
        raise ExplorerError(
            f"A GPU cannot compute on {view.dtype} that is not aligned. Use numpy.dtype(fields, align=True), or the "
            "strided layout."
        )
    return view


def stream_handle(stream: Any) -> int:
    """The handle of a stream of CuPy, PyTorch or cuda.core, or a handle itself. None is the default stream."""
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    return DEFAULT_STREAM if handle is None else whole(handle, "A stream's handle") or DEFAULT_STREAM
