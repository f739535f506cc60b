"""CUDA's virtual memory and multicast calls."""

from collections.abc import Iterable
from typing import Any

from cuda.bindings import driver

from gpuexplorer.drivers.cuda_calls import call


class VirtualMemory:
    def multicast_granularity_bytes(self, member_count: int, size_bytes: int) -> int:
        minimum = driver.CUmulticastGranularity_flags.CU_MULTICAST_GRANULARITY_MINIMUM
        return int(call("cuMulticastGetGranularity", _multicast_properties(member_count, size_bytes), minimum))

    def create_multicast(self, member_count: int, size_bytes: int) -> int:
        return int(call("cuMulticastCreate", _multicast_properties(member_count, size_bytes)))

    def add_member(self, multicast: int, gpu: int) -> None:
        call("cuMulticastAddDevice", multicast, gpu)

    def bind(self, multicast: int, memory: int, size_bytes: int) -> None:
        call("cuMulticastBindMem", multicast, 0, memory, 0, size_bytes, 0)

    def unbind(self, multicast: int, gpu: int, size_bytes: int) -> None:
        call("cuMulticastUnbind", multicast, gpu, 0, size_bytes)

    def create_memory(self, gpu: int, size_bytes: int) -> int:
        properties = driver.CUmemAllocationProp()
        properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.requestedHandleTypes = _handle_type()
        _locate(properties, gpu)
        return int(call("cuMemCreate", size_bytes, properties, 0))

    def release(self, handle: int) -> None:
        call("cuMemRelease", handle)

    def reserve(self, size_bytes: int, alignment_bytes: int) -> int:
        return int(call("cuMemAddressReserve", size_bytes, alignment_bytes, 0, 0))

    def unreserve(self, address: int, size_bytes: int) -> None:
        call("cuMemAddressFree", address, size_bytes)

    def map(self, address: int, size_bytes: int, handle: int) -> None:
        call("cuMemMap", address, size_bytes, 0, handle, 0)

    def unmap(self, address: int, size_bytes: int) -> None:
        call("cuMemUnmap", address, size_bytes)

    def allow(self, address: int, size_bytes: int, gpus: Iterable[int]) -> None:
        grants = []
        for gpu in gpus:
            grants.append(grant := driver.CUmemAccessDesc())
            grant.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
            _locate(grant, gpu)
        call("cuMemSetAccess", address, size_bytes, grants, len(grants))


def _handle_type() -> Any:
    # Memory binds only to a multicast object with the same handle type; this one needs no fabric service.
    return driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR


def _multicast_properties(member_count: int, size_bytes: int) -> Any:
    properties = driver.CUmulticastObjectProp()
    properties.numDevices = member_count
    properties.size = size_bytes
    properties.handleTypes = _handle_type()
    return properties


def _locate(request: Any, gpu: int) -> None:
    request.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    request.location.id = gpu
