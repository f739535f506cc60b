"""Copying between any two buffers. A copy is prepared once, as a function that can be called again and again."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gpuexplorer.buffers.interop import as_buffer
from gpuexplorer.buffers.ordering import run_in_order
from gpuexplorer.buffers.strided_copy import prepared_fill, prepared_strided_copy, slowest_axis_first
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.drivers.cupy import call_on_stream, has_cupy, open_cupy
from gpuexplorer.runtime.buffer import Buffer, new_buffer
from gpuexplorer.runtime.devices import as_gpu

Work = Callable[[], object]


def copy_buffer(dst: Buffer, src: Buffer, *, wait: bool = True) -> None:
    """Copy, in order with the work queued on both. Only a copy between GPU buffers may go without the wait."""
    if dst.shape != src.shape or dst.dtype != src.dtype:
        raise ExplorerError(f"Cannot copy {src.dtype} of shape {src.shape} into {dst.dtype} of shape {dst.shape}.")
    copy, issuer = prepared_copy(dst, src), _issuer(dst, src)
    if not issuer.memory.is_gpu:
        copy()
        return
    run_in_order(as_gpu(issuer.memory), issuer.stream, [src] if src.memory is dst.memory else [], copy)
    if wait:
        issuer.synchronize()


def prepared_copy(dst: Buffer, src: Buffer) -> Work:
    """A copy that is queued on the stream of the end that is on a GPU: `dst`, if both are.

    The caller keeps both ends alive, and orders two streams of one GPU.
    """
    if not dst.size_bytes:
        return in_turn([])
    if not dst.memory.is_gpu and not src.memory.is_gpu:
        return partial(dst.as_numpy().__setitem__, ..., src.as_numpy())
    if dst.memory is src.memory:
        return prepared_strided_copy(dst, src)
    if not (dst.is_dense and src.is_dense):
        axes = slowest_axis_first(_issuer(dst, src).strides_bytes)
        dst, src = _transposed(dst, axes), _transposed(src, axes)
    if dst.is_dense and src.is_dense:
        between_gpus = dst.memory.is_gpu and src.memory.is_gpu
        return partial(start_copy, dst, src) if between_gpus else prepared_copy_bytes(dst, src, wait=False)
    # Pack or unpack where the strided end is, so that one dense copy crosses the link.
    packed = temporary_like(dst if src.is_dense else src)
    waits = [src.synchronize] if src.memory.is_gpu and not packed.memory.is_gpu else []
    return in_turn([prepared_copy(packed, src), *waits, prepared_copy(dst, packed)], packed)


def fill(dst: Buffer, values: np.ndarray) -> None:
    """Broadcast values on the host over a GPU buffer. A single one travels as a kernel's argument. Needs CuPy."""
    if values.ndim:
        copy_bytes(on_gpu := temporary_like(dst.like(on_host := as_buffer(values))), on_host)
        strides = np.broadcast_to(values, dst.shape).strides
        copy_buffer(dst, on_gpu.view(on_gpu.address, dst.shape, dst.dtype, strides), wait=not dst.asynchronous)
    elif dst.size_bytes:
        run_in_order(as_gpu(dst.memory), dst.stream, [], in_turn(prepared_fill(dst, values.tobytes())))
        if not dst.asynchronous:
            dst.synchronize()


def copy_bytes(dst: Buffer, src: Buffer) -> None:
    """Copy between dense buffers of one size, whatever their shapes, and wait."""
    start_copy(dst, src).synchronize()


def prepared_copy_bytes(dst: Buffer, src: Buffer, *, wait: bool = True) -> Work:
    """`copy_bytes`, where at most one end is on a GPU. It keeps neither alive."""
    if not src.size_bytes:
        return in_turn([])
    issuer = _issuer(dst, src)
    return issuer.memory.prepared_copy(dst.address, src.address, src.size_bytes, issuer.stream, wait=wait)


def start_copy(dst: Buffer, src: Buffer) -> Buffer:
    """Queue `copy_bytes`, and return the buffer on whose stream it runs. The caller keeps both alive meanwhile."""
    issuer = _issuer(dst, src)
    if not (size_bytes := src.size_bytes):
        return issuer
    if not (dst.memory.is_gpu and src.memory.is_gpu):
        issuer.memory.copy(dst.address, src.address, size_bytes, issuer.stream)
        return issuer
    dst_gpu, src_gpu = as_gpu(dst.memory), as_gpu(src.memory)
    if dst_gpu.try_enable_peer(src_gpu.id):
        copy = partial(dst_gpu.copy, dst.address, src.address, size_bytes, dst.stream)
    else:
        copy = partial(dst_gpu.copy_peer, dst.address, dst_gpu, src.address, src_gpu, size_bytes, dst.stream)
    run_in_order(dst_gpu, dst.stream, [src], copy)
    return issuer


def in_turn(steps: Sequence[Work], held: object = None) -> Work:
    """One function that does the steps, and keeps `held` alive."""

    def run(_: object = held) -> None:
        for step in steps:
            step()

    return run


def packed_like(view: Buffer, dense: Buffer) -> Buffer:
    """Dense memory read with a view's shape and order of axes, so that a copy between them runs along rows."""
    strides, step = [0] * len(view.shape), view.dtype.itemsize
    for axis in reversed(slowest_axis_first(view.strides_bytes)):
        strides[axis], step = step, step * view.shape[axis]
    return dense.view(dense.address, view.shape, view.dtype, tuple(strides))


def temporary_like(like: Buffer) -> Buffer:
    """Dense memory that may be dropped while work on it is still queued on the stream of `like`."""
    if not (like.memory.is_gpu and has_cupy()):
        return new_buffer(like.memory, like.shape, like.dtype, like.stream)  # freeing it waits for the GPU
    pooled = call_on_stream(as_gpu(like.memory), like.stream, open_cupy().cuda.alloc, like.size_bytes)
    return Buffer(like.memory, pooled.ptr, like.shape, like.dtype, pooled, stream=like.stream)


def _issuer(dst: Buffer, src: Buffer) -> Buffer:
    return dst if dst.memory.is_gpu else src


def _transposed(buffer: Buffer, axes: list[int]) -> Buffer:
    shape, strides = (tuple(values[axis] for axis in axes) for values in (buffer.shape, buffer.strides_bytes))
    return buffer.view(buffer.address, shape, buffer.dtype, strides)
