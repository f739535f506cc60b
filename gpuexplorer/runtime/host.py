"""Host memory, with the methods of a Device. Its work is synchronous, so its streams and events do nothing."""

import ctypes
import mmap
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.units import format_bytes

_SHARED_FOLDER = "/dev/shm" if Path("/dev/shm").is_dir() else None


class Host:
    is_gpu = False
    id = "host"

    def __init__(self) -> None:
        self._arrays: dict[int, object] = {}

    def __str__(self) -> str:
        return "the host"

    def allocate(self, size_bytes: int) -> int:
        try:
            return self._keep(np.empty(size_bytes, np.uint8))
        except (MemoryError, ValueError) as error:
            message = f"Out of host memory for {format_bytes(size_bytes)}."
            raise ExplorerError(message, cause=Cause.OUT_OF_HOST_MEMORY) from error

    def free(self, address: int) -> None:
        del self._arrays[address]

    def upload(self, address: int, content: bytes) -> None:
        ctypes.memmove(address, content, len(content))

    def zero(self, address: int, size_bytes: int, stream: int) -> None:
        ctypes.memset(address, 0, size_bytes)

    def copy(self, dst: int, src: int, size_bytes: int, stream: int) -> None:
        ctypes.memmove(dst, src, size_bytes)

    def prepared_copy(self, dst: int, src: int, size_bytes: int, stream: int, *, wait: bool) -> Callable[[], object]:
        """Between memoryviews, which take a fifth of the time of a call through ctypes."""
        into, content = (memoryview((ctypes.c_char * size_bytes).from_address(at)).cast("B") for at in (dst, src))
        return partial(into.__setitem__, slice(None), content)

    def synchronize(self, stream: int) -> None: ...

    def synchronize_device(self) -> None: ...

    def create_event(self, *, timing: bool) -> int:
        return 0

    def record_event(self, event: int, stream: int) -> None: ...

    def synchronize_event(self, event: int) -> None: ...

    def destroy_event(self, event: int) -> None: ...

    def allocate_shared(self, size_bytes: int) -> tuple[int, Path]:
        """Memory in a file that other processes can open. The caller deletes the file."""
        descriptor, name = tempfile.mkstemp(prefix="gpuexplorer-", dir=_SHARED_FOLDER)
        path = Path(name)
        try:
            # Claiming the pages now turns a full /dev/shm into an error here, not a bus error at the first write.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(descriptor, 0, size_bytes)
            os.ftruncate(descriptor, size_bytes)
            return self.open_ipc(bytes(path)), path
        except OSError as error:
            path.unlink()
            message = f"Cannot share {format_bytes(size_bytes)} in {path.parent}: {error}"
            raise ExplorerError(message, cause=Cause.OUT_OF_HOST_MEMORY) from error
        finally:
            os.close(descriptor)

    def open_ipc(self, exported: bytes) -> int:
        with Path(os.fsdecode(exported)).open("r+b") as file:
            return self._keep(np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8))

    close_ipc = free

    def owner_of(self, address: int) -> object:
        """What keeps an allocation mapped, even after it is freed."""
        return self._arrays[address]

    def _keep(self, array: np.ndarray) -> int:
        self._arrays[array.ctypes.data] = array
        return array.ctypes.data


HOST = Host()
