"""NumPy's ufuncs on GPU buffers, by CuPy."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from numbers import Number
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuexplorer.buffers.checks import require_aligned
from gpuexplorer.buffers.interop import as_cupy
from gpuexplorer.buffers.ordering import run_in_order
from gpuexplorer.core.units import MIB
from gpuexplorer.drivers.cupy import cupy_stream, open_cupy
from gpuexplorer.runtime.buffer import Buffer

if TYPE_CHECKING:
    from gpuexplorer.drivers.device import Device

OPERATORS = np.add, np.subtract, np.multiply, np.true_divide
TILE = 16, 8  # along the first axis and the last: the 128 threads of one of CuPy's thread blocks
LEAST_TILED_BYTES = 64 * MIB  # below this, making the tiles' views takes longer than they save


def apply_ufunc(gpu: "Device", ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    """Queue it on CuPy's current stream, in order with the streams of the buffers among its inputs and outputs."""
    views = []

    def converted(operand: Any) -> Any:
        if not isinstance(operand, Buffer):
            return operand
        views.append(require_aligned(operand))
        return as_cupy(operand)

    def compute() -> Any:
        operands = [converted(each) for each in inputs]
        if "out" in options:
            options["out"] = tuple(map(converted, options["out"]))
        if ufunc in OPERATORS and method == "__call__" and not options and _are_plain(operands):
            kernel = getattr(open_cupy(), ufunc.__name__)  # without NumPy's dispatch, which is slow
            tiled = _gains_from_tiles(views[0], operands)
            queue = partial(_in_tiles, kernel, views[0].shape, operands) if tiled else partial(kernel, *operands)
        else:
            queue = partial(getattr(ufunc, method), *operands, **options)
        return run_in_order(gpu, cupy_stream(gpu.id), views, queue)

    return gpu.call_as_current(compute)


def _are_plain(operands: Sequence[Any]) -> bool:
    array_type = open_cupy().ndarray
    return all(type(each) is array_type or isinstance(each, Number) for each in operands)


def _gains_from_tiles(view: Buffer, operands: Sequence[Any]) -> bool:
    """CuPy's threads and results run along the last axis. A block's views run along the first."""
    if view.size_bytes < LEAST_TILED_BYTES:
        return False
    shape, strides = view.shape, view.strides_bytes
    alike = all(isinstance(each, Number) or each.shape == shape for each in operands)
    return alike and abs(strides[0]) < abs(strides[-1]) and shape[0] >= TILE[0] and shape[-1] >= TILE[1]


def _in_tiles(ufunc: Any, shape: tuple[int, ...], operands: Sequence[Any]) -> Any:
    """The same result, by views whose last two axes span a tile, so that reads and writes both use whole sectors."""
    cupy, (height, width) = open_cupy(), TILE
    rows, columns = shape[0] // height, shape[-1] // width

    def tiled(array: Any) -> Any:
        first, *middle, last = array.strides
        strides = first * height, *middle, last * width, first, last
        return cupy.ndarray((rows, *shape[1:-1], columns, height, width), array.dtype, array.data, strides)

    def apply(part: Callable[[Any], Any]) -> None:
        ufunc(*[part(each) if type(each) is cupy.ndarray else each for each in operands], part(result))

    kinds: list[Any] = [each.dtype if type(each) is cupy.ndarray else type(each) for each in operands]
    result = cupy.empty(shape, _result_dtype(ufunc, *kinds))
    apply(tiled)
    if shape[0] % height:
        apply(lambda array: array[rows * height :])
    if shape[-1] % width:
        apply(lambda array: array[: rows * height, ..., columns * width :])
    return result


@lru_cache(typed=True)  # a dtype equals the scalar types that it stands for
def _result_dtype(ufunc: Any, *kinds: Any) -> Any:
    """For arrays of these dtypes, and scalars of these types."""
    return ufunc(*(open_cupy().empty(0, kind) if isinstance(kind, np.dtype) else kind(1) for kind in kinds)).dtype
