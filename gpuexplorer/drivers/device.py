"""One GPU: its attributes, memory, streams, events, kernels and peers. Handles and addresses are plain integers."""

import ctypes
import uuid
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar

from cuda.bindings import driver

from gpuexplorer.drivers.errors import CudaError
from gpuexplorer.drivers.nvrtc import cached_cubin
from gpuexplorer.drivers.virtual_memory import VirtualMemory

T = TypeVar("T")


class _Driver(Protocol):
    devices: list["Device"]

    def call(self, name: str, *arguments: object) -> Any: ...

    def version(self) -> str: ...


class Device:
    """Its primary context is retained on first use. Every call leaves the thread's current context as it was."""

    is_gpu = True

    def __init__(self, cuda: _Driver, ordinal: int) -> None:
        self.id = ordinal
        self.virtual = VirtualMemory(ordinal, self._call)
        self._cuda = cuda
        self._modules: dict[str, object] = {}
        self._kernels: dict[tuple[str, str], int] = {}
        self._peers: set[Device] = set()
        self._blocking_streams: set[int] = set()  # of those made here
        self._spare_events: list[int] = []

    def __str__(self) -> str:
        return f"gpu{self.id}"

    def __enter__(self) -> None:
        """Make this the current GPU, for libraries that act on that one."""
        self._cuda.call("cuCtxPushCurrent", self._context)

    def __exit__(self, *_: object) -> None:
        self._cuda.call("cuCtxPopCurrent")

    def call_as_current(self, function: Callable[..., T], *arguments: object) -> T:
        """As `with`, but quicker where this GPU is current already."""
        if int(self._cuda.call("cuCtxGetCurrent")) == int(self._context):
            return function(*arguments)
        with self:
            return function(*arguments)

    def retain_context(self) -> None:
        """Make the context now, and not at its first use."""
        _ = self._context

    # These need no context.

    def name(self) -> str:
        return _text(self._cuda.call("cuDeviceGetName", 256, self.id))

    def uuid(self) -> str:
        return f"GPU-{uuid.UUID(bytes=bytes(self._cuda.call('cuDeviceGetUuid', self.id).bytes))}"

    def bus_id(self) -> str:
        return _text(self._cuda.call("cuDeviceGetPCIBusId", 32, self.id)).lower()

    def memory_bytes(self) -> int:
        return int(self._cuda.call("cuDeviceTotalMem", self.id))

    def attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self._cuda.call("cuDeviceGetAttribute", attribute, self.id))

    def compute_capability(self) -> str:
        return ".".join(str(self.attribute(f"COMPUTE_CAPABILITY_{part}")) for part in ("MAJOR", "MINOR"))

    def can_access_peer(self, peer: int) -> bool:
        return bool(self._cuda.call("cuDeviceCanAccessPeer", self.id, peer))

    def has_peer_atomics(self, peer: int) -> bool:
        atomics = driver.CUdevice_P2PAttribute.CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED
        return bool(self._cuda.call("cuDeviceGetP2PAttribute", atomics, self.id, peer))

    # Peer access

    def enable_peer(self, peer: "Device") -> None:
        if peer not in self._peers:
            try:
                self._call("cuCtxEnablePeerAccess", peer._context, 0)
            except CudaError as error:
                if error.driver_code != "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED":
                    raise
            self._peers.add(peer)

    def try_enable_peer(self, ordinal: int) -> bool:
        """Whether this GPU can now address the other's memory."""
        peer = self._cuda.devices[ordinal]
        if peer is not self and peer not in self._peers and self.can_access_peer(ordinal):
            try:
                self.enable_peer(peer)
            except CudaError as error:
                if error.driver_code != "CUDA_ERROR_TOO_MANY_PEERS":
                    raise
        return peer is self or peer in self._peers

    def disable_peers(self) -> None:
        while self._peers:
            self._call("cuCtxDisablePeerAccess", self._peers.pop()._context)

    # Memory

    def free_bytes(self) -> int:
        return int(self._call("cuMemGetInfo"))

    def allocate(self, size_bytes: int) -> int:
        return int(self._call("cuMemAlloc", size_bytes))

    def free(self, address: int) -> None:
        self._call("cuMemFree", address)

    def allocate_pinned(self, size_bytes: int) -> int:
        """Page-locked host memory that every GPU can address."""
        return int(self._call("cuMemHostAlloc", size_bytes, driver.CU_MEMHOSTALLOC_PORTABLE))

    def free_pinned(self, address: int) -> None:
        self._call("cuMemFreeHost", address)

    def is_pinned(self, address: int) -> bool:
        try:
            self._call("cuMemHostGetFlags", address)
        except CudaError as error:
            if error.driver_code == "CUDA_ERROR_INVALID_VALUE":
                return False
            raise
        return True

    def ipc_handle(self, address: int) -> bytes:
        """Of a whole allocation, for another process of this node."""
        handle = self._call("cuIpcGetMemHandle", address)
        return ctypes.string_at(handle.getPtr(), driver.CU_IPC_HANDLE_SIZE)

    def open_ipc(self, exported: bytes) -> int:
        handle = driver.CUipcMemHandle()
        ctypes.memmove(handle.getPtr(), exported, driver.CU_IPC_HANDLE_SIZE)
        return int(self._call("cuIpcOpenMemHandle", handle, driver.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS))

    def close_ipc(self, address: int) -> None:
        self._call("cuIpcCloseMemHandle", address)

    # Copies

    def upload(self, address: int, content: bytes) -> None:
        self._call("cuMemcpyHtoD", address, content, len(content))
        # The call may return with the data still staged, and a non-blocking stream would not wait for it.
        self.synchronize(0)

    def download(self, address: int, size_bytes: int) -> bytes:
        content = bytearray(size_bytes)
        self._call("cuMemcpyDtoH", content, address, size_bytes)
        return bytes(content)

    def zero(self, address: int, size_bytes: int, stream: int) -> None:
        self._call("cuMemsetD8Async", address, 0, size_bytes, stream)

    def copy(self, dst: int, src: int, size_bytes: int, stream: int) -> None:
        self._call("cuMemcpyAsync", dst, src, size_bytes, stream)

    def copy_peer(self, dst: int, dst_gpu: "Device", src: int, src_gpu: "Device", size_bytes: int, stream: int) -> None:
        """The driver stages this in host memory unless peer access is enabled."""
        self._call("cuMemcpyPeerAsync", dst, dst_gpu._context, src, src_gpu._context, size_bytes, stream)

    def copy_2d(
        self, dst: int, src: int, pitches_bytes: tuple[int, int], width_bytes: int, rows: int, stream: int
    ) -> None:
        request = driver.CUDA_MEMCPY2D()
        request.srcMemoryType = request.dstMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_UNIFIED
        request.dstDevice, request.srcDevice, (request.dstPitch, request.srcPitch) = dst, src, pitches_bytes
        request.WidthInBytes, request.Height = width_bytes, rows
        self._call("cuMemcpy2DAsync", request, stream)

    def prepared_copy(self, dst: int, src: int, size_bytes: int, stream: int, *, wait: bool) -> Callable[[], object]:
        """A function that queues a copy, with its arguments converted once."""
        call, handle = self._cuda.call, driver.CUstream(stream)
        copy = partial(call, "cuMemcpyAsync", driver.CUdeviceptr(dst), driver.CUdeviceptr(src), size_bytes, handle)

        def copy_and_wait() -> None:
            copy()
            call("cuStreamSynchronize", handle)

        return partial(self.call_as_current, copy_and_wait if wait else copy)

    # Streams and events

    def create_stream(self, *, blocking: bool) -> int:
        """A blocking stream synchronises with the legacy default stream."""
        stream = int(self._call("cuStreamCreate", 0 if blocking else driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        if blocking:
            self._blocking_streams.add(stream)
        return stream

    def destroy_stream(self, stream: int) -> None:
        self._blocking_streams.discard(stream)
        self._call("cuStreamDestroy", stream)

    def is_blocking(self, stream: int) -> bool:
        if stream in self._blocking_streams:
            return True
        return not self._call("cuStreamGetFlags", stream) & driver.CUstream_flags.CU_STREAM_NON_BLOCKING

    def synchronize(self, stream: int) -> None:
        self._call("cuStreamSynchronize", stream)

    def synchronize_device(self) -> None:
        self._call("cuCtxSynchronize")

    def is_idle(self, stream: int) -> bool:
        try:
            self._call("cuStreamQuery", stream)
        except CudaError as error:
            if error.driver_code == "CUDA_ERROR_NOT_READY":
                return False
            raise
        return True

    def create_event(self, *, timing: bool) -> int:
        return int(self._call("cuEventCreate", 0 if timing else driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def destroy_event(self, event: int) -> None:
        self._call("cuEventDestroy", event)

    def record_event(self, event: int, stream: int) -> None:
        self._call("cuEventRecord", event, stream)

    def wait_event(self, event: int, stream: int) -> None:
        self._call("cuStreamWaitEvent", stream, event, 0)

    def synchronize_event(self, event: int) -> None:
        self._call("cuEventSynchronize", event)

    def elapsed_s(self, start_event: int, end_event: int) -> float:
        return float(self._call("cuEventElapsedTime", start_event, end_event)) / 1e3

    def wait_stream(self, stream: int, other_gpu: "Device", other_stream: int) -> None:
        """Make a stream wait for the work now queued on another."""
        # A wait is for the record that was latest when it was queued, so the event is free again at once.
        try:
            event = other_gpu._spare_events.pop()
        except IndexError:
            event = other_gpu.create_event(timing=False)
        other_gpu.record_event(event, other_stream)
        self.wait_event(event, stream)
        other_gpu._spare_events.append(event)

    # Kernels

    def load_kernel(self, source: str, name: str) -> int:
        """The source is compiled on first use. Loading may synchronise the GPU."""
        if source not in self._modules:
            architecture = f"sm_{self.compute_capability().replace('.', '')}"
            cubin = cached_cubin(source, architecture, self._cuda.version())
            self._modules[source] = self._call("cuModuleLoadData", cubin)
        if (source, name) not in self._kernels:
            self._kernels[source, name] = int(self._call("cuModuleGetFunction", self._modules[source], name.encode()))
        return self._kernels[source, name]

    def launch(self, kernel: int, blocks: int, threads: int, stream: int, *arguments: int) -> None:
        """A one-dimensional launch of a kernel whose parameters are all 64 bits wide."""
        parameters = arguments, (ctypes.c_ulonglong,) * len(arguments)
        self._call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, stream, parameters, 0)

    @cached_property
    def _context(self) -> Any:
        return self._cuda.call("cuDevicePrimaryCtxRetain", self.id)

    def _call(self, name: str, *arguments: object) -> Any:
        return self.call_as_current(self._cuda.call, name, *arguments)


def _text(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode()
