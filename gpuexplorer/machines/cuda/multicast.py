"""Multicast objects, and the virtual memory that they are made of."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from gpuexplorer.core.errors import MeasurementError, UnsupportedError
from gpuexplorer.drivers.errors import CudaError
from gpuexplorer.machines.cuda.buffers import DeviceBuffer
from gpuexplorer.machines.cuda.device import Device
from gpuexplorer.machines.cuda.resources import Lease


@contextmanager
def explaining_multicast() -> Iterator[None]:
    try:
        yield
    except CudaError as error:
        if error.code == "CUDA_ERROR_NOT_SUPPORTED":
            raise UnsupportedError(f"The driver does not offer multicast here: {error}") from error
        if error.call.startswith("cuMulticast") and error.code != "CUDA_ERROR_OUT_OF_MEMORY":
            advice = "This usually means trouble with Fabric Manager: check `systemctl status nvidia-fabricmanager`."
            raise MeasurementError(f"{error} {advice}") from error
        raise


@explaining_multicast()
def multicast_buffers(lease: Lease, members: Sequence[Device], size_bytes: int) -> tuple[int, list[DeviceBuffer]]:
    """Within one process: the address whose stores reach every member, and each member's view of what it receives."""
    virtual = members[0].use().virtual
    granularity_bytes = virtual.multicast_granularity_bytes(len(members), size_bytes)
    padded_bytes = padded(size_bytes, granularity_bytes)
    multicast = virtual.create_multicast(len(members), padded_bytes)
    lease.defer(partial(virtual.release, multicast))
    # Binding and mapping block until every member has been added.
    for device in members:
        virtual.add_member(multicast, device.index)
    views = [
        DeviceBuffer(device, bound_memory(lease, multicast, device, padded_bytes, granularity_bytes), size_bytes)
        for device in members
    ]
    return mapped(lease, multicast, padded_bytes, members, granularity_bytes), views


def bound_memory(
    lease: Lease, multicast: int, device: Device, size_bytes: int, alignment_bytes: int, *, fabric: bool = False
) -> int:
    """The address of new memory on one member, into which the multicast object's stores fall."""
    virtual = device.use().virtual
    memory = virtual.create_memory(device.index, size_bytes, fabric=fabric)
    lease.defer(partial(virtual.release, memory))
    virtual.bind(multicast, memory, size_bytes)
    lease.defer(partial(virtual.unbind, multicast, device.index, size_bytes))
    return mapped(lease, memory, size_bytes, [device], alignment_bytes)


def mapped(lease: Lease, handle: int, size_bytes: int, devices: Sequence[Device], alignment_bytes: int = 0) -> int:
    """An address at which the devices reach the memory or multicast object."""
    virtual = devices[0].cuda.virtual
    address = virtual.reserve(size_bytes, alignment_bytes)
    lease.defer(partial(virtual.unreserve, address, size_bytes))
    virtual.map(address, size_bytes, handle)
    lease.defer(partial(virtual.unmap, address, size_bytes))
    virtual.allow(address, size_bytes, [device.index for device in devices])
    return address


def padded(size_bytes: int, granularity_bytes: int) -> int:
    return -(-size_bytes // granularity_bytes) * granularity_bytes
