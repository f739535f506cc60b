"""Copying between any two views, in as few of CUDA's pitched copies as their strides allow."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, cast

from gpuexplorer.buffers.rules import choose_halo_route
from gpuexplorer.buffers.view import View, new_staging
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.drivers.box import Box
from gpuexplorer.drivers.memory import Memory

if TYPE_CHECKING:
    from gpuexplorer.drivers.gpu_memory import GpuMemory

_LARGEST_PITCH_BYTES = (1 << 31) - 1


class _Axis(NamedTuple):
    length: int
    dst_stride: int
    src_stride: int


def copy_view(dst: View, src: View) -> None:
    """Copy, after the work queued on both, and wait."""
    start_copy(dst, src).wait()


def start_copy(dst: View, src: View) -> View:
    """Queue a copy, and return the view on whose stream it runs. The caller keeps both alive until it is done."""
    if dst.shape != src.shape or dst.dtype != src.dtype:
        raise ExplorerError(f"Cannot copy {src.dtype} of shape {src.shape} into {dst.dtype} of shape {dst.shape}.")
    if not dst.size_bytes:
        return dst
    if not dst.memory.is_gpu and not src.memory.is_gpu:
        dst.as_numpy()[...] = src.as_numpy()
        return dst
    runner = dst if dst.memory.is_gpu else src
    gpu = as_gpu(runner.memory)
    both_on_gpus = dst.memory.is_gpu and src.memory.is_gpu
    if both_on_gpus and _needs_staging(dst, src):
        staging = new_staging(src.memory, src.size_bytes).like(src)
        copy_view(staging, src)
        copy_view(dst, staging)
        return dst
    two_streams = both_on_gpus and (dst.memory, dst.stream) != (src.memory, src.stream)
    if two_streams:
        gpu.follow(as_gpu(src.memory).mark(src.stream), dst.stream)
    for dst_address, src_address, box in boxes(dst, src):
        if box.height == box.depth == 1:
            gpu.copy(dst_address, src_address, box.width_bytes, runner.stream)
        else:
            gpu.copy_box(dst_address, src_address, box, runner.stream)
    if two_streams:  # the source must not be changed before it has been read
        as_gpu(src.memory).follow(gpu.mark(dst.stream), src.stream)
    return runner


def copy_bytes(dst: View, src: View) -> None:
    """Copy between dense views of one size, whatever their shapes, and wait."""
    if dst.memory.is_gpu and src.memory.is_gpu:
        copy_view(dst.like(src), src)
    elif size_bytes := src.size_bytes:
        runner = dst if dst.memory.is_gpu else src
        runner.memory.copy_now(dst.address, src.address, size_bytes, runner.stream)


def as_gpu(memory: Memory) -> "GpuMemory":
    assert memory.is_gpu
    return cast("GpuMemory", memory)


def boxes(dst: View, src: View) -> Iterator[tuple[int, int, Box]]:
    """The destination, source and shape of each pitched copy."""
    axes = _merged_axes(dst, src)
    width_bytes = dst.dtype.itemsize
    if axes and axes[0].dst_stride == axes[0].src_stride == width_bytes:
        width_bytes *= axes.pop(0).length
    rows = next((axis for axis in axes if all(width_bytes <= step <= _LARGEST_PITCH_BYTES for step in axis[1:])), None)
    box = Box(width_bytes, 1, 1, width_bytes, 1, width_bytes, 1)
    if rows:
        axes.remove(rows)
        box = Box(width_bytes, rows.length, 1, rows.dst_stride, rows.length, rows.src_stride, rows.length)
        if planes := next((axis for axis in axes if _stacks(axis, rows)), None):
            axes.remove(planes)
            dst_rows, src_rows = planes.dst_stride // rows.dst_stride, planes.src_stride // rows.src_stride
            box = box._replace(depth=planes.length, dst_rows=dst_rows, src_rows=src_rows)
    for position in itertools.product(*(range(axis.length) for axis in axes)):
        placed = list(zip(position, axes, strict=True))
        dst_offset = sum(at * axis.dst_stride for at, axis in placed)
        yield dst.address + dst_offset, src.address + sum(at * axis.src_stride for at, axis in placed), box


def _merged_axes(dst: View, src: View) -> list[_Axis]:
    """The axes from the fastest, joining those that continue one another on both sides."""
    axes = [_Axis(*axis) for axis in zip(dst.shape, dst.steps, src.steps, strict=True) if axis[0] > 1]
    merged: list[_Axis] = []
    for axis in sorted(axes, key=lambda axis: abs(axis.dst_stride)):
        if merged and axis[1:] == tuple(merged[-1].length * step for step in merged[-1][1:]):
            merged[-1] = merged[-1]._replace(length=merged[-1].length * axis.length)
        else:
            merged.append(axis)
    return merged


def _stacks(planes: _Axis, rows: _Axis) -> bool:
    pairs = zip(planes[1:], rows[1:], strict=True)
    return all(plane % row == 0 and plane // row >= rows.length for plane, row in pairs)


def _needs_staging(dst: View, src: View) -> bool:
    same_gpu = dst.memory is src.memory
    peer_access = as_gpu(dst.memory).reach(src.memory.id)
    route = choose_halo_route("device", "device", same_gpu=same_gpu, peer_access=peer_access)
    return route.protocol == "copy_to_host"
