"""GPU arrays, and their export to other libraries."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gpuexplorer.buffers.arithmetic import OPERATORS, apply_ufunc
from gpuexplorer.buffers.checks import per_axis, plain_dtype, whole
from gpuexplorer.buffers.copying import copy_buffer, fill, packed_like, temporary_like
from gpuexplorer.buffers.interop import as_buffer, as_cupy
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.drivers import dlpack
from gpuexplorer.drivers.cupy import has_cupy
from gpuexplorer.drivers.streams import DEFAULT_STREAM
from gpuexplorer.runtime.buffer import Buffer, new_buffer
from gpuexplorer.runtime.devices import as_gpu, open_gpu
from gpuexplorer.runtime.ownership import Owner

_NO_ORDERING = -1


class Exported:
    """Lets CuPy, PyTorch, NumPy and mpi4py use the memory in place."""

    def _buffer(self) -> Buffer:
        raise NotImplementedError

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not (view := self._buffer()).memory.is_gpu:
            raise AttributeError("Host memory has no __cuda_array_interface__.")
        return view.interface() | {"stream": view.stream}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if (view := self._buffer()).memory.is_gpu:
            raise ExplorerError(f"This memory is on {view.memory}. A DeviceArray's get() copies it to the host.")
        array = view.as_numpy()
        return array.astype(dtype or array.dtype, copy=bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        memory = self._buffer().memory
        return (dlpack.CUDA, int(memory.id)) if memory.is_gpu else (dlpack.CPU, 0)

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        view = self._buffer()
        if not view.memory.is_gpu:
            return view.as_numpy().__dlpack__(**options)
        if options.pop("copy", None) or options.pop("dl_device", None) not in (None, self.__dlpack_device__()):
            raise BufferError("This GPU memory is shared in place only.")
        if stream == _NO_ORDERING:  # as mpi4py asks: it knows nothing of streams
            view.synchronize()
        elif (stream or DEFAULT_STREAM) != view.stream:
            as_gpu(view.memory).wait_stream(stream or DEFAULT_STREAM, as_gpu(view.memory), view.stream)
        if has_cupy():
            return as_gpu(view.memory).call_as_current(lambda: as_cupy(view).__dlpack__(stream=_NO_ORDERING, **options))
        return dlpack.relabel(view.as_numpy().__dlpack__(**options), *self.__dlpack_device__())


@dataclass
class Lifetime:
    """The owner of buffers over memory that is freed collectively, whether or not they still exist."""

    host_memory: object = None
    ended: bool = False


@dataclass
class _OfClassOnly:
    """An attribute that instances lack."""

    value: object

    def __get__(self, instance: object, owner: type) -> object:
        if instance is not None:
            raise AttributeError("Only the class has this attribute.")
        return self.value


def _reflected(ufunc: np.ufunc) -> Any:
    return lambda self, other: self._apply(ufunc, "__call__", other, self)


class DeviceArray(Exported, Owner, NDArrayOperatorsMixin):
    """An uninitialised array on a GPU. Arithmetic returns CuPy arrays."""

    _held: Buffer | None

    def __init__(self, shape: int | tuple[int, ...], dtype: Any = "uint8", *, device: int | None = None) -> None:
        lengths = tuple(whole(length, "A length") for length in (shape if isinstance(shape, tuple | list) else [shape]))
        element = plain_dtype(dtype)
        self._held = new_buffer(open_gpu(device), lengths + element.shape, element.base)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._buffer().shape

    @property
    def strides(self) -> tuple[int, ...]:
        return self._buffer().strides_bytes

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._buffer().dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self._buffer().size_bytes

    @property
    def address(self) -> int:
        return self._buffer().address

    @property
    def device(self) -> int:
        return int(self._buffer().memory.id)

    def get(self) -> np.ndarray:
        """A copy on the host."""
        copy = _host_like(view := self._buffer())
        copy_buffer(copy, view)
        return copy.as_numpy()

    def close(self) -> None:
        self._held = None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "DeviceArray":
        array: DeviceArray = array_of(self._at(index))
        return array

    def __setitem__(self, index: Any, value: Any) -> None:
        assign(self._at(index), value)

    def _apply(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(_operand, options["out"]))
        return apply_ufunc(as_gpu(self._buffer().memory), ufunc, method, list(map(_operand, inputs)), options)

    # In `cupy_array + self`, CuPy would wait on the host for this array's stream. It leaves the operation to an object
    # of higher priority that has no __array_ufunc__, which NumPy looks for only on the class.
    __array_ufunc__ = _OfClassOnly(_apply)  # type: ignore[assignment]
    __array_priority__ = 200
    __radd__, __rsub__, __rmul__, __rtruediv__ = map(_reflected, OPERATORS)

    def __repr__(self) -> str:
        view = self._held
        return f"DeviceArray({view.shape}, '{view.dtype}', device={view.memory.id})" if view else "DeviceArray(closed)"

    def _at(self, index: Any) -> Buffer:
        view = self._buffer()
        return view if index is ... else view[per_axis(index, len(view.shape))]

    def _buffer(self) -> Buffer:
        if self._held is None or (isinstance(self._held.owner, Lifetime) and self._held.owner.ended):
            raise ExplorerError("This array was closed, moved or deallocated.")
        return self._held


def _operand(given: Any) -> Any:
    return given._buffer() if isinstance(given, DeviceArray) else given


def array_of(view: Buffer) -> Any:
    """A NumPy array or a DeviceArray over a view."""
    if not view.memory.is_gpu:
        if view.array is None:
            view.array = view.as_numpy()
        return view.array.view()
    array = object.__new__(DeviceArray)
    array._held = view
    return array


def assign(dst: Buffer, value: Any) -> None:
    """`dst[...] = value`. Values on the host are converted and broadcast; those on a GPU must match."""
    if type(value) is np.ndarray or not _is_on_gpu(value):
        _assign_from_host(dst, value)
        return
    src = as_buffer(value)
    waits = not (dst.asynchronous and src.stream_ordered)
    if dst.may_overlap(src):
        if dst.interface() == src.interface():  # the second half of `array[index] += 1`
            as_gpu(dst.memory).wait_stream(dst.stream, as_gpu(src.memory), src.stream)
            if waits:
                dst.synchronize()
            return
        original, src = src, packed_like(src, temporary_like(dst.like(src)))
        copy_buffer(src, original, wait=False)
    copy_buffer(dst, src, wait=waits)


def _assign_from_host(dst: Buffer, value: Any) -> None:
    on_gpu = dst.memory.is_gpu
    try:
        if not on_gpu:
            array_of(dst)[...] = value
            return
        # With CuPy, only the values themselves cross the link, and the GPU repeats them.
        values = np.empty((), dst.dtype) if has_cupy() and np.isscalar(value) else _host_values(dst, value)
        values[...] = value
    except (OverflowError, TypeError, ValueError) as error:
        raise ExplorerError(f"Cannot assign to {dst.dtype} of shape {dst.shape}: {error}") from error
    if values.shape == dst.shape and (values.ndim or not has_cupy()):
        copy_buffer(dst, as_buffer(values))
    else:
        fill(dst, values)


def _host_values(dst: Buffer, value: Any) -> np.ndarray:
    """Room for a value's elements, and for their repeats too where the GPU cannot make them."""
    if has_cupy() and not dst.dtype.names and math.prod(shape := np.shape(value)) < math.prod(dst.shape):
        shape = shape[max(len(shape) - len(dst.shape), 0) :]
        if np.broadcast_shapes(shape, dst.shape) == dst.shape:
            return np.empty(shape, dst.dtype)
    return _host_like(dst).as_numpy()


def _is_on_gpu(value: Any) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED)
    return hasattr(value, "__cuda_array_interface__")


def _host_like(view: Buffer) -> Buffer:
    return packed_like(view, as_buffer(np.empty(max(view.size_bytes, 1), np.uint8)))
