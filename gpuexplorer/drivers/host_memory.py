"""The host, answering the calls that a GPU answers. Its work is done at once, so its streams are empty."""

import ctypes
import mmap
import os
import tempfile
from pathlib import Path

import numpy as np

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.units import format_bytes

_SHARED_FOLDER = "/dev/shm" if Path("/dev/shm").is_dir() else None


class HostCopyQueue:
    def start(self, dst: int, src: int, size_bytes: int) -> None:
        ctypes.memmove(dst, src, size_bytes)

    def finish_oldest(self) -> None: ...

    def close(self) -> None: ...


class HostMemory:
    is_gpu = False
    id: int | str = "host"

    def __init__(self) -> None:
        self._held: dict[int, object] = {}

    def __str__(self) -> str:
        return "the host"

    def allocate(self, size_bytes: int) -> int:
        try:
            return self._hold(np.empty(size_bytes, np.uint8))
        except (MemoryError, ValueError) as error:
            raise ExplorerError(f"The host has no room for {format_bytes(size_bytes)}.") from error

    def free(self, address: int) -> None:
        del self._held[address]

    def zero(self, address: int, size_bytes: int, stream: int) -> None:
        ctypes.memset(address, 0, size_bytes)

    def copy(self, dst: int, src: int, size_bytes: int, stream: int) -> None:
        ctypes.memmove(dst, src, size_bytes)

    copy_now = copy

    def synchronize(self, stream: int) -> None: ...

    def synchronize_all(self) -> None: ...

    def copy_queue(self, stream: int) -> HostCopyQueue:
        return HostCopyQueue()

    def allocate_shared(self, size_bytes: int) -> tuple[int, bytes]:
        descriptor, path = tempfile.mkstemp(prefix="gpuexplorer-", dir=_SHARED_FOLDER)
        try:
            # Claiming the pages now turns a full /dev/shm into an error here, not a bus error at the first write.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(descriptor, 0, size_bytes)
            os.ftruncate(descriptor, size_bytes)
            return self.open_shared(os.fsencode(path)), os.fsencode(path)
        except OSError as error:
            Path(path).unlink()
            raise ExplorerError(f"Cannot share {format_bytes(size_bytes)} in {Path(path).parent}: {error}") from error
        finally:
            os.close(descriptor)

    def open_shared(self, handle: bytes) -> int:
        with Path(os.fsdecode(handle)).open("r+b") as file:
            return self._hold(np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8))

    def withdraw_handle(self, handle: bytes) -> None:
        """Once the peers have opened it, the file is not needed, and a crash then leaves nothing behind."""
        Path(os.fsdecode(handle)).unlink(missing_ok=True)

    close_shared = free_shared = free

    def keeper(self, address: int) -> object:
        """What keeps the memory at an allocation's address mapped, even after it is freed."""
        return self._held[address]

    def _hold(self, array: np.ndarray) -> int:
        self._held[array.ctypes.data] = array
        return array.ctypes.data


HOST = HostMemory()
