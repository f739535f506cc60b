"""One allocation that many blocks share, so that making a block costs no call to CUDA."""

import weakref

from gpuexplorer.buffers.checks import whole
from gpuexplorer.buffers.ownership import Handle, Owner, allocate, allocate_pinned
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.drivers.memory import open_memory

ALIGNMENT_BYTES = 256


class Arena(Owner):
    """Hands out memory in order, on a GPU or in pinned host memory. Only `reset` takes any back."""

    def __init__(self, capacity_bytes: int, *, device: int | str | None = None) -> None:
        self._capacity_bytes, self._used_bytes = whole(capacity_bytes, "capacity_bytes", 1), 0
        self._memory = open_memory(device)
        maker = allocate if self._memory.is_gpu else allocate_pinned
        self._whole: Handle | None = maker(self._memory, self._capacity_bytes + ALIGNMENT_BYTES)
        self._parts: weakref.WeakSet[Handle] = weakref.WeakSet()

    @property
    def capacity_bytes(self) -> int:
        return self._capacity_bytes

    @property
    def used_bytes(self) -> int:
        return self._used_bytes

    @property
    def device(self) -> int | str:
        return self._memory.id

    def reset(self) -> None:
        if self._parts:
            raise ExplorerError(f"The arena still holds {len(self._parts)} blocks. Close them and drop their views.")
        self._used_bytes = 0

    def close(self) -> None:
        """The memory is freed when the last of its blocks is."""
        self._whole = None

    def _take(self, size_bytes: int) -> Handle:
        if (memory := self._whole) is None:
            raise ExplorerError("This Arena was closed.")
        start = aligned(self._used_bytes)
        if start + size_bytes > self._capacity_bytes:
            left = max(self._capacity_bytes - start, 0)
            raise ExplorerError(
                f"The arena has {left} of {self._capacity_bytes} bytes left, and {size_bytes} are needed."
            )
        self._used_bytes = start + size_bytes
        part = Handle(aligned(memory.value) + start, lambda _, kept=memory: None)  # type: ignore[misc]
        self._parts.add(part)
        return part


def aligned(offset: int) -> int:
    return -(-offset // ALIGNMENT_BYTES) * ALIGNMENT_BYTES
