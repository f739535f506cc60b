"""Running a user's kernel over a block's cells."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gpuexplorer.buffers.checks import whole
from gpuexplorer.buffers.cuda_launch import prepared_cuda_launch
from gpuexplorer.buffers.grid import Grid
from gpuexplorer.buffers.iterators import Box, Operand, require_number
from gpuexplorer.core.errors import ExplorerError, unknown_name

_PARTS = ("all", "inner", "rim")
Fields = Sequence[tuple[Grid, str | None] | None]  # None stands for the next of the values


def launch(kernel: Any, fields: Fields, values: Sequence[Any], expand: int, part: str) -> None:
    """The first field gives the cells and the stream."""
    assert fields[0]
    grid = fields[0][0]
    if part not in _PARTS:
        raise unknown_name("part", part, _PARTS)
    key = id(kernel), whole(expand, "expand"), part, *[field and (field[0].serial, field[1]) for field in fields]
    planned = grid.launches.get(key) or grid.launches.add(
        key, lambda: (kernel, _plan(kernel, grid, fields, expand, part))
    )
    planned[1](*values)


def _plan(kernel: Any, first: Grid, fields: Fields, expand: int, part: str) -> Callable[..., object]:
    parameters: list[Operand | None] = []
    for field in fields:
        parameters += [None] if field is None else _operands(first, *field, expand)
    boxes = _boxes(first.layout.sizes, max(field[0].layout.padding for field in fields if field), expand, part)
    if first.storage.memory.is_gpu:
        return prepared_cuda_launch(kernel, parameters, boxes)
    from gpuexplorer.buffers.numba_launch import prepared_numba_launch  # numba takes long to import

    return prepared_numba_launch(kernel, parameters, boxes)


def _operands(first: Grid, grid: Grid, name: str | None, expand: int) -> list[Operand]:
    """A block of structs stands for all its fields, in order."""
    layout, memory = grid.layout, grid.storage.memory
    if (layout.sizes, memory) != (first.layout.sizes, first.storage.memory):
        raise ExplorerError(
            f"A kernel's blocks need one shape and one place: {first.layout.sizes} on {first.storage.memory} is not "
            f"{layout.sizes} on {memory}."
        )
    whole(expand, f"With padding {layout.padding}, expand", 0, layout.padding)
    views = [grid.window(each) for each in (layout.fields if name is None else [name])]
    return [Operand(replace(view, owner=None, dtype=require_number(view.dtype)), len(layout.sizes)) for view in views]


def _boxes(sizes: tuple[int, ...], width: int, expand: int, part: str) -> list[Box]:
    """Disjoint boxes, none of them empty."""
    outer = tuple(range(-expand, size + expand) for size in sizes)
    inner = tuple(range(width, size - width) for size in sizes)
    if part == "inner":
        boxes = [inner]
    elif part == "all" or not all(inner):
        boxes = [outer]
    else:  # the faces of the slowest dimension are whole, so that most of the rim lies along rows
        boxes = [
            (*outer[:dim], side, *inner[dim + 1 :])
            for dim in range(len(outer))
            for side in (range(outer[dim].start, inner[dim].start), range(inner[dim].stop, outer[dim].stop))
        ]
    return [box for box in boxes if all(box)]
