"""A strict stand-in for libcuda, beneath drivers.gpu_memory.

GPU addresses point nowhere, so the CPU or an MPI that touches one crashes, as it does on a real machine. Queued work
runs only when something waits for it, so a missing wait delivers stale bytes. GPU memory is shared through files, so
IPC works between real ranks.
"""

import ctypes
import importlib.util
import itertools
import os
import threading
from collections import defaultdict, deque
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
from cuda.bindings import driver

from gpuexplorer.drivers import memory
from gpuexplorer.drivers.host_memory import HostMemory
from tests.fakes.memory import require

GPU_BASE = 1 << 60
UNWRITTEN = 0xA5
LEGACY = 1


class FakeLibcuda:
    def __init__(self, count, peer_access=True, capacity_bytes=1 << 28):
        self.count, self.peer_access, self.capacity_bytes = count, peer_access, capacity_bytes
        self.allocations, self.pinned, self.peers, self.calls = {}, {}, set(), []
        self.streams, self.events = {}, {}
        self.queues, self.done = defaultdict(deque), defaultdict(int)
        self.thread, self.lock = threading.local(), threading.RLock()
        self.numbers, self.files = itertools.count(16), HostMemory()

    def __call__(self, name, *arguments):
        with self.lock:
            self.calls.append(name)
            arguments = [
                int(each) if isinstance(each, driver.CUdeviceptr | driver.CUstream) else each for each in arguments
            ]
            return getattr(self, name.removeprefix("cu"))(*arguments)

    @property
    def stack(self):
        return vars(self.thread).setdefault("stack", [])

    @property
    def current(self):
        require(self.stack, "INVALID_CONTEXT")
        return self.stack[-1] - 1

    def __getattr__(self, name):
        answers = {
            "DeviceGetCount": lambda: self.count,
            "DriverGetVersion": lambda: 13000,
            "DevicePrimaryCtxRetain": lambda gpu: gpu + 1,
            "DeviceGetUuid": lambda gpu: SimpleNamespace(bytes=bytes([gpu]) * 16),
            "DeviceGetAttribute": lambda attribute, gpu: 9 if attribute.name.endswith("MAJOR") else 0,
            "DeviceCanAccessPeer": lambda gpu, peer: self.peer_access and gpu != peer,
            "CtxPushCurrent": lambda context: self.stack.append(context),
            "CtxPopCurrent": lambda: self.stack.pop(),
            "CtxGetCurrent": lambda: self.stack[-1] if self.stack else 0,
            "CtxGetDevice": lambda: self.current,
            "CtxEnablePeerAccess": lambda context, flags: self.peers.add((self.current, context - 1)),
            "CtxSynchronize": self.finish_gpu,
            "PointerGetAttribute": lambda attribute, address: self.find(address, 0).gpu,
            "MemAlloc": self.allocate,
            "MemFree": lambda address: self.free(address, imported=False),
            "MemHostAlloc": self.pin,
            "MemFreeHost": self.unpin,
            "IpcGetMemHandle": self.export,
            "IpcOpenMemHandle": self.open,
            "IpcCloseMemHandle": lambda address: self.free(address, imported=True),
            "MemsetD8Async": self.memset,
            "MemcpyAsync": self.memcpy,
            "Memcpy3DAsync": self.memcpy_3d,
            "StreamCreate": lambda flags: self.new(self.streams, self.current),
            "StreamDestroy": lambda stream: self.finish(self.queue(stream)) or self.streams.pop(stream),
            "StreamSynchronize": self.synchronize,
            "StreamWaitEvent": lambda stream, event, flags: self.enqueue(stream, self.waiter(*self.events[event])),
            "EventCreate": lambda flags: self.new(self.events, None),
            "EventRecord": self.record,
            "EventSynchronize": lambda event: self.finish(*self.events[event]),
            "EventDestroy": lambda event: self.events.pop(event),
            "ModuleLoadData": lambda cubin: (self.current, cubin),
            "ModuleGetFunction": self.function,
            "LaunchKernel": self.launch,
        }
        return answers[name]

    def new(self, table, value):
        table[number := next(self.numbers)] = value
        return number

    def allocate(self, size_bytes):
        require(size_bytes > 0, "INVALID_VALUE")
        require(size_bytes <= self.capacity_bytes, "OUT_OF_MEMORY")
        return self.map(np.full(size_bytes, UNWRITTEN, np.uint8), imported=False)

    def map(self, content, imported):
        address = GPU_BASE + (next(self.numbers) << 32)
        self.allocations[address] = SimpleNamespace(gpu=self.current, content=content, imported=imported, path=None)
        return address

    def free(self, address, imported):
        self.finish_gpu()
        allocation = self.allocations.pop(address)
        require((allocation.gpu, allocation.imported) == (self.current, imported), "INVALID_VALUE")
        if allocation.path:
            self.files.withdraw_handle(allocation.path)

    def pin(self, size_bytes, flags):
        require(size_bytes > 0 and self.current >= 0, "INVALID_VALUE")
        content = np.full(size_bytes, UNWRITTEN, np.uint8)
        self.pinned[content.ctypes.data] = content
        return content.ctypes.data

    def unpin(self, address):
        self.finish_gpu()
        del self.pinned[address]

    def export(self, address):
        allocation, handle = self.allocations[address], driver.CUipcMemHandle()
        shared, allocation.path = self.files.allocate_shared(allocation.content.size)
        allocation.content = self.files.keeper(shared)
        ctypes.memmove(handle.getPtr(), (b"%d %s" % (os.getpid(), allocation.path)).ljust(64, b"\0"), 64)
        return handle

    def open(self, handle, flags):
        process, path = ctypes.string_at(handle.getPtr(), 64).rstrip(b"\0").split()
        require(int(process) != os.getpid(), "INVALID_CONTEXT")
        return self.map(self.files.keeper(self.files.open_shared(path)), imported=True)

    def find(self, address, size_bytes):
        allocation = self.allocations.get(address >> 32 << 32)
        require(allocation and address % (1 << 32) + size_bytes <= allocation.content.size, "ILLEGAL_ADDRESS")
        return allocation

    def bytes_at(self, gpu, address, size_bytes):
        if address < GPU_BASE:
            return np.frombuffer((ctypes.c_uint8 * size_bytes).from_address(address), np.uint8)
        allocation = self.find(address, size_bytes)
        require(allocation.gpu == gpu or (gpu, allocation.gpu) in self.peers, "ILLEGAL_ADDRESS")
        return allocation.content[address % (1 << 32) :][:size_bytes]

    def queue(self, stream):
        require(stream == LEGACY or self.streams.get(stream) == self.current, "INVALID_HANDLE")
        return self.current, stream

    def waiter(self, key, position):
        return lambda: self.finish(key, position)

    def end_of(self, key):
        return self.done[key] + len(self.queues[key])

    def taking_turns(self, key):
        """The default stream waits for all the others of its GPU, and they for it."""
        others = [each for each in list(self.queues) if each[0] == key[0] and each != key]
        return [self.waiter(each, self.end_of(each)) for each in others if LEGACY in (key[1], each[1])]

    def enqueue(self, stream, work):
        key = self.queue(stream)
        self.queues[key].append([*self.taking_turns(key), work])

    def finish(self, key, position=None):
        while self.done[key] < (self.end_of(key) if position is None else position):
            steps = self.queues[key].popleft()
            self.done[key] += 1
            for step in steps:
                step()

    def synchronize(self, stream):
        self.enqueue(stream, lambda: None)
        self.finish(self.queue(stream))

    def finish_gpu(self):
        self.synchronize(LEGACY)

    def record(self, event, stream):
        self.enqueue(stream, lambda: None)
        self.events[event] = self.queue(stream), self.end_of(self.queue(stream))

    def memset(self, address, value, size_bytes, stream):
        gpu = self.current
        self.enqueue(stream, lambda: self.bytes_at(gpu, address, size_bytes).fill(value))

    def memcpy(self, dst, src, size_bytes, stream):
        gpu = self.current
        self.enqueue(stream, lambda: np.copyto(*(self.bytes_at(gpu, end, size_bytes) for end in (dst, src))))

    def memcpy_3d(self, box, stream):
        require(box.WidthInBytes <= min(box.dstPitch, box.srcPitch), "INVALID_VALUE")
        require(box.Height <= min(box.dstHeight, box.srcHeight), "INVALID_VALUE")
        for plane, row in itertools.product(range(box.Depth), range(box.Height)):
            dst = int(box.dstDevice) + (plane * box.dstHeight + row) * box.dstPitch
            src = int(box.srcDevice) + (plane * box.srcHeight + row) * box.srcPitch
            self.memcpy(dst, src, box.WidthInBytes, stream)

    def function(self, module, name):
        require(module[0] == self.current, "INVALID_HANDLE")
        require(name + b"\0" in module[1], "NOT_FOUND")
        return name.decode()

    def launch(self, kernel, blocks, _y, _z, threads, _ty, _tz, _shared, stream, parameters, _extra):
        require(blocks > 0 and 0 < threads <= 1024, "INVALID_VALUE")
        gpu, (table, *arguments) = self.current, parameters[0]

        def entry(rank):
            return int(self.bytes_at(gpu, table + 8 * rank, 8).view(np.uint64)[0])

        def move(rank, offset, local, size_bytes):
            ends = [self.bytes_at(gpu, end, size_bytes) for end in (entry(rank) + offset, local)]
            np.copyto(*(ends if kernel == "peer_put" else ends[::-1]))

        def add(ranks, out, count):
            dtype = np.dtype(kernel.removeprefix("peer_sum_"))
            addresses = [out, *filter(None, map(entry, range(ranks)))]
            total, *terms = (self.bytes_at(gpu, address, count * dtype.itemsize).view(dtype) for address in addresses)
            total[:] = sum(terms)

        self.enqueue(stream, lambda: (add if kernel.startswith("peer_sum") else move)(*arguments))


@contextmanager
def fake_gpus(count=2, **options):
    """Each fake gets its own copy of the driver module, so memory that outlives a test is freed where it was made."""
    spec = importlib.util.find_spec("gpuexplorer.drivers.gpu_memory")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.call = FakeLibcuda(count, **options)
    with mock.patch.object(memory, "_opened", return_value=module):
        yield module.call
