"""CUDA's driver API with plain integers for handles. As in CUDA, calls act on the GPU last given to `use`."""

import uuid

from cuda.bindings import driver

from gpuexplorer.drivers.cuda_arguments import ipc_handle_bytes, ipc_open_arguments, launch_arguments
from gpuexplorer.drivers.cuda_calls import call
from gpuexplorer.drivers.cuda_virtual import VirtualMemory
from gpuexplorer.drivers.errors import CudaError
from gpuexplorer.drivers.nvrtc import cached_cubin


class Cuda:
    def __init__(self) -> None:
        call("cuInit", 0)
        self.virtual = VirtualMemory()
        self._contexts: dict[int, object] = {}

    def version(self) -> str:
        number = call("cuDriverGetVersion")
        return f"{number // 1000}.{number % 1000 // 10}"

    def device_count(self) -> int:
        return int(call("cuDeviceGetCount"))

    def name(self, gpu: int) -> str:
        return _text(call("cuDeviceGetName", 256, gpu))

    def uuid(self, gpu: int) -> str:
        return f"GPU-{uuid.UUID(bytes=bytes(call('cuDeviceGetUuid', gpu).bytes))}"

    def bus_id(self, gpu: int) -> str:
        return _text(call("cuDeviceGetPCIBusId", 32, gpu)).lower()

    def memory_bytes(self, gpu: int) -> int:
        return int(call("cuDeviceTotalMem", gpu))

    def attribute(self, gpu: int, name: str) -> int:
        return int(call("cuDeviceGetAttribute", getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), gpu))

    def can_access_peer(self, gpu: int, peer: int) -> bool:
        return bool(call("cuDeviceCanAccessPeer", gpu, peer))

    def has_peer_atomics(self, gpu: int, peer: int) -> bool:
        atomics = driver.CUdevice_P2PAttribute.CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED
        return bool(call("cuDeviceGetP2PAttribute", atomics, gpu, peer))

    def use(self, gpu: int) -> None:
        call("cuCtxSetCurrent", self._context(gpu))

    def enable_peer(self, peer: int) -> None:
        call("cuCtxEnablePeerAccess", self._context(peer), 0)

    def disable_peer(self, peer: int) -> None:
        call("cuCtxDisablePeerAccess", self._context(peer))

    def free_bytes(self) -> int:
        return int(call("cuMemGetInfo"))

    def allocate(self, size_bytes: int) -> int:
        return int(call("cuMemAlloc", size_bytes))

    def free(self, address: int) -> None:
        call("cuMemFree", address)

    def export_memory(self, address: int) -> bytes:
        """An IPC handle of a whole allocation, for another process of this node."""
        return ipc_handle_bytes(call("cuIpcGetMemHandle", address))

    def open_memory(self, exported: bytes) -> int:
        return int(call("cuIpcOpenMemHandle", *ipc_open_arguments(exported)))

    def close_memory(self, address: int) -> None:
        call("cuIpcCloseMemHandle", address)

    def allocate_pinned(self, size_bytes: int) -> int:
        """Page-locked host memory that every GPU can address."""
        return int(call("cuMemHostAlloc", size_bytes, driver.CU_MEMHOSTALLOC_PORTABLE))

    def free_pinned(self, address: int) -> None:
        call("cuMemFreeHost", address)

    def upload(self, address: int, content: bytes) -> None:
        call("cuMemcpyHtoD", address, content, len(content))
        # The call may return with the data still staged, and our streams do not wait for the default one.
        call("cuStreamSynchronize", 0)

    def download(self, address: int, size_bytes: int) -> bytes:
        content = bytearray(size_bytes)
        call("cuMemcpyDtoH", content, address, size_bytes)
        return bytes(content)

    def copy(self, dst: int, src: int, size_bytes: int, stream: int) -> None:
        call("cuMemcpyAsync", dst, src, size_bytes, stream)

    def copy_between(self, dst: int, dst_gpu: int, src: int, src_gpu: int, size_bytes: int, stream: int) -> None:
        """A copy between GPUs that the driver stages in host memory unless peer access is on."""
        call("cuMemcpyPeerAsync", dst, self._context(dst_gpu), src, self._context(src_gpu), size_bytes, stream)

    def create_stream(self) -> int:
        return int(call("cuStreamCreate", driver.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def synchronize(self, stream: int) -> None:
        call("cuStreamSynchronize", stream)

    def is_idle(self, stream: int) -> bool:
        try:
            call("cuStreamQuery", stream)
        except CudaError as error:
            if error.code == "CUDA_ERROR_NOT_READY":
                return False
            raise
        return True

    def create_event(self) -> int:
        return int(call("cuEventCreate", 0))

    def record(self, event: int, stream: int) -> None:
        call("cuEventRecord", event, stream)

    def wait_for(self, event: int, stream: int) -> None:
        call("cuStreamWaitEvent", stream, event, 0)

    def elapsed_s(self, start_event: int, end_event: int) -> float:
        return float(call("cuEventElapsedTime", start_event, end_event)) / 1e3

    def load_kernels(self, source: str, architecture: str, names: list[str]) -> dict[str, int]:
        """Compile and load now: loading on first launch would synchronise, and deadlock behind a gate."""
        module = call("cuModuleLoadData", cached_cubin(source, architecture, self.version()))
        return {name: int(call("cuModuleGetFunction", module, name.encode())) for name in names}

    def launch(self, kernel: int, blocks: int, threads: int, stream: int, *arguments: int) -> None:
        call("cuLaunchKernel", kernel, *launch_arguments(blocks, threads, stream, arguments))

    def _context(self, gpu: int) -> object:
        if gpu not in self._contexts:
            self._contexts[gpu] = call("cuDevicePrimaryCtxRetain", gpu)
        return self._contexts[gpu]


def _text(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode()
