"""Taking other libraries' arrays as buffers, and giving buffers to CuPy. Nothing is copied."""

import operator
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.drivers import dlpack
from gpuexplorer.drivers.cupy import open_cupy
from gpuexplorer.drivers.streams import DEFAULT_STREAM
from gpuexplorer.drivers.torch import is_torch_tensor
from gpuexplorer.runtime.buffer import Buffer
from gpuexplorer.runtime.devices import gpu_of_pointer, open_gpu
from gpuexplorer.runtime.host import HOST


def as_buffer(array: Any, *, writing: bool = False) -> Buffer:
    """The memory of anything with an array interface, DLPack or the buffer protocol."""
    try:
        buffer: Buffer = array._buffer() if hasattr(type(array), "_buffer") else _foreign_buffer(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ExplorerError(f"Cannot use a {type(array).__name__} as an array: {error}") from error
    if writing and buffer.readonly:
        raise ExplorerError("The array to be written is read-only.")
    return buffer


def as_dense_buffer(array: Any, name: str, *, writing: bool = False) -> Buffer:
    buffer = as_buffer(array, writing=writing)
    if not buffer.is_dense:
        raise ExplorerError(f"{name} must be contiguous in C order. Pass a copy, or the transpose of a Fortran array.")
    return buffer


def as_cupy(buffer: Buffer) -> Any:
    """An array on the buffer's own GPU, even where the memory is a peer's. Nothing is waited for."""
    if buffer.array is None:
        cupy, (low, high) = open_cupy(), buffer.bounds
        memory = cupy.cuda.UnownedMemory(low, high - low, buffer.owner, buffer.memory.id)
        pointer = cupy.cuda.MemoryPointer(memory, buffer.address - low)
        buffer.array = cupy.ndarray(buffer.shape, buffer.dtype, pointer, buffer.strides)
    return buffer.array.view()


def recogniser(array: Any, view: Buffer) -> Callable[[Any], bool] | None:
    """A quick test of whether an array is this one again. It keeps no array alive.

    There is none for an array that must be asked each time, as one that names no stream must, to order its work.
    """
    if array is None:
        return partial(operator.is_, None)
    if type(array) is np.ndarray:
        same = weakref.ref(array)  # NumPy resizes no array that has a weak reference
        return lambda other: same() is other and other is not None
    if view.memory.is_gpu and "stream" in (interface := getattr(array, "__cuda_array_interface__", ())):
        return lambda other: getattr(other, "__cuda_array_interface__", None) == interface
    return None


def _foreign_buffer(array: Any) -> Buffer:
    if not isinstance(array, np.ndarray):
        interface = getattr(array, "__cuda_array_interface__", None)
        has_dlpack = hasattr(array, "__dlpack__")
        # PyTorch names no stream in its interface; DLPack makes it order its work before the default stream's.
        if interface is not None and ("stream" in interface or not has_dlpack):
            return _from_interface(interface, array, on_gpu=True, stream_ordered=interface.get("stream") is not None)
        if has_dlpack:
            kind, ordinal = array.__dlpack_device__()
            if kind not in (dlpack.CPU, dlpack.CUDA_HOST, dlpack.CUDA, dlpack.CUDA_MANAGED):
                raise BufferError("it is neither on the host nor on a CUDA GPU.")
            on_gpu = kind in (dlpack.CUDA, dlpack.CUDA_MANAGED)
            with open_gpu(ordinal) if on_gpu else nullcontext():  # PyTorch exports only from the current GPU
                capsule = array.__dlpack__(stream=DEFAULT_STREAM) if on_gpu else array.__dlpack__()
            return _from_interface(
                dlpack.describe(capsule), capsule, on_gpu=on_gpu, stream_ordered=is_torch_tensor(array)
            )
        array = np.asarray(array if hasattr(array, "__array_interface__") else memoryview(array))
    if array.dtype.hasobject:
        raise TypeError("it holds Python objects.")
    strides = None if array.flags.c_contiguous else array.strides
    return Buffer(HOST, array.ctypes.data, array.shape, array.dtype, array, strides, readonly=not array.flags.writeable)


def _from_interface(interface: dict[str, Any], owner: object, *, on_gpu: bool, stream_ordered: bool) -> Buffer:
    address, readonly = interface["data"]
    memory = gpu_of_pointer(address) if on_gpu else HOST
    fields = interface.get("descr")
    dtype = np.dtype(fields if fields and fields[0][0] else interface["typestr"])
    shape, strides, stream = tuple(interface["shape"]), interface.get("strides"), interface.get("stream")
    return Buffer(
        memory, address, shape, dtype, owner, strides, stream or DEFAULT_STREAM, readonly, False, stream_ordered
    )
