"""The iterator of iterator.cuh as a numba type. It is a value that lives in registers, so loops over it vectorise."""

# mypy: allow-untyped-decorators, allow-subclassing-any

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from numba import njit, types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_setattr,
    make_attribute_wrapper,
    models,
    overload,
    overload_attribute,
    overload_method,
    register_model,
)

INLINED = {"forceinline": True, "error_model": "numpy"}
_OVERLOAD = {"jit_options": INLINED, "strict": False}  # strictly, numba would compare the annotations too
_MEMBERS = {
    "address": types.int64,
    "offset_bytes": types.int64,  # apart from the address, so that LLVM sees one array with a moving index
    "strides_bytes": types.UniTuple(types.int64, 4),
    "indices": types.UniTuple(types.int64, 3),
    "sizes": types.UniTuple(types.int64, 3),
}


class IteratorType(types.Type):
    def __init__(self, number: Any, dimensions: int) -> None:
        self.number, self.dimensions = number, dimensions
        super().__init__(f"Iterator({number}, {dimensions}d)")


@register_model(IteratorType)
class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: IteratorType) -> None:
        super().__init__(manager, kind, list(_MEMBERS.items()))


for _member in _MEMBERS:
    make_attribute_wrapper(IteratorType, _member, f"_{_member}")


@intrinsic
def _new(_: Any, like: Any, address: Any, offset_bytes: Any, strides_bytes: Any, indices: Any, sizes: Any) -> Any:
    """`like` is an iterator or its type."""
    kind = getattr(like, "instance_type", like)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return cgutils.make_anonymous_struct(builder, arguments[1:], context.get_value_type(kind))

    return kind(like, *_MEMBERS.values()), generate


def _pointer(context: Any, builder: Any, kind: IteratorType, iterator: Any) -> Any:
    start = builder.inttoptr(builder.extract_value(iterator, 0), cgutils.voidptr_t)
    byte = builder.gep(start, [builder.extract_value(iterator, 1)], inbounds=True)
    return builder.bitcast(byte, context.get_data_type(kind.number).as_pointer())


@intrinsic
def _load(_: Any, kind: IteratorType) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return context.unpack_value(builder, kind.number, _pointer(context, builder, kind, *arguments), align=1)

    return kind.number(kind), generate


@overload_attribute(IteratorType, "value", **_OVERLOAD)
def _value(cell: Any) -> Any:
    return lambda cell: _load(cell)


@lower_setattr(IteratorType, "value")
def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    (kind, given), (iterator, value) = signature.args, arguments
    value = context.cast(builder, value, given, kind.number)
    context.pack_value(builder, kind.number, value, _pointer(context, builder, kind, iterator), align=1)


@overload(operator.getitem, **_OVERLOAD)
def _get_component(cell: Any, number: Any) -> Any:
    return (lambda cell, number: cell.component(number).value) if isinstance(cell, IteratorType) else None


@overload(operator.setitem, **_OVERLOAD)
def _set_component(cell: Any, number: Any, value: Any) -> Any:
    def store(cell: Any, number: Any, value: Any) -> None:
        cell.component(number).value = value

    return store if isinstance(cell, IteratorType) else None


@overload_method(IteratorType, "dimensions", **_OVERLOAD)
def _dimensions(cell: Any) -> Any:
    count = cell.dimensions
    return lambda cell: count


@overload_method(IteratorType, "_real", **_OVERLOAD)
def _real(cell: Any) -> Any:
    """The value in a type whose differences do not wrap."""
    real = cell.number if isinstance(cell.number, types.Float | types.Complex) else types.float64
    return lambda cell: real(cell.value)


@njit(**INLINED)
def iterator_at(kind: Any, words: Any, x_stride_bytes: int) -> Any:
    """From `Operand.words`. The stride along x is a constant of the loop."""
    strides_bytes = x_stride_bytes, words[2], words[3], words[4]
    return _new(kind, words[0], 0, strides_bytes, (words[5], words[6], words[7]), (words[8], words[9], words[10]))


def _method(function: Callable[..., Any]) -> None:
    overload_method(IteratorType, function.__name__, **_OVERLOAD)(wraps(function)(lambda *_, **__: function))


@_method
def index(cell: Any, dim: int) -> Any:
    return cell._indices[dim]


@_method
def size(cell: Any, dim: int) -> Any:
    return cell._sizes[dim]


@_method
def offset(cell: Any, dim: int, amount: int = 1) -> Any:
    x, y, z = cell._indices
    indices = x + amount * (dim == 0), y + amount * (dim == 1), z + amount * (dim == 2)
    offset_bytes = cell._offset_bytes + amount * cell._strides_bytes[dim]
    return _new(cell, cell._address, offset_bytes, cell._strides_bytes, indices, cell._sizes)


@_method
def component(cell: Any, number: int) -> Any:
    offset_bytes = cell._offset_bytes + number * cell._strides_bytes[3]
    return _new(cell, cell._address, offset_bytes, cell._strides_bytes, cell._indices, cell._sizes)


@_method
def forward_difference(cell: Any, dim: int, amount: int = 1) -> Any:
    return cell.offset(dim, amount)._real() - cell._real()


@_method
def backward_difference(cell: Any, dim: int, amount: int = 1) -> Any:
    return cell._real() - cell.offset(dim, -amount)._real()


@_method
def central_difference(cell: Any, dim: int, amount: int = 1) -> Any:
    return cell.offset(dim, amount)._real() - cell.offset(dim, -amount)._real()


@_method
def second_difference(cell: Any, dim: int, amount: int = 1) -> Any:
    return cell.offset(dim, amount)._real() + cell.offset(dim, -amount)._real() - (cell._real() + cell._real())


@_method
def mixed_difference(cell: Any, first: int, second: int, amount: int = 1) -> Any:
    ahead = cell.offset(first, amount).central_difference(second, amount)
    return (ahead - cell.offset(first, -amount).central_difference(second, amount)) * 0.25


@_method
def gradient(cell: Any, dim: int, spacing: float = 1.0) -> Any:
    return cell.central_difference(dim) * (0.5 / spacing)


@_method
def _squared_gradient(cell: Any, spacing: float) -> Any:
    total = 0.0
    for dim in range(cell.dimensions()):
        total += cell.gradient(dim, spacing) ** 2
    return total


@_method
def normal(cell: Any, dim: int, spacing: float = 1.0) -> Any:
    square = cell._squared_gradient(spacing)
    return 0.0 if square == 0 else cell.gradient(dim, spacing) / np.sqrt(square)


@_method
def curvature(cell: Any, spacing: float = 1.0) -> Any:
    square, total = cell._squared_gradient(spacing), 0.0
    for first in range(cell.dimensions()):
        slope = cell.gradient(first, spacing)
        total += cell.second_difference(first) * (square - slope * slope)
        for second in range(first):
            total -= 2 * slope * cell.gradient(second, spacing) * cell.mixed_difference(first, second)
    return 0.0 if square == 0 else total / (spacing * spacing * square * np.sqrt(square))
