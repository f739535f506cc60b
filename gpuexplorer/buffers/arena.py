"""One allocation that many blocks share."""

import weakref
from dataclasses import replace

from gpuexplorer.buffers.checks import whole
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.runtime.buffer import Buffer, new_buffer, new_pinned
from gpuexplorer.runtime.bump_allocator import ALIGNMENT_BYTES, BumpAllocator, round_up
from gpuexplorer.runtime.devices import open_memory
from gpuexplorer.runtime.ownership import Handle, Owner


class Arena(Owner):
    """A bump allocator on a GPU or in pinned host memory. Only `reset` takes memory back."""

    def __init__(self, capacity_bytes: int, *, device: int | str | None = None) -> None:
        capacity_bytes = whole(capacity_bytes, "capacity_bytes", 1)
        memory, padded_bytes = open_memory(device), capacity_bytes + ALIGNMENT_BYTES
        pool = new_buffer(memory, (padded_bytes,)) if memory.is_gpu else new_pinned(open_memory(None), padded_bytes)
        self._memory = memory
        self._allocator = BumpAllocator(replace(pool, address=round_up(pool.address), shape=(capacity_bytes,)))
        self._parts: weakref.WeakSet[Handle] = weakref.WeakSet()

    @property
    def capacity_bytes(self) -> int:
        return self._allocator.pool.size_bytes

    @property
    def used_bytes(self) -> int:
        return self._allocator.used_bytes

    @property
    def device(self) -> int | str:
        return self._memory.id

    def reset(self) -> None:
        if self._parts:
            raise ExplorerError(f"The arena still holds {len(self._parts)} blocks. Close them and drop their views.")
        self._memory.synchronize_device()  # a block that was dropped may have work queued
        self._allocator.used_bytes = 0

    def close(self) -> None:
        """The memory is freed when the last of its blocks is."""
        self._allocator.pool.owner = None

    def _allocate(self, size_bytes: int) -> Buffer:
        if self._allocator.pool.owner is None:
            raise ExplorerError("This Arena was closed.")
        part = self._allocator.allocate(size_bytes)
        part.owner = Handle(part.address, lambda _, pool=part.owner: None)  # type: ignore[misc]
        self._parts.add(part.owner)
        return part
