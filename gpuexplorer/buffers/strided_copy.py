"""Copies and fills within one GPU, of any strides: by CuPy's kernels, or without CuPy by pitched copies.

Elements are moved as unsigned words, since CuPy has no kernels for structs or for misaligned numbers.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuexplorer.buffers.cuda_sources import cuda_source
from gpuexplorer.buffers.interop import as_cupy
from gpuexplorer.drivers.cupy import call_on_stream, has_cupy, open_cupy
from gpuexplorer.runtime.buffer import Buffer
from gpuexplorer.runtime.devices import as_gpu

if TYPE_CHECKING:
    from gpuexplorer.drivers.device import Device

_WIDEST_WORD_BYTES = 8
_LARGEST_PITCH_BYTES = (1 << 31) - 1
_THREADS = 512
_TILE, _TILE_ROWS, _TRANSPOSED_AXES = 32, 8, 4  # as in transpose.cu
_SHORTEST_TILED_AXIS = 16


class Axis(NamedTuple):
    size: int
    dst_stride_bytes: int
    src_stride_bytes: int


def slowest_axis_first(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def prepared_strided_copy(dst: Buffer, src: Buffer) -> Callable[[], object]:
    """A function that queues the copy on the stream of `dst`. It keeps neither end alive."""
    ends = dst.address, dst.strides_bytes, src.address, src.strides_bytes
    return _prepared_copy(as_gpu(dst.memory), dst.stream, dst.shape, dst.dtype.itemsize, *ends, has_cupy())


def prepared_fill(dst: Buffer, element: bytes) -> list[Callable[[], object]]:
    """A kernel for each word of the element."""
    return _prepared_fill(as_gpu(dst.memory), dst.stream, dst.address, dst.shape, dst.strides_bytes, element)


# A time-stepping code repeats its copies, addresses and all, because CuPy's pool hands out the same memory again.
@lru_cache(maxsize=256)
def _prepared_copy(
    gpu: "Device",
    stream: int,
    shape: tuple[int, ...],
    item_bytes: int,
    dst: int,
    dst_strides: tuple[int, ...],
    src: int,
    src_strides: tuple[int, ...],
    with_cupy: bool,
) -> Callable[[], object]:
    axes = _sorted_axes(shape, dst_strides, src_strides)
    width_bytes, rows = item_bytes, list(axes)
    while rows and rows[-1][1:] == (width_bytes, width_bytes):
        width_bytes *= rows.pop().size
    if not rows:
        return gpu.prepared_copy(dst, src, width_bytes, stream, wait=False)
    if not with_cupy:
        return partial(_copy_by_rows, gpu, stream, dst, src, width_bytes, rows)
    word = _widest_word(item_bytes, dst, src, *(stride for axis in axes for stride in axis[1:]))
    if item_bytes > word.itemsize:
        axes.append(Axis(item_bytes // word.itemsize, word.itemsize, word.itemsize))
    kernel = _transposing_copy(dst, src, axes, word)
    if kernel is None:
        sizes, *strides = zip(*axes, strict=True)
        into, words = (
            as_cupy(Buffer(gpu, at, sizes, word, None, each)) for at, each in zip((dst, src), strides, strict=True)
        )
        kernel = partial(_elementwise_copy(), words, into, block_size=_THREADS)
    return partial(call_on_stream, gpu, stream, kernel)


@lru_cache(maxsize=256)
def _prepared_fill(
    gpu: "Device", stream: int, address: int, shape: tuple[int, ...], strides: tuple[int, ...], element: bytes
) -> list[Callable[[], object]]:
    axes = _sorted_axes(shape, strides, strides)
    shape, strides = tuple(axis.size for axis in axes), tuple(axis.dst_stride_bytes for axis in axes)
    word = _widest_word(len(element), address, *strides)
    kernels: list[Callable[[], object]] = []
    for number, value in enumerate(np.frombuffer(element, word)):
        into = as_cupy(Buffer(gpu, address + number * word.itemsize, shape, word, None, strides))
        kernels.append(
            partial(call_on_stream, gpu, stream, partial(_elementwise_copy(), value, into, block_size=_THREADS))
        )
    return kernels


def _sorted_axes(shape: tuple[int, ...], dst_strides: tuple[int, ...], src_strides: tuple[int, ...]) -> list[Axis]:
    """The destination's fastest axis comes last, so that neighbouring threads write neighbouring words."""
    axes = (Axis(shape[at], dst_strides[at], src_strides[at]) for at in slowest_axis_first(dst_strides))
    return [axis for axis in axes if axis.size > 1]


def _widest_word(*sizes_bytes: int) -> np.dtype[Any]:
    return np.dtype(f"u{math.gcd(_WIDEST_WORD_BYTES, *sizes_bytes)}")


def _transposing_copy(dst: int, src: int, axes: list[Axis], word: np.dtype[Any]) -> Callable[[], object] | None:
    """A tiled kernel, if the ends run along different axes. An elementwise one would then use a part of each sector."""
    long = [axis for axis in axes if axis.size >= _SHORTEST_TILED_AXIS and axis.src_stride_bytes]
    if not long or len(axes) > _TRANSPOSED_AXES:
        return None
    written, read = long[-1], min(long, key=lambda axis: abs(axis.src_stride_bytes))
    if written is read:
        return None
    others = [axis for axis in reversed(axes) if axis is not written and axis is not read]
    ordered = [written, read, *others, *[Axis(1, 0, 0)] * (_TRANSPOSED_AXES - len(axes))]
    blocks = math.prod(-(-axis.size // _TILE) for axis in (written, read)) * math.prod(axis.size for axis in others)
    plan = np.array([dst, src, *(number for axis in ordered for number in axis)], np.int64)
    return partial(_transpose(word.itemsize), (blocks,), (_TILE, _TILE_ROWS), (plan.view(f"V{plan.nbytes}"),))


@cache
def _transpose(word_bytes: int) -> Any:
    return open_cupy().RawKernel(cuda_source("transpose.cu"), f"transpose_{word_bytes}")


@cache
def _elementwise_copy() -> Any:
    return open_cupy().ElementwiseKernel("T src", "T dst", "dst = src", "gpuexplorer_copy")


def _copy_by_rows(gpu: "Device", stream: int, dst: int, src: int, width_bytes: int, axes: list[Axis]) -> None:
    """One pitched copy along the longest axis, for each index of the others."""
    axes = [*axes, Axis(1, width_bytes, width_bytes)]
    rows = max(axis for axis in axes if all(width_bytes <= pitch <= _LARGEST_PITCH_BYTES for pitch in axis[1:]))
    axes.remove(rows)
    for index in np.ndindex(*(axis.size for axis in axes)):
        dst_offset, src_offset = (sum(at * axis[end] for at, axis in zip(index, axes, strict=True)) for end in (1, 2))
        gpu.copy_2d(dst + dst_offset, src + src_offset, rows[1:], width_bytes, rows.size, stream)
