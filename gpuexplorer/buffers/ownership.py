"""Who frees what. Local memory lives until its owner is closed and the last view of it is gone."""

import weakref
from collections.abc import Callable
from typing import NoReturn, Self

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.drivers.memory import Memory, has_gpu, open_gpu


class Handle:
    """An address or a stream, released when nothing refers to it any more."""

    def __init__(self, value: int, release: Callable[[int], None]) -> None:
        self.value = value
        weakref.finalize(self, release, value).atexit = False  # CUDA may be gone by then


class Lease:
    """Views hold this in place of memory that is freed collectively, at a moment of its owner's choosing."""

    def __init__(self, keeper: object = None) -> None:
        self.keeper, self.ended = keeper, False


class Owner:
    """Closed by `with`, and never copied by accident."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise ExplorerError(f"A {type(self).__name__} has one owner, so it cannot be pickled or copied this way.")


def allocate(memory: Memory, size_bytes: int) -> Handle:
    return Handle(memory.allocate(max(size_bytes, 1)), memory.free)


def allocate_pinned(beside: Memory, size_bytes: int) -> Handle:
    """Host memory for copies with a GPU, or ordinary memory where there is none."""
    if not has_gpu():
        return allocate(beside, size_bytes)
    gpu = open_gpu(beside.id if beside.is_gpu else None)
    return Handle(gpu.allocate_pinned(max(size_bytes, 1)), gpu.free_pinned)
