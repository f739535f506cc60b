"""A multicast object with memory on every member, within one process."""

from collections.abc import Sequence
from functools import partial

from gpuexplorer.core.errors import MeasurementError, UnsupportedError
from gpuexplorer.drivers.errors import CudaError
from gpuexplorer.machines.cuda.buffers import DeviceBuffer
from gpuexplorer.machines.cuda.device import Device
from gpuexplorer.machines.cuda.resources import Lease


def multicast_buffers(lease: Lease, members: Sequence[Device], size_bytes: int) -> tuple[int, list[DeviceBuffer]]:
    """The address whose stores reach every member, and each member's own view of what it receives."""
    try:
        return _build(lease, members, size_bytes)
    except CudaError as error:
        if error.code == "CUDA_ERROR_NOT_SUPPORTED":
            raise UnsupportedError(f"The driver does not offer multicast here: {error}") from error
        if error.call.startswith("cuMulticast") and error.code != "CUDA_ERROR_OUT_OF_MEMORY":
            advice = "This usually means trouble with Fabric Manager: check `systemctl status nvidia-fabricmanager`."
            raise MeasurementError(f"{error} {advice}") from error
        raise


def _build(lease: Lease, members: Sequence[Device], size_bytes: int) -> tuple[int, list[DeviceBuffer]]:
    virtual = members[0].use().virtual
    granularity_bytes = virtual.multicast_granularity_bytes(len(members), size_bytes)
    padded_bytes = -(-size_bytes // granularity_bytes) * granularity_bytes

    def mapped(handle: int, devices: Sequence[Device]) -> int:
        address = virtual.reserve(padded_bytes, granularity_bytes)
        lease.defer(partial(virtual.unreserve, address, padded_bytes))
        virtual.map(address, padded_bytes, handle)
        lease.defer(partial(virtual.unmap, address, padded_bytes))
        virtual.allow(address, padded_bytes, [device.index for device in devices])
        return address

    multicast = virtual.create_multicast(len(members), padded_bytes)
    lease.defer(partial(virtual.release, multicast))
    # Binding and mapping block until every member has been added.
    for device in members:
        virtual.add_member(multicast, device.index)
    views = []
    for device in members:
        device.use()
        memory = virtual.create_memory(device.index, padded_bytes)
        lease.defer(partial(virtual.release, memory))
        virtual.bind(multicast, memory, padded_bytes)
        lease.defer(partial(virtual.unbind, multicast, device.index, padded_bytes))
        views.append(DeviceBuffer(device, mapped(memory, [device]), size_bytes))
    return mapped(multicast, members), views
