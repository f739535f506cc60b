"""A field of a block as arrays: Ripple's iterators, applied to every cell at once."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpuexplorer.buffers.arrays import Exported, array_of, assign
from gpuexplorer.buffers.checks import per_axis, whole
from gpuexplorer.buffers.grid import Grid
from gpuexplorer.buffers.interop import as_buffer
from gpuexplorer.buffers.launching import launch
from gpuexplorer.buffers.stencils import Stencil, apply_stencil
from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.runtime.buffer import Buffer, OutOfRangeError

_SCHEMES = {"forward": (1, 0), "backward": (0, -1), "central": (1, -1)}


class Cells(Exported):
    """Views are indexed [x, y, z], then by component, and share the block's memory."""

    _name: str | None = None  # of the field

    def _grid(self) -> Grid:
        raise NotImplementedError

    @property
    def interior(self) -> Any:
        return array_of(self._buffer())

    @property
    def padded(self) -> Any:
        """Every cell, halo included."""
        return array_of(self._grid().padded(self._name))

    def expanded(self, layers: int) -> Any:
        """The interior with some layers of the halo around it."""
        grid = self._grid()
        return array_of(grid.window(self._name, layers=whole(layers, "layers", 0, grid.layout.padding)))

    def halo(self, dim: int, side: str) -> Any:
        """The `lower` or `upper` halo of a dimension, corners included."""
        grid = self._grid()
        return array_of(grid.layout.slab(grid.padded(self._name), dim, side, halo=True))

    def edge(self, dim: int, side: str) -> Any:
        """The interior layers that fill a neighbour's halo."""
        grid = self._grid()
        return array_of(grid.layout.slab(grid.padded(self._name), dim, side, halo=False))

    def shifted(self, dim: int, amount: int = 1) -> Any:
        """Each interior cell's neighbour along a dimension."""
        return array_of(self._grid().shifted(self._name, dim, amount))

    def neighbour(self, *offsets: int) -> Any:
        """Each interior cell's neighbour at an offset in every dimension."""
        grid = self._grid()
        if len(offsets) != len(grid.layout.sizes):
            raise ExplorerError(f"Give {len(grid.layout.sizes)} offsets, one for each dimension.")
        return array_of(grid.window(self._name, tuple(map(grid.layout.checked_offset, offsets))))

    def difference(self, dim: int, scheme: str = "central", amount: int = 1) -> Any:
        """The `forward`, `backward` or `central` difference, not divided by the distance."""
        if scheme not in _SCHEMES:
            raise unknown_name("scheme", scheme, _SCHEMES)
        ahead, behind = _SCHEMES[scheme]
        return self.shifted(dim, ahead * amount) - self.shifted(dim, behind * amount)

    def gradient(self, spacing: float = 1.0) -> tuple[Any, ...]:
        """An array for each dimension, by central differences."""
        return apply_stencil(Stencil.GRADIENT, self._grid(), self._name, spacing)

    def normal(self, spacing: float = 1.0) -> tuple[Any, ...]:
        """The unit vector along the gradient, or zero where there is no gradient."""
        return apply_stencil(Stencil.NORMAL, self._grid(), self._name, spacing)

    def curvature(self, spacing: float = 1.0) -> Any:
        """The divergence of the normal: 1/r on a circle of a distance field, and 2/r on a sphere."""
        return apply_stencil(Stencil.CURVATURE, self._grid(), self._name, spacing)[0]

    def launch(self, kernel: Any, *arguments: Any, expand: int = 0, part: str = "all") -> None:
        """Run a kernel on every interior cell, and on `expand` layers of the halo. It gets iterators for the blocks.

        The kernel is a `cupy.RawKernel` on a GPU, and a function that numba can compile on the host. This block or
        field is its first argument. `part` is `all`, the `inner` cells that are next to no halo, or the `rim`.
        """
        fields: list[tuple[Grid, str | None] | None] = [(self._grid(), self._name)]
        values = []
        for argument in arguments:
            if isinstance(argument, Cells):
                fields.append((argument._grid(), argument._name))
            else:
                fields.append(None)
                values.append(argument)
        launch(kernel, fields, values, expand, part)

    def __getitem__(self, index: Any) -> Any:
        """Index 0 is the first interior cell, and -1 the halo cell before it. An open slice spans the interior."""
        view = self._at(index)
        if view.shape:
            return array_of(view)
        value = np.empty((), view.dtype)
        assign(as_buffer(value), array_of(view))
        return value[()]

    def __setitem__(self, index: Any, value: Any) -> None:
        assign(self._at(index), value)

    def __iter__(self) -> Iterator[Any]:
        yield from self.interior

    def _buffer(self) -> Buffer:
        return self._grid().window(self._name)

    def _at(self, index: Any) -> Buffer:
        if index is ...:
            return self._buffer()
        grid = self._grid()
        view = grid.padded(self._name)
        parts = list(per_axis(index, len(view.shape)))
        for dim, size in enumerate(grid.layout.sizes):
            parts[dim] = _from_interior(parts[dim], dim, size, grid.layout.padding)
        return view[tuple(parts)]


class Field(Cells):
    """One named field of a block. It follows the block through a resize or a swap."""

    def __init__(self, find_grid: Callable[[], Grid], name: str) -> None:
        self._find_grid, self._name = find_grid, name

    def _grid(self) -> Grid:
        return self._find_grid()


def _from_interior(part: Any, dim: int, size: int, padding: int) -> Any:
    if isinstance(part, slice):
        start, stop = 0 if part.start is None else part.start, size if part.stop is None else part.stop
        if -padding <= start <= stop <= size + padding:
            return slice(start + padding, stop + padding, whole(1 if part.step is None else part.step, "A step", 1))
    elif -padding <= part < size + padding:
        return part + padding
    shown = f"{start}:{stop}" if isinstance(part, slice) else part
    raise OutOfRangeError(
        f"{shown} does not fit dimension {dim}, whose cells run from {-padding} to {size + padding - 1}."
    )
