"""Where each field of each cell of a block lies. Dimension 0 is the fastest."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuexplorer.buffers.checks import plain_dtype, whole
from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.runtime.buffer import Buffer, dense_strides
from gpuexplorer.runtime.bump_allocator import round_up

LAYOUTS = ("contiguous", "strided")
SIDES = ("lower", "upper")


@dataclass(frozen=True)
class Layout:
    sizes: tuple[int, ...]  # none, in a block that is sized later
    padding: int
    dtype: np.dtype[Any]
    kind: str

    @classmethod
    def checked(cls, sizes: tuple[Any, ...], padding: int, dtype: Any, kind: str) -> "Layout":
        if len(sizes) == 1 and isinstance(sizes[0], tuple | list):
            sizes = tuple(sizes[0])
        if len(sizes) > 3:
            raise ExplorerError(f"A block has 1 to 3 dimensions, not {len(sizes)}.")
        if kind not in LAYOUTS:
            raise unknown_name("layout", kind, LAYOUTS)
        return cls(tuple(whole(size, "A size") for size in sizes), whole(padding, "padding"), plain_dtype(dtype), kind)

    def __str__(self) -> str:
        return f"{' x '.join(map(str, self.sizes)) or 'no size'} of {self.dtype}, padding {self.padding}, {self.kind}"

    @property
    def pitches(self) -> tuple[int, ...]:
        return tuple(size + 2 * self.padding for size in self.sizes)

    @property
    def fields(self) -> tuple[str | None, ...]:
        """An element that is a number or a plain vector has one field, with no name."""
        return self.dtype.names or (None,)

    @property
    def size_bytes(self) -> int:
        if not self.sizes:
            return 0
        if self.kind == "contiguous":
            return math.prod(self.pitches) * self.dtype.itemsize
        last = self.fields[-1]
        return self._region_start(last) + math.prod(self.pitches) * self._type_of(last).itemsize

    def field(self, storage: Buffer, name: str | None) -> Buffer:
        """One field of every cell, halo included, indexed [x, y, z, component]."""
        element = self._type_of(name)
        scalar_bytes = element.base.itemsize
        if self.kind == "contiguous":
            offset = self.dtype.fields[name][1] if name and self.dtype.fields else 0
            cells = dense_strides(self.pitches[::-1], self.dtype.itemsize)[::-1]
            components = dense_strides(element.shape, scalar_bytes)
        else:  # a region for the field, ordered [z][y][component][x]
            offset = self._region_start(name)
            cells = (scalar_bytes, *dense_strides(self.pitches[::-1], element.itemsize)[::-1][1:])
            components = dense_strides(element.shape, scalar_bytes * self.pitches[0])
        shape, strides = self.pitches + element.shape, cells + components
        return storage.view(storage.address + offset, shape, element.base, strides)

    def regions(self, storage: Buffer) -> list[Buffer]:
        """Views that together hold every field, as few as can be."""
        if self.kind == "strided":
            return [self.field(storage, name) for name in self.fields]
        kind = "u" if self.dtype.itemsize in (1, 2, 4, 8) else "V"  # NumPy copies numbers faster than raw bytes
        return [replace(self, dtype=np.dtype(f"{kind}{self.dtype.itemsize}")).field(storage, None)]

    def slab(self, view: Buffer, dim: int, side: str, *, halo: bool) -> Buffer:
        """The halo on one side, or the interior layers next to it, across the whole of the other dimensions."""
        if side not in SIDES:
            raise unknown_name("side", side, SIDES)
        size, width = self.sizes[self.checked_dim(dim)], self.padding
        if not halo and size < width:
            raise ExplorerError(f"Dimension {dim} has {size} cells, too few to fill a halo of {width}.")
        start = (0 if halo else width) if side == "lower" else (size + width if halo else size)
        return view[(*[slice(None)] * dim, slice(start, start + width))]

    def checked_dim(self, dim: int) -> int:
        return whole(dim, "dim", 0, len(self.sizes) - 1)

    def checked_offset(self, offset: int) -> int:
        return whole(offset, f"With padding {self.padding}, an offset", -self.padding, self.padding)

    def _type_of(self, name: str | None) -> np.dtype[Any]:
        return self.dtype[name] if name else self.dtype

    def _region_start(self, name: str | None) -> int:
        earlier = self.fields[: self.fields.index(name)]
        return sum(round_up(math.prod(self.pitches) * self._type_of(each).itemsize) for each in earlier)
