"""A strict stand-in for drivers.cuda.Cuda. It moves real bytes, and rejects what CUDA rejects.

Work is queued and runs only at a synchronise, on a simulated clock, so that tests can also check the figures.
"""

import ctypes
import itertools
import zlib
from collections import Counter

from gpuexplorer.drivers.errors import CudaError
from tests.fakes.kernels import Kernels, Moved
from tests.fakes.memory import EXPORTS, AddressSpace, Allocation, FakeVirtualMemory, exported, require

GBPS = {"host": 50.0, "peer": 300.0, "local": 1000.0, "staged": 20.0}
LOAD_NS = {"host": 1200.0, "peer": 800.0}
QUEUE_DEPTH = 1021


class FakeCuda:
    # Among ranks. Memory of another process has that process as its owner.
    process, node, fabric = "rank0", "node0", None

    def __init__(self, count, *, no_access=(), multicast=True, peer_limit=None, memory_bytes=1 << 30, sm_count=4):
        self.count, self.no_access, self.peer_limit = count, set(no_access), peer_limit
        self.attributes = {
            "MULTIPROCESSOR_COUNT": sm_count,
            "COMPUTE_CAPABILITY_MAJOR": 9,
            "COMPUTE_CAPABILITY_MINOR": 0,
            "CLOCK_RATE": 1_980_000,
            "MEMORY_CLOCK_RATE": 2_619_000,
            "GLOBAL_MEMORY_BUS_WIDTH": 5120,
            "L2_CACHE_SIZE": 50 << 20,
            "MULTICAST_SUPPORTED": int(multicast),
            "COMPUTE_MODE": 0,
        }
        self.space = AddressSpace(memory_bytes)
        self.virtual = FakeVirtualMemory(self)
        self.peers = set()
        self.moved = []  # every repeat of every copy, in the order queued
        self.tamper = None  # if set, it does each copy instead: tamper(moved, dst_bytes, src_bytes)
        self.sticky = None
        self.contexts = set()
        self.gates_opened_by = Counter()  # of two-stage gates: "host" or "leader"
        self._borrowed, self._two_stage_gates = {}, []
        self._current = None
        self._handles = itertools.count(1)
        self._owners, self._kernel_names = {}, {}
        self._queue, self._gates = [], []
        self._clocks_s, self._event_times_s = Counter(), {}

    def version(self):
        return "13.0"

    def device_count(self):
        return self.count

    def name(self, gpu):
        return "Fake GPU"

    def uuid(self, gpu):
        return f"GPU-{zlib.crc32(self.node.encode()):08x}-0000-0000-0000-{gpu:012x}"

    def bus_id(self, gpu):
        return f"0000:{0x10 + gpu:02x}:00.0"

    def memory_bytes(self, gpu):
        return self.space.capacity_bytes

    def attribute(self, gpu, name):
        return self.attributes[name]

    def can_access_peer(self, gpu, peer):
        return gpu != peer and (gpu, peer) not in self.no_access

    def has_peer_atomics(self, gpu, peer):
        return gpu < peer

    def use(self, gpu):
        require(0 <= gpu < self.count, "INVALID_DEVICE")
        self.contexts.add(gpu)
        self._current = gpu

    @property
    def current(self):
        if self.sticky:
            raise self.sticky
        require(self._current is not None, "INVALID_CONTEXT")
        return self._current

    def enable_peer(self, peer):
        require(self.can_access_peer(self.current, peer), "PEER_ACCESS_UNSUPPORTED")
        require((self.current, peer) not in self.peers, "PEER_ACCESS_ALREADY_ENABLED")
        for gpu, other in ((self.current, peer), (peer, self.current)):
            connected = {end for pair in self.peers if gpu in pair for end in pair} | {gpu, other}
            require(self.peer_limit is None or len(connected) - 1 <= self.peer_limit, "TOO_MANY_PEERS")
        self.peers.add((self.current, peer))

    def disable_peer(self, peer):
        require((self.current, peer) in self.peers, "PEER_ACCESS_NOT_ENABLED")
        self.peers.remove((self.current, peer))

    def free_bytes(self):
        return self.space.capacity_bytes - self.space.used_bytes[f"gpu{self.current}"]

    def allocate(self, size_bytes):
        self._must_not_synchronise()
        return self.space.allocate(f"gpu{self.current}", size_bytes).address

    def free(self, address):
        self._must_not_synchronise()
        self.space.free(address, f"gpu{self.current}")

    def export_memory(self, address):
        allocation = self.space.by_address.get(address)
        require(allocation and allocation.owner == f"gpu{self.current}" and allocation.allowed is None, "INVALID_VALUE")
        return exported(self, allocation)

    def open_memory(self, exported):
        self._must_not_synchronise()
        exporter, allocation = EXPORTS[exported]
        require(exporter is not self, "INVALID_CONTEXT")
        require(exporter.node == self.node and allocation.address in exporter.space.by_address, "INVALID_HANDLE")
        require((self.current, int(allocation.owner[3:])) not in self.no_access, "PEER_ACCESS_UNSUPPORTED")
        address = allocation.address + (1 << 56)  # the exporter's address means nothing here
        require(address not in self._borrowed, "ALREADY_MAPPED")
        self.space.by_address[address] = Allocation(exporter.process, allocation.content, {self.current})
        self._borrowed[address] = allocation
        allocation.borrowers += 1
        return address

    def close_memory(self, address):
        self._borrowed.pop(address).borrowers -= 1
        del self.space.by_address[address]

    def allocate_pinned(self, size_bytes):
        self._must_not_synchronise()
        return self.space.allocate("host", size_bytes).address

    def free_pinned(self, address):
        self._must_not_synchronise()
        self.space.free(address, "host")

    def upload(self, address, content):
        self.own_bytes(self.current, address, len(content))[:] = memoryview(content)

    def download(self, address, size_bytes):
        return self.own_bytes(self.current, address, size_bytes).tobytes()

    def copy(self, dst, src, size_bytes, stream):
        gpu = self.current
        # Stricter than CUDA, which silently stages a copy to a peer that is not enabled.
        self._enqueue(stream, lambda: self.move(gpu, dst, src, size_bytes, "ce"))

    def copy_between(self, dst, dst_gpu, src, src_gpu, size_bytes, stream):
        assert not self._gate_is_closed(), "a staged copy may block behind a gate"
        assert not self.peers & {(dst_gpu, src_gpu), (src_gpu, dst_gpu)}, "with peer access on, this is not staged"
        moved = Moved(f"gpu{src_gpu}", f"gpu{dst_gpu}", f"gpu{self.current}", "staged", size_bytes)
        ends = self.own_bytes(dst_gpu, dst, size_bytes), self.own_bytes(src_gpu, src, size_bytes)
        self._enqueue(stream, lambda: self.deliver(moved, *ends))

    def create_stream(self):
        return self._new_handle()

    def create_event(self):
        return self._new_handle()

    def synchronize(self, stream):
        self._require_current(stream)
        queue, self._queue, self._gates = self._queue, [], []
        try:
            for its_stream, work in queue:
                self._clocks_s[its_stream] += work() or 0
        except CudaError as error:
            self.sticky = error
            raise

    def is_idle(self, stream):
        if not all(self._opener(*arguments) for arguments in self._two_stage_gates):
            return False
        self._two_stage_gates.clear()
        self.synchronize(stream)
        return True

    def record(self, event, stream):
        self._require_current(event)
        self._event_times_s.pop(event, None)
        self._enqueue(stream, lambda: self._event_times_s.__setitem__(event, self._clocks_s[stream]))

    def wait_for(self, event, stream):
        self._enqueue(stream, lambda: max(self._event_times_s[event] - self._clocks_s[stream], 0))

    def elapsed_s(self, start_event, end_event):
        require(self._owners[start_event] == self._owners[end_event], "INVALID_HANDLE")
        require({start_event, end_event} <= self._event_times_s.keys(), "NOT_READY")
        return self._event_times_s[end_event] - self._event_times_s[start_event]

    def load_kernels(self, source, architecture, names):
        self._must_not_synchronise()
        handles = {name: self._new_handle() for name in names}
        self._kernel_names |= {handle: name for name, handle in handles.items()}
        return handles

    def launch(self, kernel, blocks, threads, stream, *arguments):
        self._require_current(kernel)
        require(blocks > 0 and 0 < threads <= 1024, "INVALID_VALUE")
        name = self._kernel_names[kernel]
        if name == "gate_two_stage":
            self._two_stage_gates.append(arguments)
            body = self._pass_two_stage_gate
        else:
            body = getattr(Kernels(self, self.current, blocks, threads), name)
        if name.startswith("gate"):
            self._gates.append(arguments[0])
            self._clocks_s[stream] = 0.0
        self._enqueue(stream, lambda: body(*arguments))

    def reach(self, gpu, address, size_bytes):
        """The owner and the bytes at an address, if the GPU may touch them."""
        owner, content = self.space.find(address, size_bytes, gpu)
        mapped = owner in ("host", f"gpu{gpu}") or owner.startswith("rank") or (gpu, int(owner[3:])) in self.peers
        require(mapped, "ILLEGAL_ADDRESS")
        return owner, content

    def own_bytes(self, gpu, address, size_bytes):
        owner, content = self.reach(gpu, address, size_bytes)
        assert owner == f"gpu{gpu}", f"gpu{gpu} fills or checks memory of {owner}"
        return content

    def move(self, gpu, dst, src, size_bytes, engine):
        (dst_owner, dst_bytes), (src_owner, src_bytes) = (self.reach(gpu, end, size_bytes) for end in (dst, src))
        return self.deliver(Moved(src_owner, dst_owner, f"gpu{gpu}", engine, size_bytes), dst_bytes, src_bytes)

    def deliver(self, moved, dst_bytes, src_bytes):
        """Copy, and return how long it took."""
        self.moved.append(moved)
        if self.tamper:
            self.tamper(moved, dst_bytes, src_bytes)
        else:
            dst_bytes[...] = src_bytes
        path = "host" if "host" in (moved.src, moved.dst) else "local" if moved.src == moved.dst else "peer"
        return moved.size_bytes / GBPS["staged" if moved.engine == "staged" else path] / 1e9

    def load_s(self, owner):
        return LOAD_NS["host" if owner == "host" else "peer"] / 1e9

    def _opener(self, flags, timeout_ns, shared, turn, leads):
        if ctypes.c_uint32.from_address(flags).value:
            return "host"
        return "leader" if self.reach(self.current, shared, 8)[1].view("u8")[0] >= turn else None

    def _pass_two_stage_gate(self, flags, timeout_ns, shared, turn, leads):
        self.gates_opened_by[self._opener(flags, timeout_ns, shared, turn, leads)] += 1
        if leads:
            self.own_bytes(self.current, shared, 8).view("u8")[0] = turn

    def _new_handle(self):
        self._owners[handle := next(self._handles)] = self.current
        return handle

    def _require_current(self, handle):
        require(self._owners.get(handle) == self.current, "INVALID_HANDLE")

    def _gate_is_closed(self):
        return any(not ctypes.c_uint32.from_address(flags).value for flags in self._gates)

    def _must_not_synchronise(self):
        assert self.current is not None
        assert not self._gate_is_closed(), "this call synchronises, and would deadlock behind the gate"

    def _enqueue(self, stream, work):
        self._require_current(stream)
        if len(self._queue) >= QUEUE_DEPTH and self._gate_is_closed():
            assert sum(each == stream for each, _ in self._queue) < QUEUE_DEPTH, "the queue is full behind a gate"
        self._queue.append((stream, work))
