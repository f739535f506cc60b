"""The fake driver's address space, virtual memory and multicast objects."""

import itertools
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from gpuexplorer.drivers.errors import CudaError

GRANULARITY = 32 << 10


def require(condition, code, call="cuFake"):
    if not condition:
        raise CudaError(call, f"CUDA_ERROR_{code}")


@dataclass
class Allocation:
    owner: str
    content: np.ndarray
    allowed: set | None = None  # virtual memory is open only to the GPUs granted it

    @property
    def address(self):
        return self.content.ctypes.data


@dataclass
class Multicast:
    member_count: int
    size_bytes: int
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

    def multicast_granularity_bytes(self, member_count, size_bytes):
        return GRANULARITY

    def create_multicast(self, member_count, size_bytes):
        require(self.cuda.attributes["MULTICAST_SUPPORTED"], "NOT_SUPPORTED", "cuMulticastCreate")
        require(member_count > 1 and size_bytes % GRANULARITY == 0, "INVALID_VALUE")
        return self._new(Multicast(member_count, size_bytes))

    def add_member(self, multicast, gpu):
        group = self.handles[multicast]
        require(gpu not in group.members and len(group.members) < group.member_count, "INVALID_VALUE")
        group.members.append(gpu)

    def bind(self, multicast, memory, size_bytes):
        group, allocation = self._complete(multicast), self.handles[memory]
        require(not self.bind_error, self.bind_error, "cuMulticastBindMem")
        gpu = int(allocation.owner[3:])
        require(gpu in group.members and gpu not in group.bound, "INVALID_VALUE")
        require(size_bytes % GRANULARITY == 0, "INVALID_VALUE")
        require(size_bytes <= min(group.size_bytes, allocation.content.size), "INVALID_VALUE")
        group.bound[gpu] = allocation

    def unbind(self, multicast, gpu, size_bytes):
        require(self.handles[multicast].bound.pop(gpu, None) and size_bytes % GRANULARITY == 0, "INVALID_VALUE")

    def create_memory(self, gpu, size_bytes):
        require(size_bytes % GRANULARITY == 0, "INVALID_VALUE")
        allocation = self.cuda.space.allocate(f"gpu{gpu}", size_bytes)
        allocation.allowed = set()  # its own address is not a GPU's until it is mapped
        return self._new(allocation)

    def release(self, handle):
        target = self.handles.pop(handle)
        if isinstance(target, Allocation):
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
            self.cuda.space.by_address[address] = Allocation(target.owner, target.content, allowed)

    def unmap(self, address, size_bytes):
        require(self.mapped.pop(address, None) and self.reserved[address] == size_bytes, "INVALID_VALUE")
        self.cuda.space.by_address.pop(address, None)

    def allow(self, address, size_bytes, gpus):
        require(address in self.mapped and self.reserved[address] == size_bytes, "INVALID_VALUE")
        self.mapped[address][1].update(gpus)

    def members_behind(self, address, size_bytes, gpu):
        group, allowed = self.mapped.get(address, (None, ()))
        require(isinstance(group, Multicast) and gpu in allowed and size_bytes <= group.size_bytes, "ILLEGAL_ADDRESS")
        return [(allocation.owner, allocation.content[:size_bytes]) for allocation in group.bound.values()]

    def _complete(self, multicast):
        group = self.handles[multicast]
        assert len(group.members) == group.member_count, "this call blocks until every member has been added"
        return group

    def _new(self, target):
        self.handles[handle := next(self._numbers)] = target
        return handle
