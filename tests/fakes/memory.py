"""The fake driver's memory: allocations, IPC, virtual memory and multicast objects."""

# ruff: noqa: N802 - the names are CUDA's

import ctypes
import mmap
import os
import struct
import tempfile
import uuid
import zlib
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tests.fakes.status import driver, require

GRANULARITY = 32 << 10
GPU_BASE = 1 << 60  # GPU addresses point nowhere, so a CPU or an MPI that touches one crashes
UNWRITTEN = 0xA5
_HANDLE = struct.Struct("<16s5I28x")  # token, process id, file, GPU, node, fabric
_EXPORTS = {}  # by token, for ranks that are threads: the driver that exported, and what
_FABRIC = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_FABRIC


@dataclass(eq=False)
class Allocation:
    process: str
    gpu: int
    content: np.ndarray
    fabric: bool = False
    importers: int = 0
    file: int | None = None  # once exported, so that real ranks can open it


@dataclass(eq=False)
class Multicast:
    member_count: int
    size_bytes: int
    fabric: bool
    members: list = field(default_factory=list)
    bound: dict = field(default_factory=dict)


@dataclass
class Mapping:
    target: Allocation | Multicast
    allowed: set | None = None  # None is the owner and its enabled peers


class FakeMemory:
    def __init__(self, capacity_bytes):
        self.capacity_bytes = capacity_bytes
        self.mappings, self.pinned, self.handles, self.reserved = {}, {}, {}, {}
        self.used_bytes, self.allocation_counts = Counter(), Counter()

    def find(self, gpu, address, size_bytes):
        """The owner and the bytes at an address, if the GPU may touch them."""
        if address < GPU_BASE:
            return "host", np.frombuffer((ctypes.c_uint8 * size_bytes).from_address(address), np.uint8)
        mapping, offset = self.mappings.get(address >> 32 << 32), address % (1 << 32)
        require(mapping and offset + size_bytes <= mapping.target.content.size, "ILLEGAL_ADDRESS")
        allocation = mapping.target
        if mapping.allowed is None:
            require(allocation.gpu == gpu or (gpu, allocation.gpu) in self.peers, "ILLEGAL_ADDRESS")
        else:
            require(gpu in mapping.allowed, "ILLEGAL_ADDRESS")
        return self._owner(allocation), allocation.content[offset : offset + size_bytes]

    def reach(self, gpu, address, size_bytes):
        """As `find`, for a kernel, which cannot touch pageable memory."""
        pinned = (0 <= address - start <= content.size - size_bytes for start, content in self.pinned.items())
        require(address >= GPU_BASE or any(pinned), "ILLEGAL_ADDRESS")
        return self.find(gpu, address, size_bytes)

    def own_bytes(self, gpu, address, size_bytes):
        owner, content = self.find(gpu, address, size_bytes)
        assert owner == f"gpu{gpu}", f"gpu{gpu} fills or checks memory of {owner}"
        return content

    def multicast_members(self, gpu, address, size_bytes):
        mapping = self.mappings.get(address)
        require(mapping and isinstance(mapping.target, Multicast) and gpu in mapping.allowed, "ILLEGAL_ADDRESS")
        require(size_bytes <= mapping.target.size_bytes, "ILLEGAL_ADDRESS")
        return [(self._owner(each), each.content[:size_bytes]) for each in mapping.target.bound.values()]

    def cuMemGetInfo(self):
        return self.capacity_bytes - self.used_bytes[f"gpu{self.current}"]

    def cuMemAlloc(self, size_bytes):
        self.require_no_closed_gate()
        return self._map(Mapping(self._allocate(self.current, size_bytes)))

    def cuMemFree(self, address):
        self.cuCtxSynchronize()
        mapping = self.mappings.pop(address, None)
        require(mapping and mapping.allowed is None and mapping.target.gpu == self.current, "INVALID_VALUE")
        self._free(mapping.target)

    def cuMemHostAlloc(self, size_bytes, flags):
        self.require_no_closed_gate()
        require(size_bytes > 0, "INVALID_VALUE")
        content = np.full(size_bytes, UNWRITTEN, np.uint8)
        self.pinned[content.ctypes.data] = content
        self.used_bytes["host"] += size_bytes
        self.allocation_counts["host"] += 1
        return content.ctypes.data

    def cuMemHostGetFlags(self, address):
        require(any(0 <= address - start < content.size for start, content in self.pinned.items()), "INVALID_VALUE")
        return driver.CU_MEMHOSTALLOC_PORTABLE

    def cuMemFreeHost(self, address):
        self.cuCtxSynchronize()
        self.used_bytes["host"] -= self.pinned.pop(address).size

    def cuPointerGetAttribute(self, attribute, address):
        require(address >> 32 << 32 in self.mappings, "INVALID_VALUE")
        mapping = self.mappings[address >> 32 << 32]
        return min(mapping.allowed or [mapping.target.gpu])

    def cuIpcGetMemHandle(self, address):
        mapping = self.mappings.get(address)
        require(mapping and mapping.allowed is None and mapping.target.gpu == self.current, "INVALID_VALUE")
        return _filled(driver.CUipcMemHandle(), self._export(mapping.target))

    def cuIpcOpenMemHandle(self, handle, flags):
        self.require_no_closed_gate()
        allocation = self._import(ctypes.string_at(handle.getPtr(), _HANDLE.size), fabric=False)
        require((self.current, allocation.gpu) not in self.no_access, "PEER_ACCESS_UNSUPPORTED")
        require(all(each.target is not allocation for each in self.mappings.values()), "ALREADY_MAPPED")
        allocation.importers += 1
        return self._map(Mapping(allocation, {self.current}))

    def cuIpcCloseMemHandle(self, address):
        self.cuCtxSynchronize()
        require(self.mappings[address].allowed == {self.current}, "INVALID_VALUE")
        self.mappings.pop(address).target.importers -= 1

    def cuMemGetAllocationGranularity(self, properties, which):
        return GRANULARITY

    def cuMemCreate(self, size_bytes, properties, flags):
        fabric = properties.requestedHandleTypes == _FABRIC
        require(self.fabric or not fabric, "NOT_PERMITTED")
        require(size_bytes % GRANULARITY == 0, "INVALID_VALUE")
        allocation = self._allocate(properties.location.id, size_bytes)
        allocation.fabric = fabric
        return self.new(self.handles, allocation)

    def cuMemRelease(self, handle):
        if isinstance(target := self.handles.pop(handle), Allocation):
            if target.process == self.process:
                self._free(target)
            else:
                target.importers -= 1

    def cuMemExportToShareableHandle(self, handle, kind, flags):
        require(self.handles[handle].fabric == (kind == _FABRIC), "INVALID_VALUE")
        exported = self._export(self.handles[handle])
        if kind == _FABRIC:
            return _filled(driver.CUmemFabricHandle(), exported)
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(exported)
            return os.dup(file.fileno())

    def cuMemImportFromShareableHandle(self, source, kind):
        exported = ctypes.string_at(source, _HANDLE.size) if kind == _FABRIC else os.pread(source, _HANDLE.size, 0)
        if isinstance(target := self._import(exported, fabric=kind == _FABRIC), Allocation):
            target.importers += 1
        return self.new(self.handles, target)

    def cuMemAddressReserve(self, size_bytes, alignment_bytes, address, flags):
        require(size_bytes % GRANULARITY == 0, "INVALID_VALUE")
        self.reserved[address := self._new_address()] = size_bytes
        return address

    def cuMemAddressFree(self, address, size_bytes):
        require(address not in self.mappings and self.reserved.pop(address) == size_bytes, "INVALID_VALUE")

    def cuMemMap(self, address, size_bytes, offset, handle, flags):
        require(self.reserved.get(address) == size_bytes and address not in self.mappings, "INVALID_VALUE")
        if isinstance(self.handles[handle], Multicast):
            self._complete(handle)
        self.mappings[address] = Mapping(self.handles[handle], set())

    def cuMemUnmap(self, address, size_bytes):
        require(self.mappings.pop(address, None) and self.reserved[address] == size_bytes, "INVALID_VALUE")

    def cuMemSetAccess(self, address, size_bytes, grants, count):
        require(address in self.mappings and self.reserved[address] == size_bytes, "INVALID_VALUE")
        self.mappings[address].allowed.update(grant.location.id for grant in grants[:count])

    def cuMulticastGetGranularity(self, properties, which):
        """Only the recommended one is accepted below."""
        return GRANULARITY if which.name.endswith("RECOMMENDED") else 512

    def cuMulticastCreate(self, properties):
        require(self.attributes["MULTICAST_SUPPORTED"], "NOT_SUPPORTED")
        require(properties.numDevices > 1 and properties.size % GRANULARITY == 0, "INVALID_VALUE")
        fabric = properties.handleTypes == _FABRIC
        return self.new(self.handles, Multicast(properties.numDevices, properties.size, fabric))

    def cuMulticastAddDevice(self, handle, gpu):
        group, member = self.handles[handle], (self.node, gpu)
        require(member not in group.members and len(group.members) < group.member_count, "INVALID_VALUE")
        group.members.append(member)

    def cuMulticastBindMem(self, handle, offset, memory, memory_offset, size_bytes, flags):
        group, allocation = self._complete(handle), self.handles[memory]
        member = self.node, allocation.gpu
        require(member in group.members and member not in group.bound, "INVALID_VALUE")
        require(allocation.fabric == group.fabric and size_bytes % GRANULARITY == 0, "INVALID_VALUE")
        require(size_bytes <= min(group.size_bytes, allocation.content.size), "INVALID_VALUE")
        group.bound[member] = allocation

    def cuMulticastUnbind(self, handle, gpu, offset, size_bytes):
        require(self.handles[handle].bound.pop((self.node, gpu), None), "INVALID_VALUE")
        require(size_bytes % GRANULARITY == 0, "INVALID_VALUE")

    def _owner(self, allocation):
        return f"gpu{allocation.gpu}" if allocation.process == self.process else allocation.process

    def _new_address(self):
        return GPU_BASE + (next(self.numbers) << 32)

    def _map(self, mapping):
        self.mappings[address := self._new_address()] = mapping
        return address

    def _allocate(self, gpu, size_bytes):
        require(size_bytes > 0, "INVALID_VALUE")
        require(self.used_bytes[f"gpu{gpu}"] + size_bytes <= self.capacity_bytes, "OUT_OF_MEMORY")
        self.used_bytes[f"gpu{gpu}"] += size_bytes
        return Allocation(self.process, gpu, np.full(size_bytes, UNWRITTEN, np.uint8))

    def _free(self, allocation):
        assert not allocation.importers, "memory is freed while another process has it open"
        self.used_bytes[f"gpu{allocation.gpu}"] -= allocation.content.size
        if allocation.file is not None:
            os.close(allocation.file)
        allocation.content = allocation.content[:0].copy()

    def _export(self, target):
        _EXPORTS[token := uuid.uuid4().bytes] = self, target
        if isinstance(target, Allocation) and target.file is None:
            target.file = os.memfd_create("gpu")
            os.write(target.file, target.content)
            target.content = np.frombuffer(mmap.mmap(target.file, 0), np.uint8)
        place = getattr(target, "file", 0), getattr(target, "gpu", 0), _hashed(self.node), _hashed(self.fabric)
        return _HANDLE.pack(token, os.getpid(), *place)

    def _import(self, exported, *, fabric):
        token, pid, file, gpu, node, its_fabric = _HANDLE.unpack(exported)
        require(its_fabric == _hashed(self.fabric) if fabric else node == _hashed(self.node), "INVALID_HANDLE")
        if token in _EXPORTS:
            exporter, target = _EXPORTS[token]
            require(exporter is not self, "INVALID_CONTEXT")
            return target
        with open(f"/proc/{pid}/fd/{file}", "r+b") as opened:  # noqa: PTH123
            return Allocation(f"process {pid}", gpu, np.frombuffer(mmap.mmap(opened.fileno(), 0), np.uint8), fabric)

    def _complete(self, handle):
        group = self.handles[handle]
        assert len(group.members) == group.member_count, "this call blocks until every member has been added"
        return group


def _filled(handle, content):
    ctypes.memmove(handle.getPtr(), content, _HANDLE.size)
    return handle


def _hashed(name):
    return zlib.crc32(str(name).encode())
