"""A field's gradient, normal and curvature, each in one pass by a kernel over its iterators."""

from enum import StrEnum
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from gpuexplorer.buffers.arrays import array_of
from gpuexplorer.buffers.cuda_launch import prepared_cuda_launch
from gpuexplorer.buffers.cuda_sources import cuda_source
from gpuexplorer.buffers.grid import Grid
from gpuexplorer.buffers.interop import as_buffer
from gpuexplorer.buffers.iterators import CUDA_TYPES, Operand
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.drivers.cupy import open_cupy
from gpuexplorer.runtime.buffer import Buffer
from gpuexplorer.runtime.devices import as_gpu

# CuPy's arrays run along their last axis and a block along its first, so a warp spans some of each.
_THREADS_BY_DIMENSIONS = {1: (256,), 2: (8, 32), 3: (8, 1, 32)}


class Stencil(StrEnum):
    GRADIENT = "gradient"
    NORMAL = "normal"
    CURVATURE = "curvature"


def stencil_source(dtype: np.dtype[Any]) -> str:
    complex_header = "#include <cupy/complex.cuh>\n" if dtype.kind == "c" else ""
    return f"{complex_header}using Number = {CUDA_TYPES[dtype]};\n{cuda_source('stencils.cu')}"


def apply_stencil(stencil: Stencil, grid: Grid, name: str | None, spacing: float) -> tuple[Any, ...]:
    """An array for each dimension, or one for the curvature. Integers give float64."""
    grid.layout.checked_offset(1)
    if not isinstance(spacing, Real) or not spacing:
        raise ExplorerError(f"spacing must be a number other than 0, not {spacing!r}.")
    if (padded := grid.window(name, layers=1)).dtype.kind not in "biufc":
        raise ExplorerError(f"A {stencil} needs numbers, not {padded.dtype}.")
    arguments = stencil, padded, len(grid.layout.sizes), float(spacing)
    if not padded.memory.is_gpu:
        return _apply(*arguments)
    return as_gpu(padded.memory).call_as_current(_apply, *arguments)


def _apply(stencil: Stencil, padded: Buffer, dimensions: int, spacing: float) -> tuple[Any, ...]:
    given, on_gpu = padded.dtype, padded.memory.is_gpu
    if given not in CUDA_TYPES:  # such as float16, for which there is no kernel
        wide = as_buffer(np.positive(array_of(padded), dtype="c16" if given.kind == "c" else "f8"))
        arrays = _apply(stencil, wide, dimensions, spacing)
        return tuple(each.astype(given) for each in arrays) if given.kind in "fc" else arrays
    cells = padded[(slice(1, -1),) * dimensions]
    count, dtype = 1 if stencil is Stencil.CURVATURE else dimensions, given if given.kind in "fc" else np.dtype("f8")
    # Each library gets the order that its own arithmetic on the block's views gives.
    if on_gpu:
        out = open_cupy().empty((count, *cells.shape), dtype)
    else:
        out = np.moveaxis(np.empty((*cells.shape, count), dtype, order="F"), -1, 0)
    results, box = as_buffer(out.transpose(*range(1, out.ndim), 0)), tuple(map(range, cells.shape[:dimensions]))
    for component in np.ndindex(cells.shape[dimensions:]) if cells.size_bytes else ():
        index = (*[slice(None)] * dimensions, *component)
        parameters = Operand(results[index], dimensions), Operand(cells[index], dimensions), None
        if on_gpu:
            prepared_cuda_launch(_cuda_kernel(stencil, given), parameters, [box], _THREADS_BY_DIMENSIONS[dimensions])(
                spacing
            )
        else:
            from gpuexplorer.buffers import numba_launch  # numba takes long to import

            numba_launch.prepared_numba_launch(_HOST_KERNELS[stencil], parameters, [box])(spacing)
    return tuple(out)


@cache
def _cuda_kernel(stencil: Stencil, dtype: np.dtype[Any]) -> Any:
    return open_cupy().RawKernel(stencil_source(dtype), stencil.value)


def _gradient(out: Any, cell: Any, spacing: float) -> None:
    for dim in range(cell.dimensions()):
        out[dim] = cell.gradient(dim, spacing)


def _normal(out: Any, cell: Any, spacing: float) -> None:
    for dim in range(cell.dimensions()):
        out[dim] = cell.normal(dim, spacing)


def _curvature(out: Any, cell: Any, spacing: float) -> None:
    out.value = cell.curvature(spacing)


_HOST_KERNELS = {Stencil.GRADIENT: _gradient, Stencil.NORMAL: _normal, Stencil.CURVATURE: _curvature}
