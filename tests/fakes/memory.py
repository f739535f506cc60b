"""The fake driver's address space, virtual memory and multicast objects."""

import itertools
import os
import tempfile
import uuid
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from gpuexplorer.drivers.errors import CudaError

GRANULARITY = 32 << 10

EXPORTS = {}  # by handle: the driver that exported, and what. Ranks that are threads stand for processes.


def require(condition, code, call="cuFake"):
    if not condition:
        raise CudaError(call, f"CUDA_ERROR_{code}")


def exported(cuda, target):
    EXPORTS[handle := uuid.uuid4().bytes] = cuda, target
    return handle


@dataclass
class Allocation:
    owner: str
    content: np.ndarray
    allowed: set | None = None  # virtual memory is open only to the GPUs granted it
    fabric: bool = False
    process: str | None = None  # of virtual memory, the one that created it
    borrowers: int = 0

    @property
    def address(self):
        return self.content.ctypes.data


@dataclass
class Multicast:
    member_count: int
    size_bytes: int
    fabric: bool
    members: list = field(default_factory=list)
    bound: dict = field(default_factory=dict)


class AddressSpace:
    def __init__(self, capacity_bytes):
        self.capacity_bytes = capacity_bytes
        self.by_address = {}
        self.used_bytes, self.allocations = Counter(), Counter()

    def allocate(self, owner, size_bytes):
        require(size_bytes > 0, "INVALID_VALUE")
        require(owner == "host" or self.used_bytes[owner] + size_bytes <= self.capacity_bytes, "OUT_OF_MEMORY")
        allocation = Allocation(owner, np.zeros(size_bytes, np.uint8))
        self.by_address[allocation.address] = allocation
        self.used_bytes[owner] += size_bytes
        self.allocations[owner] += 1
        return allocation

    def free(self, address, owner):
        require(address in self.by_address and self.by_address[address].owner == owner, "INVALID_VALUE")
        assert not self.by_address[address].borrowers, "memory is freed while another process has it open"
        self.used_bytes[owner] -= self.by_address.pop(address).content.size

    def find(self, address, size_bytes, gpu):
        for start, allocation in reversed(self.by_address.items()):
            if start <= address and address + size_bytes <= start + allocation.content.size:
                require(allocation.allowed is None or gpu in allocation.allowed, "ILLEGAL_ADDRESS")
                return allocation.owner, allocation.content[address - start : address - start + size_bytes]
        raise CudaError("cuFake", "CUDA_ERROR_ILLEGAL_ADDRESS")


class FakeVirtualMemory:
    def __init__(self, cuda):
        self.cuda = cuda
        self.handles, self.reserved, self.mapped = {}, {}, {}
        self.bind_error = None
        self._numbers = itertools.count(1)

    def multicast_granularity_bytes(self, member_count, size_bytes, *, fabric=False):
        return GRANULARITY

    def create_multicast(self, member_count, size_bytes, *, fabric=False):
        require(self.cuda.attributes["MULTICAST_SUPPORTED"], "NOT_SUPPORTED", "cuMulticastCreate")
        require(member_count > 1 and size_bytes % GRANULARITY == 0, "INVALID_VALUE")
        return self._new(Multicast(member_count, size_bytes, fabric))

    def add_member(self, multicast, gpu):
        group = self.handles[multicast]
        member = self.cuda.node, gpu
        require(member not in group.members and len(group.members) < group.member_count, "INVALID_VALUE")
        group.members.append(member)

    def bind(self, multicast, memory, size_bytes):
        group, allocation = self._complete(multicast), self.handles[memory]
        require(not self.bind_error, self.bind_error, "cuMulticastBindMem")
        member = self.cuda.node, int(allocation.owner[3:])
        require(member in group.members and member not in group.bound, "INVALID_VALUE")
        require(allocation.fabric == group.fabric, "INVALID_VALUE")
        require(size_bytes % GRANULARITY == 0, "INVALID_VALUE")
        require(size_bytes <= min(group.size_bytes, allocation.content.size), "INVALID_VALUE")
        group.bound[member] = allocation

    def unbind(self, multicast, gpu, size_bytes):
        require(
            self.handles[multicast].bound.pop((self.cuda.node, gpu), None) and size_bytes % GRANULARITY == 0,
            "INVALID_VALUE",
        )

    def granularity_bytes(self, gpu, *, fabric=False):
        return GRANULARITY

    def create_memory(self, gpu, size_bytes, *, fabric=False):
        require(self.cuda.fabric or not fabric, "NOT_PERMITTED", "cuMemCreate")
        require(size_bytes % GRANULARITY == 0, "INVALID_VALUE")
        allocation = self.cuda.space.allocate(f"gpu{gpu}", size_bytes)
        allocation.allowed = set()  # its own address is not a GPU's until it is mapped
        allocation.fabric, allocation.process = fabric, self.cuda.process
        return self._new(allocation)

    def export_to_fabric(self, handle):
        require(self.handles[handle].fabric, "INVALID_VALUE")
        return exported(self.cuda, self.handles[handle])

    def import_from_fabric(self, exported):
        exporter, target = EXPORTS[exported]
        require(self.cuda.fabric == exporter.fabric, "INVALID_HANDLE", "cuMemImportFromShareableHandle")
        return self._imported(exporter, target)

    def export_to_file(self, handle):
        require(not self.handles[handle].fabric, "INVALID_VALUE")
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(exported(self.cuda, self.handles[handle]))
            return os.dup(file.fileno())

    def import_from_file(self, descriptor):
        exporter, target = EXPORTS[os.pread(descriptor, 16, 0)]
        require(exporter.node == self.cuda.node, "INVALID_HANDLE")
        return self._imported(exporter, target)

    def release(self, handle):
        target = self.handles.pop(handle)
        if isinstance(target, Allocation) and target.process != self.cuda.process:
            target.borrowers -= 1
        elif isinstance(target, Allocation):
            self.cuda.space.free(target.address, target.owner)

    def reserve(self, size_bytes, alignment_bytes):
        require(size_bytes % GRANULARITY == 0, "INVALID_VALUE")
        self.reserved[address := (1 << 60) + (next(self._numbers) << 36)] = size_bytes
        return address

    def unreserve(self, address, size_bytes):
        require(address not in self.mapped and self.reserved.pop(address) == size_bytes, "INVALID_VALUE")

    def map(self, address, size_bytes, handle):
        require(self.reserved.get(address) == size_bytes and address not in self.mapped, "INVALID_VALUE")
        target = self.handles[handle]
        self.mapped[address] = target, (allowed := set())
        if isinstance(target, Multicast):
            self._complete(handle)
        else:
            self.cuda.space.by_address[address] = Allocation(self._owner(target), target.content, allowed)

    def unmap(self, address, size_bytes):
        require(self.mapped.pop(address, None) and self.reserved[address] == size_bytes, "INVALID_VALUE")
        self.cuda.space.by_address.pop(address, None)

    def allow(self, address, size_bytes, gpus):
        require(address in self.mapped and self.reserved[address] == size_bytes, "INVALID_VALUE")
        self.mapped[address][1].update(gpus)

    def members_behind(self, address, size_bytes, gpu):
        group, allowed = self.mapped.get(address, (None, ()))
        require(isinstance(group, Multicast) and gpu in allowed and size_bytes <= group.size_bytes, "ILLEGAL_ADDRESS")
        return [(self._owner(allocation), allocation.content[:size_bytes]) for allocation in group.bound.values()]

    def _owner(self, allocation):
        return allocation.owner if allocation.process == self.cuda.process else allocation.process

    def _imported(self, exporter, target):
        assert exporter is not self.cuda
        if isinstance(target, Allocation):
            target.borrowers += 1
        return self._new(target)

    def _complete(self, multicast):
        group = self.handles[multicast]
        assert len(group.members) == group.member_count, "this call blocks until every member has been added"
        return group

    def _new(self, target):
        self.handles[handle := next(self._numbers)] = target
        return handle
