"""Running a Python function over iterators on the host, in a loop that numba compiles around it."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType
from typing import Any

import numpy as np
from numba import from_dtype, njit
from numba.core.errors import NumbaError

from gpuexplorer.buffers.iterators import Box, Parameters
from gpuexplorer.buffers.numba_iterator import INLINED, IteratorType, iterator_at
from gpuexplorer.core.errors import ExplorerError

_Form = tuple[np.dtype[Any], int, int]  # of an iterator: its numbers, its dimensions and its stride along x
# numba cannot map a function over arguments of several types, so the loop is written out for each kernel.
_LOOP = """
def loop(boxes, {values}):
    for box in boxes:
        {iterators}
        count_x, count_y, count_z = box[0, 11], box[0, 12], box[0, 13]
        for z in range(count_z):
            for y in range(count_y):
                for x in range(count_x):
                    kernel({arguments})
"""


def prepared_numba_launch(kernel: Any, parameters: Parameters, boxes: list[Box]) -> Callable[..., None]:
    """A function of the values, which runs the kernel."""
    if not isinstance(function := getattr(kernel, "py_func", kernel), FunctionType):
        raise ExplorerError(f"On the host, the kernel must be a Python function, not {kernel!r}.")
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError as error:
        given = ", ".join("iterator" if each else "value" for each in parameters)
        raise ExplorerError(f"{kernel.__name__} is launched with ({given}): {error}.") from error
    forms = (each and (each.interior.dtype, each.dimensions, each.interior.strides_bytes[0]) for each in parameters)
    loop = _compiled_loop(kernel, tuple(forms))
    words = np.array([[each.words(box) for each in parameters if each] for box in boxes], np.int64)

    def run(*values: Any) -> None:
        try:
            if boxes:
                loop(words, *values)
        except NumbaError as error:
            raise ExplorerError(f"numba cannot compile {kernel.__name__} for these arguments: {error}") from error

    return run


@lru_cache
def _compiled_loop(kernel: Any, forms: tuple[_Form | None, ...]) -> Any:
    """A function that was given to numba already keeps its options, such as `fastmath`."""
    options = {name: value for name, value in getattr(kernel, "targetoptions", {}).items() if name != "nopython"}
    scope = {"kernel": njit(getattr(kernel, "py_func", kernel), **INLINED | options), "iterator_at": iterator_at}
    iterators: list[str] = []
    values, arguments = [], []
    for at, form in enumerate(forms):
        if form is None:
            values.append(f"value{at}")
            arguments.append(f"value{at}")
            continue
        dtype, dimensions, x_stride_bytes = form
        scope[f"type{at}"] = IteratorType(from_dtype(dtype), dimensions)
        iterators.append(f"first{at} = iterator_at(type{at}, box[{len(iterators)}], {x_stride_bytes})")
        arguments.append(f"first{at}.offset(2, z).offset(1, y).offset(0, x)")
    exec(_LOOP.format(values=", ".join(values), iterators="; ".join(iterators), arguments=", ".join(arguments)), scope)
    return njit(scope["loop"], nogil=True)
