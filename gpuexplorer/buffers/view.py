"""Strided memory, wherever it lives and whoever made it."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpuexplorer.buffers.checks import DEFAULT_STREAM
from gpuexplorer.buffers.ownership import allocate, allocate_pinned
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.drivers import dlpack
from gpuexplorer.drivers.host_memory import HOST
from gpuexplorer.drivers.memory import Memory, gpu_holding, open_gpu


@dataclass(slots=True)
class View:
    memory: Memory
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object  # keeps the memory, and the stream, alive
    strides: tuple[int, ...] | None = None  # in bytes; None is C order with no gaps
    stream: int = DEFAULT_STREAM  # where work on it is queued
    readonly: bool = False

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def steps(self) -> tuple[int, ...]:
        return self.strides or dense_strides(self.shape, self.dtype.itemsize)

    @property
    def is_dense(self) -> bool:
        if self.strides is None or 0 in self.shape:
            return True
        axes = zip(self.shape, self.strides, dense_strides(self.shape, self.dtype.itemsize), strict=True)
        return all(length == 1 or stride == dense for length, stride, dense in axes)

    def wait(self) -> None:
        self.memory.synchronize(self.stream)

    def like(self, other: "View") -> "View":
        """This dense memory, read with another's shape and type."""
        return replace(self, shape=other.shape, dtype=other.dtype, strides=None)

    def __getitem__(self, index: Any) -> "View":
        address, shape, strides = self.address, [], []
        for axis, part in enumerate(per_axis(index, len(self.shape))):
            length, stride = self.shape[axis], self.steps[axis]
            if isinstance(part, slice):
                cells = range(length)[part]
                address += cells.start * stride if cells else 0
                shape.append(len(cells))
                strides.append(cells.step * stride)
            elif -length <= part < length:
                address += int(part) % length * stride
            else:
                raise OutOfRangeError(f"Index {part} is outside axis {axis}, which has {length} elements.")
        return replace(self, address=address, shape=tuple(shape), strides=tuple(strides))

    def interface(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self.address, self.readonly),
            "shape": self.shape,
            "strides": None if self.is_dense else self.strides,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
        }

    def as_numpy(self) -> np.ndarray:
        """An array at this address. For a GPU's memory it must only be described, never read."""
        raw = f"|V{self.dtype.itemsize}"
        interface = self.interface() | {"typestr": raw, "descr": [("", raw)]}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner)).view(self.dtype)


class OutOfRangeError(ExplorerError, IndexError):
    """Also an IndexError, so that iteration ends."""


def new_view(memory: Memory, shape: tuple[int, ...], dtype: np.dtype[Any], stream: int = DEFAULT_STREAM) -> View:
    handle = allocate(memory, math.prod(shape) * dtype.itemsize)
    return View(memory, handle.value, shape, dtype, handle, stream=stream)


def new_staging(beside: Memory, size_bytes: int) -> View:
    handle = (allocate_pinned if beside.is_gpu else allocate)(beside, size_bytes)
    return View(HOST, handle.value, (size_bytes,), np.dtype(np.uint8), handle)


def view_of(array: Any, *, writing: bool = False) -> View:
    """The memory of anything with an array interface, DLPack or the buffer protocol. Nothing is copied."""
    try:
        view: View = array._view() if hasattr(array, "_view") else _foreign_view(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ExplorerError(f"Cannot use a {type(array).__name__} as an array: {error}") from error
    if writing and view.readonly:
        raise ExplorerError("The array to be written is read-only.")
    return view


def dense_view_of(array: Any, name: str, *, writing: bool = False) -> View:
    view = view_of(array, writing=writing)
    if not view.is_dense:
        raise ExplorerError(f"{name} must be contiguous in C order. Pass a copy, or the transpose of a Fortran array.")
    return view


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _foreign_view(array: Any) -> View:
    if not isinstance(array, np.ndarray):
        interface = getattr(array, "__cuda_array_interface__", None)
        has_dlpack = hasattr(array, "__dlpack__")
        # PyTorch names no stream in its interface; DLPack makes it order its work before the default stream's.
        if interface is not None and ("stream" in interface or not has_dlpack):
            return _described(interface, array, on_gpu=True)
        if has_dlpack:
            kind, ordinal = array.__dlpack_device__()
            if kind not in (dlpack.CPU, dlpack.CUDA_HOST, dlpack.CUDA, dlpack.CUDA_MANAGED):
                raise BufferError("it is neither on the host nor on a CUDA GPU.")
            on_gpu = kind in (dlpack.CUDA, dlpack.CUDA_MANAGED)
            with open_gpu(ordinal) if on_gpu else nullcontext():  # PyTorch exports only from the current GPU
                capsule = array.__dlpack__(stream=DEFAULT_STREAM) if on_gpu else array.__dlpack__()
            return _described(dlpack.describe(capsule), capsule, on_gpu=on_gpu)
        array = np.asarray(array if hasattr(array, "__array_interface__") else memoryview(array))
    if array.dtype.hasobject:
        raise TypeError("it holds Python objects.")
    strides = None if array.flags.c_contiguous else array.strides
    return View(HOST, array.ctypes.data, array.shape, array.dtype, array, strides, readonly=not array.flags.writeable)


def _described(interface: dict[str, Any], owner: object, *, on_gpu: bool) -> View:
    address, readonly = interface["data"]
    memory = gpu_holding(address) if on_gpu else HOST
    fields = interface.get("descr")
    dtype = np.dtype(fields if fields and fields[0][0] else interface["typestr"])
    stream = interface.get("stream") or DEFAULT_STREAM
    return View(memory, address, tuple(interface["shape"]), dtype, owner, interface.get("strides"), stream, readonly)


def per_axis(index: Any, dimensions: int) -> list[Any]:
    parts = list(index) if isinstance(index, tuple) else [index]
    if not all(part is ... or (isinstance(part, slice | Integral) and not isinstance(part, bool)) for part in parts):
        raise ExplorerError("Only whole numbers, slices and ... index this array.")
    if ... not in parts:
        parts.append(...)
    if len(parts) > dimensions + 1 or parts.count(...) > 1:
        raise OutOfRangeError(f"There are too many indices for {dimensions} axes.")
    at = parts.index(...)
    return parts[:at] + [slice(None)] * (dimensions + 1 - len(parts)) + parts[at + 1 :]
