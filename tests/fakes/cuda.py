"""A strict stand-in for cuda.bindings.driver. It moves real bytes, and rejects what CUDA rejects.

A test changes a call by replacing the method of its name, or makes it fail through `errors`.
"""

# ruff: noqa: N802 - the names are CUDA's

import ctypes
import itertools
import threading
import uuid
import zlib
from collections import Counter
from contextlib import contextmanager
from functools import cached_property
from types import SimpleNamespace
from unittest import mock

from tests.fakes.kernels import Kernels, Moved
from tests.fakes.memory import FakeMemory
from tests.fakes.status import RefusedError, driver, require
from tests.fakes.streams import LEGACY, FakeStreams

GBPS = {"host": 50.0, "peer": 300.0, "local": 1000.0, "staged": 20.0}
LOAD_NS = {"host": 1200.0, "peer": 800.0}


class FakeCuda(FakeMemory, FakeStreams):
    # Among ranks. Memory of another process has that process as its owner.
    process, node, fabric = "rank0", "node0", None

    def __init__(self, count=2, *, no_access=(), multicast=True, peer_limit=None, memory_bytes=1 << 30, sm_count=4):
        FakeMemory.__init__(self, memory_bytes)
        FakeStreams.__init__(self)
        self.count, self.no_access, self.peer_limit = count, set(no_access), peer_limit
        self.attributes = {
            "MULTIPROCESSOR_COUNT": sm_count,
            "COMPUTE_CAPABILITY_MAJOR": 9,
            "COMPUTE_CAPABILITY_MINOR": 0,
            "CLOCK_RATE": 1_980_000,
            "GPU_DIRECT_RDMA_SUPPORTED": 1,
            "DMA_BUF_SUPPORTED": 1,
            "MEMORY_CLOCK_RATE": 2_619_000,
            "GLOBAL_MEMORY_BUS_WIDTH": 5120,
            "L2_CACHE_SIZE": 50 << 20,
            "MULTICAST_SUPPORTED": int(multicast),
            "COMPUTE_MODE": 0,
        }
        self.peers, self.contexts, self.calls = set(), set(), []
        self.errors = {}  # a function's name to the code with which it fails
        self.tamper = None  # if set, it does each copy instead: tamper(moved, dst_bytes, src_bytes)
        self.sticky = None
        self.gates_opened_by = Counter()  # of two-stage gates: "host" or "leader"
        self.numbers = itertools.count(16)
        self._moved, self._functions = [], {}
        self._thread, self._lock = threading.local(), threading.RLock()

    @cached_property
    def cuda(self):
        """Our driver layer, over this fake."""
        from gpuexplorer.drivers.cuda import Cuda

        return Cuda(_Bindings(self))

    @property
    def moved(self):
        """Every repeat of every copy that has run, in the order queued."""
        return [moved for _, moved in sorted(self._moved, key=lambda each: each[0])]

    @property
    def stack(self):
        return vars(self._thread).setdefault("stack", [])

    @property
    def current(self):
        if self.sticky:
            raise self.sticky
        require(self.stack, "INVALID_CONTEXT")
        return self.stack[-1] - 1

    def call(self, name, *arguments):
        with self._lock:
            self.calls.append(name)
            arguments = [
                int(each) if isinstance(each, driver.CUdeviceptr | driver.CUstream) else each for each in arguments
            ]
            try:
                require(name not in self.errors, self.errors.get(name))
                return driver.CUresult.CUDA_SUCCESS, getattr(self, name)(*arguments)
            except RefusedError as error:
                return error.status, None

    def new(self, table, value):
        table[number := next(self.numbers)] = value
        return number

    def name(self, gpu):
        return "Fake GPU"

    def uuid(self, gpu):
        return f"GPU-{zlib.crc32(self.node.encode()):08x}-0000-0000-0000-{gpu:012x}"

    def bus_id(self, gpu):
        return f"0000:{0x10 + gpu:02x}:00.0"

    def move(self, gpu, dst, src, size_bytes, engine):
        find = self.find if engine == "ce" else self.reach
        (dst_owner, dst_bytes), (src_owner, src_bytes) = (find(gpu, end, size_bytes) for end in (dst, src))
        return self.deliver(Moved(src_owner, dst_owner, f"gpu{gpu}", engine, size_bytes), dst_bytes, src_bytes)

    def record_move(self, moved):
        self._moved.append((self.running, moved))

    def deliver(self, moved, dst_bytes, src_bytes):
        """Copy, and return how long it took."""
        self.record_move(moved)
        if self.tamper:
            self.tamper(moved, dst_bytes, src_bytes)
        else:
            dst_bytes[...] = src_bytes
        path = "host" if "host" in (moved.src, moved.dst) else "local" if moved.src == moved.dst else "peer"
        return moved.size_bytes / GBPS["staged" if moved.engine == "staged" else path] / 1e9

    def load_s(self, owner):
        return LOAD_NS["host" if owner == "host" else "peer"] / 1e9

    def cuInit(self, flags):
        require(self.count, "NO_DEVICE")

    def cuGetErrorString(self, status):
        return b""

    def cuDriverGetVersion(self):
        return 13000

    def cuDeviceGetCount(self):
        return self.count

    def cuDeviceGetName(self, length, gpu):
        return self.name(gpu).encode().ljust(length, b"\0")

    def cuDeviceGetUuid(self, gpu):
        return SimpleNamespace(bytes=uuid.UUID(self.uuid(gpu).removeprefix("GPU-")).bytes)

    def cuDeviceGetPCIBusId(self, length, gpu):
        return self.bus_id(gpu).upper().encode().ljust(length, b"\0")

    def cuDeviceTotalMem(self, gpu):
        return self.capacity_bytes

    def cuDeviceGetAttribute(self, attribute, gpu):
        return self.attributes[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDeviceCanAccessPeer(self, gpu, peer):
        return int(gpu != peer and (gpu, peer) not in self.no_access)

    def cuDeviceGetP2PAttribute(self, attribute, gpu, peer):
        return int(gpu < peer)

    def cuDevicePrimaryCtxRetain(self, gpu):
        require(0 <= gpu < self.count, "INVALID_DEVICE")
        self.contexts.add(gpu)
        return gpu + 1

    def cuCtxPushCurrent(self, context):
        self.stack.append(context)

    def cuCtxPopCurrent(self):
        return self.stack.pop()

    def cuCtxGetCurrent(self):
        return self.stack[-1] if self.stack else 0

    def cuCtxGetDevice(self):
        return self.current

    def cuCtxEnablePeerAccess(self, context, flags):
        pair = self.current, context - 1
        require(self.cuDeviceCanAccessPeer(*pair), "PEER_ACCESS_UNSUPPORTED")
        require(pair not in self.peers, "PEER_ACCESS_ALREADY_ENABLED")
        for gpu in pair:
            connected = {end for each in (*self.peers, pair) if gpu in each for end in each}
            require(self.peer_limit is None or len(connected) - 1 <= self.peer_limit, "TOO_MANY_PEERS")
        self.peers.add(pair)

    def cuCtxDisablePeerAccess(self, context):
        require((self.current, context - 1) in self.peers, "PEER_ACCESS_NOT_ENABLED")
        self.peers.remove((self.current, context - 1))

    def cuMemcpyHtoD(self, address, content, size_bytes):
        """As with pageable memory, it may return before the data has arrived."""
        target = self.own_bytes(self.current, address, size_bytes)
        self.enqueue(LEGACY, lambda: target.__setitem__(..., memoryview(content)))

    def cuMemcpyDtoH(self, content, address, size_bytes):
        self.cuStreamSynchronize(LEGACY)
        content[:] = self.own_bytes(self.current, address, size_bytes).tobytes()

    def cuMemsetD8Async(self, address, value, size_bytes, stream):
        gpu = self.current
        self.enqueue(stream, lambda: self.find(gpu, address, size_bytes)[1].fill(value))

    def cuMemcpyAsync(self, dst, src, size_bytes, stream):
        """Stricter than CUDA, which silently stages a copy to a peer that is not enabled."""
        gpu = self.current
        self.enqueue(stream, lambda: self.move(gpu, dst, src, size_bytes, "ce"))

    def cuMemcpy2DAsync(self, copy, stream):
        require(copy.WidthInBytes <= min(copy.dstPitch, copy.srcPitch), "INVALID_VALUE")
        for row in range(copy.Height):
            dst, src = int(copy.dstDevice) + row * copy.dstPitch, int(copy.srcDevice) + row * copy.srcPitch
            self.cuMemcpyAsync(dst, src, copy.WidthInBytes, stream)

    def cuMemcpyPeerAsync(self, dst, dst_context, src, src_context, size_bytes, stream):
        dst_gpu, src_gpu = dst_context - 1, src_context - 1
        assert not self.gate_is_closed(), "a staged copy may block behind a gate"
        engine = "ce" if self.peers & {(dst_gpu, src_gpu), (src_gpu, dst_gpu)} else "staged"
        moved = Moved(f"gpu{src_gpu}", f"gpu{dst_gpu}", f"gpu{self.current}", engine, size_bytes)
        ends = self.own_bytes(dst_gpu, dst, size_bytes), self.own_bytes(src_gpu, src, size_bytes)
        self.enqueue(stream, lambda: self.deliver(moved, *ends))

    def cuModuleLoadData(self, cubin):
        self.require_no_closed_gate()
        return self.current, cubin

    def cuModuleGetFunction(self, module, name):
        self.require_no_closed_gate()
        require(module[0] == self.current, "INVALID_HANDLE")
        require(name + b"\0" in module[1], "NOT_FOUND")
        return self.new(self._functions, (self.current, name.decode()))

    def cuLaunchKernel(self, function, blocks, _y, _z, threads, _ty, _tz, _shared, handle, parameters, _extra):
        (gpu, name), (arguments, types), stream = self._functions[function], parameters, self.stream(handle)
        require(gpu == self.current, "INVALID_HANDLE")
        require(blocks > 0 and 0 < threads <= 1024 and set(types) == {ctypes.c_ulonglong}, "INVALID_VALUE")
        kernels = Kernels(self, gpu, blocks, threads)
        if name.startswith("gate"):
            stream.gates.append(arguments[0])
            stream.clock_s = 0.0
        if name == "gate_two_stage":
            stream.conditions.append(lambda: kernels.gate_opener(*arguments))
        self.enqueue(handle, lambda: kernels.named(name)(*arguments))


class _Bindings:
    def __init__(self, fake):
        self._fake = fake

    def __getattr__(self, name):
        assert hasattr(driver, name), f"cuda-bindings has no {name}"
        return lambda *arguments: self._fake.call(name, *arguments)


@contextmanager
def fake_gpus(count=2, **options):
    """The fake as this process's driver, for the buffer libraries. CuPy cannot run on it, so it is hidden."""
    from gpuexplorer.drivers import cupy
    from gpuexplorer.runtime import devices

    fake = FakeCuda(count, **options)
    old_cupy = SimpleNamespace(Stream=None, get_current_stream=lambda _: SimpleNamespace(ptr=0))
    with (
        mock.patch.object(devices, "process_cuda", return_value=fake.cuda),
        mock.patch.object(cupy, "open_cupy", return_value=SimpleNamespace(cuda=old_cupy)),
    ):
        cupy.has_cupy.cache_clear()
        yield fake
        cupy.has_cupy.cache_clear()
        assert fake.stack == [], "the caller's GPU was not restored"
        assert set(fake.events) == {event for device in fake.cuda.devices for event in device._spare_events}
