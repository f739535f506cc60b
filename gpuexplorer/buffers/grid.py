"""One allocation of a block, and the views of it, which are made once."""

import itertools
import operator
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar

from gpuexplorer.buffers.layout import Layout
from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.runtime.buffer import Buffer

T = TypeVar("T")

_MOST_PLANS = 64
_serials = itertools.count()


class Plans(dict[Hashable, Any]):
    """Work that was prepared for certain grids, by a key that has their serials. A plan keeps no other grid alive."""

    def add(self, key: Hashable, make: Callable[[], T]) -> T:
        if len(self) >= _MOST_PLANS:  # most are then for grids that are gone
            self.clear()
        plan = self[key] = make()
        return plan


class Grid:
    """A block gets a new one with new memory or a new stream."""

    def __init__(self, layout: Layout, storage: Buffer) -> None:
        self.layout, self.storage, self.serial = layout, storage, next(_serials)
        self.launches = Plans()
        self._windows: dict[tuple[str | None, tuple[int, ...], int], Buffer] = {}
        self._shifts: dict[tuple[str | None, int, int], Buffer] = {}

    @property
    def borrowed(self) -> Buffer:
        """The storage, for a plan, without its owner."""
        return replace(self.storage, owner=None)

    def padded(self, name: str | None) -> Buffer:
        return self.window(name, layers=self.layout.padding)

    def shifted(self, name: str | None, dim: int, amount: int) -> Buffer:
        """An array expression takes several of these at each step, so a repeat is not checked again."""
        if not (type(dim) is type(amount) is int and (view := self._shifts.get((name, dim, amount)))):
            offsets = [0, 0, 0]
            offsets[self.layout.checked_dim(dim)] = self.layout.checked_offset(amount)
            view = self._shifts[name, dim, amount] = self.window(name, tuple(offsets))
        return view

    def window(self, name: str | None, offsets: tuple[int, ...] = (0, 0, 0), layers: int = 0) -> Buffer:
        """A field's interior, moved by offsets or grown by layers of the halo."""
        if (view := self._windows.get(key := (name, offsets, layers))) is None:
            # Not by slicing, which puts an empty view at the start: a kernel may reach the halo around one.
            field, sizes = self.layout.field(self.storage, self._checked(name)), self.layout.sizes
            starts = (self.layout.padding - layers + offset for offset in offsets[: len(sizes)])
            address = field.address + sum(map(operator.mul, starts, field.strides_bytes))
            shape = *(size + 2 * layers for size in sizes), *field.shape[len(sizes) :]
            view = self._windows[key] = field.view(address, shape, field.dtype, field.strides)
        return view

    def _checked(self, name: str | None) -> str | None:
        names = self.layout.dtype.names or ()
        if name is None and names:
            raise ExplorerError(f"The block has the fields {', '.join(names)}. Choose one, as in block[{names[0]!r}].")
        if name is not None and name not in names:
            raise unknown_name("field", name, names)
        return name
