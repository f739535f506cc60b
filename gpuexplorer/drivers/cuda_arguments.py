"""Arguments that CUDA's driver takes in forms of its own."""

import ctypes

from cuda.bindings import driver


def ipc_handle_bytes(handle: driver.CUipcMemHandle) -> bytes:
    return ctypes.string_at(handle.getPtr(), driver.CU_IPC_HANDLE_SIZE)


def ipc_open_arguments(exported: bytes) -> tuple[object, ...]:
    handle = driver.CUipcMemHandle()
    ctypes.memmove(handle.getPtr(), exported, driver.CU_IPC_HANDLE_SIZE)
    return handle, driver.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS


def launch_arguments(blocks: int, threads: int, stream: int, arguments: tuple[int, ...]) -> tuple[object, ...]:
    """A one-dimensional launch. Every parameter of our kernels is 64 bits wide."""
    return blocks, 1, 1, threads, 1, 1, 0, stream, (arguments, (ctypes.c_ulonglong,) * len(arguments)), 0
