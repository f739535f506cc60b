"""One GPU's memory, streams and IPC, for a library that lives in someone else's program.

Every call leaves the caller's current GPU as it was.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from cuda.bindings import driver

from gpuexplorer.drivers.box import Box
from gpuexplorer.drivers.copy_queue import CopyQueue
from gpuexplorer.drivers.cuda_arguments import ipc_handle_bytes, ipc_open_arguments, launch_arguments
from gpuexplorer.drivers.cuda_calls import call
from gpuexplorer.drivers.errors import CudaError
from gpuexplorer.drivers.nvrtc import cached_cubin

_ORDINAL = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL


class GpuMemory:
    is_gpu = True

    def __init__(self, ordinal: int) -> None:
        self.id: int | str = ordinal
        self._context = call("cuDevicePrimaryCtxRetain", ordinal)
        self._modules: dict[str, object] = {}
        self._peers: set[int | str] = {ordinal}

    def __str__(self) -> str:
        return f"gpu{self.id}"

    def __enter__(self) -> None:
        """Make this the current GPU, for libraries that act on that one."""
        call("cuCtxPushCurrent", self._context)

    def __exit__(self, *_: object) -> None:
        call("cuCtxPopCurrent")

    def uuid(self) -> str:
        return bytes(call("cuDeviceGetUuid", self.id).bytes).hex()

    def allocate(self, size_bytes: int) -> int:
        return int(self._call("cuMemAlloc", size_bytes))

    def free(self, address: int) -> None:
        self._call("cuMemFree", address)

    def allocate_pinned(self, size_bytes: int) -> int:
        return int(self._call("cuMemHostAlloc", size_bytes, driver.CU_MEMHOSTALLOC_PORTABLE))

    def free_pinned(self, address: int) -> None:
        self._call("cuMemFreeHost", address)

    def zero(self, address: int, size_bytes: int, stream: int) -> None:
        self._call("cuMemsetD8Async", address, 0, size_bytes, stream)

    def copy(self, dst: int, src: int, size_bytes: int, stream: int) -> None:
        self._call("cuMemcpyAsync", dst, src, size_bytes, stream)

    def copy_now(self, dst: int, src: int, size_bytes: int, stream: int) -> None:
        with self:
            call("cuMemcpyAsync", dst, src, size_bytes, stream)
            call("cuStreamSynchronize", stream)

    def prepared_copy(self, dst: int, src: int, size_bytes: int, stream: int) -> Callable[[], None]:
        """`copy_now` for many uses, with its arguments converted once."""
        queue, context = driver.CUstream(stream), int(self._context)
        copy = partial(call, "cuMemcpyAsync", driver.CUdeviceptr(dst), driver.CUdeviceptr(src), size_bytes, queue)

        def run() -> None:
            if int(call("cuCtxGetCurrent")) == context:
                copy()
                call("cuStreamSynchronize", queue)
            else:
                self.copy_now(dst, src, size_bytes, stream)

        return run

    def copy_queue(self, stream: int) -> CopyQueue:
        """For use at once, on this thread: where this GPU is current already, its calls skip making it so."""
        return CopyQueue(call if int(call("cuCtxGetCurrent")) == int(self._context) else self._call, stream)

    def copy_box(self, dst: int, src: int, box: Box, stream: int) -> None:
        request = driver.CUDA_MEMCPY3D()
        request.srcMemoryType = request.dstMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_UNIFIED
        request.dstDevice, request.dstPitch, request.dstHeight = dst, box.dst_pitch_bytes, box.dst_rows
        request.srcDevice, request.srcPitch, request.srcHeight = src, box.src_pitch_bytes, box.src_rows
        request.WidthInBytes, request.Height, request.Depth = box.width_bytes, box.height, box.depth
        self._call("cuMemcpy3DAsync", request, stream)

    def create_stream(self) -> int:
        """A stream that takes turns with the default one, which CuPy and PyTorch use unless told otherwise."""
        return int(self._call("cuStreamCreate", 0))

    def destroy_stream(self, stream: int) -> None:
        self._call("cuStreamDestroy", stream)

    def synchronize(self, stream: int) -> None:
        self._call("cuStreamSynchronize", stream)

    def synchronize_all(self) -> None:
        self._call("cuCtxSynchronize")

    def mark(self, stream: int) -> int:
        """A new event after the work queued so far. `follow` ends its life."""
        with self:
            event = call("cuEventCreate", driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            call("cuEventRecord", event, stream)
        return int(event)

    def follow(self, event: int, stream: int) -> None:
        with self:
            call("cuStreamWaitEvent", stream, event, 0)
            call("cuEventDestroy", event)

    def reach(self, peer: int | str) -> bool:
        """Turn on access to another GPU's memory, and say whether that is possible."""
        if peer not in self._peers and call("cuDeviceCanAccessPeer", self.id, peer):
            try:
                self._call("cuCtxEnablePeerAccess", gpu(peer)._context, 0)
            except CudaError as error:
                if error.code == "CUDA_ERROR_TOO_MANY_PEERS":
                    return False
                if error.code != "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED":
                    raise
            self._peers.add(peer)
        return peer in self._peers

    def allocate_shared(self, size_bytes: int) -> tuple[int, bytes]:
        """A whole allocation, never part of a pool, with the handle by which other processes open it."""
        address = self.allocate(size_bytes)
        try:
            return address, ipc_handle_bytes(self._call("cuIpcGetMemHandle", address))
        except CudaError:
            self.free(address)
            raise

    def open_shared(self, handle: bytes) -> int:
        return int(self._call("cuIpcOpenMemHandle", *ipc_open_arguments(handle)))

    def withdraw_handle(self, handle: bytes) -> None:
        """A CUDA handle dies with its memory."""

    def close_shared(self, address: int) -> None:
        self._call("cuIpcCloseMemHandle", address)

    def free_shared(self, address: int) -> None:
        self.free(address)

    def launch(self, source: str, name: str, blocks: int, threads: int, stream: int, *arguments: int) -> None:
        """Run a kernel whose parameters are all 64 bits wide, compiling it on first use."""
        if source not in self._modules:
            major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
            cubin = cached_cubin(source, f"sm_{major}{minor}", str(call("cuDriverGetVersion")))
            self._modules[source] = self._call("cuModuleLoadData", cubin)
        with self:
            kernel = call("cuModuleGetFunction", self._modules[source], name.encode())
            call("cuLaunchKernel", kernel, *launch_arguments(blocks, threads, stream, arguments))

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", attribute, self.id))

    def _call(self, name: str, *arguments: object) -> Any:
        with self:
            return call(name, *arguments)


@cache
def gpu(ordinal: int) -> GpuMemory:
    return GpuMemory(ordinal)


def gpu_count() -> int:
    return int(call("cuDeviceGetCount"))


def current_ordinal() -> int:
    return int(call("cuCtxGetDevice")) if int(call("cuCtxGetCurrent")) else 0


def ordinal_of(address: int) -> int:
    return int(call("cuPointerGetAttribute", _ORDINAL, address))
