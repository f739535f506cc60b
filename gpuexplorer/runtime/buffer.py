"""Typed, strided memory on the host or a GPU, and allocating it."""

import math
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.drivers.streams import DEFAULT_STREAM
from gpuexplorer.runtime.devices import Memory, as_gpu
from gpuexplorer.runtime.host import HOST
from gpuexplorer.runtime.ownership import Handle

BYTE = np.dtype(np.uint8)


@dataclass(slots=True)
class Buffer:
    memory: Memory
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any] = BYTE
    owner: Any = None  # keeps the memory, and the stream, alive
    strides: tuple[int, ...] | None = None  # in bytes; None is C-contiguous
    stream: int = DEFAULT_STREAM  # where work on it is queued
    readonly: bool = False
    asynchronous: bool = False  # a write to it returns once it is queued
    stream_ordered: bool = True  # whoever else writes or frees it does so in the order of its stream
    array: Any = field(default=None, init=False, repr=False, compare=False)  # NumPy's or CuPy's, once made

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def strides_bytes(self) -> tuple[int, ...]:
        return self.strides or dense_strides(self.shape, self.dtype.itemsize)

    @property
    def is_dense(self) -> bool:
        if self.strides is None or 0 in self.shape:
            return True
        axes = zip(self.shape, self.strides, dense_strides(self.shape, self.dtype.itemsize), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in axes)

    def synchronize(self) -> None:
        self.memory.synchronize(self.stream)

    def write(self, content: bytes) -> None:
        self.memory.upload(self.address, content)

    def view(
        self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...] | None
    ) -> "Buffer":
        """Other elements of the same memory."""
        flags = self.readonly, self.asynchronous, self.stream_ordered
        return Buffer(self.memory, address, shape, dtype, self.owner, strides, self.stream, *flags)

    def like(self, other: "Buffer") -> "Buffer":
        """This dense memory, read with another's shape and type."""
        return self.view(self.address, other.shape, other.dtype, None)

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest address, and one past the highest."""
        if self.strides is None:
            return self.address, self.address + self.size_bytes
        low = high = self.address
        for size, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += max(size - 1, 0) * stride
            else:
                high += max(size - 1, 0) * stride
        return low, high + self.dtype.itemsize

    def may_overlap(self, other: "Buffer") -> bool:
        (low, high), (other_low, other_high) = self.bounds, other.bounds
        return self.memory is other.memory and max(low, other_low) < min(high, other_high)

    def __getitem__(self, index: tuple[int | slice, ...] | slice) -> "Buffer":
        try:  # the ellipsis keeps NumPy from reading a single element
            part = self.as_numpy()[(*index, ...) if isinstance(index, tuple) else index]
        except (IndexError, TypeError, ValueError) as error:
            raise OutOfRangeError(f"Cannot index an array of shape {self.shape}: {error}.") from error
        return self.view(part.ctypes.data, part.shape, self.dtype, part.strides)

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
        """An array at this address. For GPU memory it serves address arithmetic, and must never be read."""
        interface = {
            "version": 3,
            "data": (self.address or self.dtype.itemsize, self.readonly),  # NumPy refuses an empty array's null pointer
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{self.dtype.itemsize}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner)).view(self.dtype)


class OutOfRangeError(ExplorerError, IndexError):
    """Also an IndexError, so that iteration ends."""


def new_buffer(
    memory: Memory, shape: tuple[int, ...], dtype: np.dtype[Any] = BYTE, stream: int = DEFAULT_STREAM
) -> Buffer:
    """Uninitialised. Its owner is a Handle."""
    handle = Handle(memory.allocate(max(math.prod(shape) * dtype.itemsize, 1)), memory.free)
    return Buffer(memory, handle.value, shape, dtype, handle, stream=stream)


def new_pinned(memory: Memory, size_bytes: int) -> Buffer:
    """Host memory for copies to and from `memory`: page-locked if that is a GPU."""
    if not memory.is_gpu:
        return new_buffer(HOST, (size_bytes,))
    gpu = as_gpu(memory)
    handle = Handle(gpu.allocate_pinned(max(size_bytes, 1)), gpu.free_pinned)
    return Buffer(HOST, handle.value, (size_bytes,), BYTE, handle)


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
