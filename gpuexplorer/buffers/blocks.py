"""Padded grids of 1 to 3 dimensions on the host or a GPU, after Ripple's."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuexplorer.buffers.arena import Arena
from gpuexplorer.buffers.arrays import DeviceArray
from gpuexplorer.buffers.cells import Cells, Field
from gpuexplorer.buffers.checks import per_axis, stream_handle, whole
from gpuexplorer.buffers.copying import start_copy
from gpuexplorer.buffers.grid import Grid
from gpuexplorer.buffers.halos import HaloExchanges
from gpuexplorer.buffers.layout import Layout
from gpuexplorer.buffers.messages import Request
from gpuexplorer.buffers.rules import HasProtocol
from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.drivers.streams import DEFAULT_STREAM
from gpuexplorer.runtime.buffer import Buffer, new_buffer, new_pinned
from gpuexplorer.runtime.devices import Memory, as_gpu, has_gpu, open_gpu
from gpuexplorer.runtime.host import HOST
from gpuexplorer.runtime.ownership import Handle, Owner


class BlockBase(Cells, Owner):
    """What HostBlock and DeviceBlock share. A new or resized block holds zeros, and one with no sizes is empty."""

    def __init__(self, layout: Layout, memory: Memory, arena: Arena | None, stream: tuple[int, object]) -> None:
        if arena is not None and arena.device != memory.id:
            raise ExplorerError(f"The block is on {memory}, and its arena on {arena._memory}.")
        self._memory, self._arena, self._stream = memory, arena, stream
        self._exchanges = HaloExchanges()
        self._copying: Buffer | None = None  # on the host: the GPU end of an unfinished copy
        self._layout, self._closed = layout, False
        self._allocation = self._new_grid(layout)

    @property
    def shape(self) -> tuple[int, ...]:
        """The interior's size in each dimension."""
        return self._layout.sizes

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.shape else 0

    @property
    def pitch(self) -> tuple[int, ...]:
        """The elements in each dimension, padding included."""
        return self._layout.pitches

    @property
    def padding(self) -> int:
        return self._layout.padding

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._layout.dtype

    @property
    def layout(self) -> str:
        return self._layout.kind

    @property
    def size_bytes(self) -> int:
        return self._layout.size_bytes

    @property
    def address(self) -> int:
        """The start of the memory, which is a corner of the halo."""
        return self._grid().storage.address

    def field(self, name: str) -> Field:
        if name not in (names := self.dtype.names or ()):
            raise unknown_name("field", name, names)
        return Field(self._grid, name)

    def resize(self, *sizes: int, padding: int | None = None) -> None:
        """Change the sizes, the padding or both, and discard the contents. Older views keep the old memory."""
        width = self.padding if padding is None else padding
        layout = Layout.checked(sizes or self.shape, width, self.dtype, self.layout)
        if self.shape and len(layout.sizes) != len(self.shape):
            raise ExplorerError(f"The block has {len(self.shape)} dimensions, so give {len(self.shape)} sizes.")
        self._reallocate(layout)

    def resize_dim(self, dim: int, size: int) -> None:
        """`resize` in one dimension."""
        sizes = list(self.shape)
        sizes[self._grid().layout.checked_dim(dim)] = size
        self.resize(*sizes)

    def swap(self, other: Self) -> None:
        """Exchange everything with another block, stream and GPU too. Nothing is copied; views keep their memory."""
        if type(other) is not type(self):
            raise ExplorerError(f"Cannot swap a {type(self).__name__} with a {type(other).__name__}.")
        self._require_open()
        other._require_open()
        self.__dict__, other.__dict__ = other.__dict__, self.__dict__

    def assign(self, other: "BlockBase", *, asynchronous: bool = False) -> None:
        """`copy_from`, after taking the other's sizes, padding, dtype and layout. The block stays where it is."""
        if isinstance(other, BlockBase) and other._layout != self._layout:
            other._require_open()
            self._reallocate(other._layout)
        self.copy_from(other, asynchronous=asynchronous)

    def copy_from(self, other: "BlockBase", *, asynchronous: bool = False) -> None:
        """Copy a block of the same form, halo included. An asynchronous copy is queued on the DeviceBlock's stream."""
        if not isinstance(other, BlockBase) or other._layout != self._layout:
            theirs = other._layout if isinstance(other, BlockBase) else f"a {type(other).__name__}"
            raise ExplorerError(f"Cannot copy {theirs} into {self._layout}.")
        self._require_open()
        other._require_open()
        if self.shape and other is not self:
            runner = start_copy(self._grid().storage, other._grid().storage)
            if not asynchronous:
                runner.synchronize()
            elif self._memory.is_gpu != other._memory.is_gpu:
                (other if self._memory.is_gpu else self)._copying = runner

    def as_host(self, *, asynchronous: bool = False, arena: Arena | None = None) -> "HostBlock":
        """A copy on the host: pageable, or if asynchronous, pinned."""
        block = HostBlock(*self.shape, **self._form(), pinned=asynchronous or arena is not None, arena=arena)
        block.copy_from(self, asynchronous=asynchronous)
        return block

    def as_device(self, device: int | None = None, *, asynchronous: bool = False, **options: Any) -> "DeviceBlock":
        """A copy on a GPU. The options are `stream` and `arena`."""
        block = DeviceBlock(*self.shape, **self._form(), device=device, **options)
        block.copy_from(self, asynchronous=asynchronous)
        return block

    def synchronize(self) -> None:
        """Wait for the block's stream, and for every asynchronous copy to or from it."""
        if self._copying:
            self._copying.synchronize()
            self._copying = None
        self._memory.synchronize(self._stream[0])

    def exchange_halos(
        self,
        dim: int,
        *,
        lower: "BlockBase | int | None" = None,
        upper: "BlockBase | int | None" = None,
        protocol: str | HasProtocol | None = None,
        comm: Any = None,
        tag: int = 0,
    ) -> None:
        """Swap halos with the neighbours along a dimension: blocks, or ranks that make the matching call.

        Exchanging one dimension after another also fills the corners. Messages use `tag` and `tag + 1`.
        """
        self._exchanges.start(self._grid(), dim, _neighbour(lower), _neighbour(upper), (protocol, comm, tag)).wait()

    def start_halo_exchange(
        self,
        dim: int,
        *,
        lower: "BlockBase | int | None" = None,
        upper: "BlockBase | int | None" = None,
        protocol: str | HasProtocol | None = None,
        comm: Any = None,
        tag: int = 0,
    ) -> Request:
        """Send the edges as they are now. The halos are filled once the request's `wait` returns."""
        return self._exchanges.start(self._grid(), dim, _neighbour(lower), _neighbour(upper), (protocol, comm, tag))

    def close(self) -> None:
        if not self._closed:
            self._exchanges.close()
            self.synchronize()
            self._allocation, self._stream, self._closed = None, (DEFAULT_STREAM, None), True

    def __getitem__(self, index: Any) -> Any:
        """A field by its name, or cells. One cell of a struct comes as a copy."""
        if isinstance(index, str):
            return self.field(index)
        if not (names := self.dtype.names):
            return super().__getitem__(index)
        parts = per_axis(index, len(self._grid().layout.sizes))
        if any(isinstance(part, slice) for part in parts):
            return super().__getitem__(index)  # which says to choose a field
        cell = np.zeros((), self.dtype)
        for name in names:
            value = self.field(name)[parts]
            cell[name] = value.get() if isinstance(value, DeviceArray) else value
        return cell[()]

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, str):
            self.field(index)[...] = value
        elif names := self.dtype.names:
            parts = per_axis(index, len(self._grid().layout.sizes))
            try:
                cells = np.asarray(value, self.dtype)
            except (OverflowError, TypeError, ValueError) as error:
                raise ExplorerError(f"Cannot assign to cells of {self.dtype}: {error}") from error
            for name in names:
                self.field(name)[parts] = cells[name]
        else:
            super().__setitem__(index, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._layout}, {'closed' if self._closed else f'on {self._memory}'})"

    def _form(self) -> dict[str, Any]:
        return {"padding": self.padding, "dtype": self.dtype, "layout": self.layout}

    def _allocate(self, size_bytes: int) -> Buffer:
        return new_buffer(self._memory, (size_bytes,))

    def _new_grid(self, layout: Layout) -> Grid | None:
        if not layout.sizes:
            return None
        size_bytes = whole(layout.size_bytes, "A block's size in bytes")
        storage = self._on_own_stream((self._arena or self)._allocate(size_bytes))
        self._memory.zero(storage.address, size_bytes, storage.stream)
        return Grid(layout, storage)

    def _on_own_stream(self, storage: Buffer) -> Buffer:
        stream, owner = self._stream
        return replace(storage, owner=(storage.owner, owner), stream=stream, asynchronous=self._memory.is_gpu)

    def _reallocate(self, layout: Layout) -> None:
        self._settle()
        self._allocation, self._layout = self._new_grid(layout), layout

    def _settle(self) -> None:
        """Finish all work on the memory and the stream, before either is replaced."""
        self._require_open()
        self._exchanges.require_idle()
        self.synchronize()
        self._exchanges.close()

    def _require_open(self) -> None:
        if self._closed:
            raise ExplorerError(f"This {type(self).__name__} was closed.")

    def _grid(self) -> Grid:
        if self._allocation is None:
            self._require_open()
            raise ExplorerError(f"This {type(self).__name__} has no size yet. Call resize or assign first.")
        if self._copying:
            self.synchronize()
        return self._allocation


def _neighbour(given: "BlockBase | int | None") -> Grid | int | None:
    if given is None or type(given) is int:
        return given
    return given._grid() if isinstance(given, BlockBase) else whole(given, "A neighbour, if not a block,", -(1 << 31))


class HostBlock(BlockBase):
    """A block on the host, pinned where there is a GPU. Asking it for a view waits for its asynchronous copies."""

    def __init__(
        self,
        *sizes: int,
        padding: int = 0,
        dtype: Any = "float64",
        layout: str = "contiguous",
        pinned: bool = True,
        arena: Arena | None = None,
    ) -> None:
        self._pinned = (pinned or arena is not None) and has_gpu()
        super().__init__(Layout.checked(sizes, padding, dtype, layout), HOST, arena, (DEFAULT_STREAM, None))

    @property
    def pinned(self) -> bool:
        return self._pinned

    def copy(self) -> Self:
        block = type(self)(*self.shape, **self._form(), pinned=self._pinned, arena=self._arena)
        block.copy_from(self)
        return block

    def _allocate(self, size_bytes: int) -> Buffer:
        return new_pinned(open_gpu(None) if self._pinned else HOST, size_bytes)


class DeviceBlock(BlockBase):
    """A block on a GPU, with a blocking stream of its own or one that you pass."""

    def __init__(
        self,
        *sizes: int,
        padding: int = 0,
        dtype: Any = "float64",
        layout: str = "contiguous",
        device: int | None = None,
        stream: Any = None,
        arena: Arena | None = None,
    ) -> None:
        form = Layout.checked(sizes, padding, dtype, layout)
        self._memory = open_gpu(arena.device if device is None and arena and arena.device != "host" else device)
        super().__init__(form, self._memory, arena, self._stream_from(stream))

    @property
    def device(self) -> int:
        return int(self._memory.id)

    @property
    def stream(self) -> int:
        """The stream's handle. Setting it to a stream, or None for a new one, first waits for the old."""
        return self._stream[0]

    @stream.setter
    def stream(self, stream: Any) -> None:
        self._settle()
        if stream is None or stream_handle(stream) != self.stream:
            self._stream = self._stream_from(stream)
            if self._allocation:
                self._allocation = Grid(self._layout, self._on_own_stream(self._allocation.storage))

    def move_to(self, device: int, **options: Any) -> None:
        """Move the contents to another GPU, with a new stream. The options are `stream` and `arena`."""
        self._settle()
        if options or open_gpu(device) is not self._memory:
            with self.as_device(device, **options) as moved:
                self.swap(moved)

    def copy(self) -> Self:
        """A copy on the same GPU and in the same arena, with a new stream."""
        block = type(self)(*self.shape, **self._form(), device=self.device, arena=self._arena)
        block.copy_from(self)
        return block

    def _stream_from(self, stream: Any) -> tuple[int, object]:
        if stream is not None:
            return stream_handle(stream), stream
        gpu = as_gpu(self._memory)
        own = Handle(gpu.create_stream(blocking=True), gpu.destroy_stream)
        return own.value, own
