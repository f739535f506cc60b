"""The contexts, peer mappings and memory that experiments draw on."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from gpuexplorer.core.ends import HOST, gpu_end, gpu_index
from gpuexplorer.core.errors import MeasurementError, UnsupportedError
from gpuexplorer.core.parts import NumaNode
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import format_bytes
from gpuexplorer.drivers.errors import CudaError
from gpuexplorer.machines.cuda.buffers import Buffer, DeviceBuffer, HostBuffer
from gpuexplorer.machines.cuda.device import Device
from gpuexplorer.machines.host.cpus import allowed_cpus, running_on
from gpuexplorer.machines.host.memory import require_host_memory
from gpuexplorer.machines.pattern import Bytes
from gpuexplorer.probes.footprint import memory_place

if TYPE_CHECKING:
    from gpuexplorer.drivers.cuda import Cuda


class Resources:
    """Contexts are made on first use and kept. Pinned memory and peer mappings last for one run."""

    def __init__(self, cuda: "Cuda", topology: Topology) -> None:
        self.cuda = cuda
        self.topology = topology
        self.peak_bytes: Mapping[str, int] = {}
        self._devices: dict[int, Device] = {}
        self._slabs: dict[str, tuple[Device, int]] = {}

    def device(self, end: str) -> Device:
        index = gpu_index(end)
        assert index is not None
        if index not in self._devices:
            self._devices[index] = Device(self.cuda, index)
        return self._devices[index]

    def has_context(self, index: int) -> bool:
        return index in self._devices

    def connect_peers(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Let the first GPU of each pair address the second, and the reverse where it can, as nvbandwidth does."""
        wanted = [(self.device(a), self.device(b)) for pair in pairs for a, b in (pair, pair[::-1])]
        wanted = [(device, peer) for device, peer in wanted if self.topology.can_access(device.index, peer.index)]
        # Mapping is slow, so earlier peers are dropped only when CUDA's limit on them is met.
        for _ in range(2):
            try:
                for device, peer in wanted:
                    device.enable_peer(peer.index)
            except CudaError as error:
                if error.code != "CUDA_ERROR_TOO_MANY_PEERS":
                    raise
                self.disconnect_peers()
            else:
                return
        raise UnsupportedError(
            "CUDA allows fewer peers at once than this needs (8 without NVSwitch). Choose fewer GPUs."
        )

    def disconnect_peers(self) -> None:
        for device, peer in product(self._devices.values(), self._devices):
            device.disable_peer(peer)

    def slab(self, place: str, device: Device) -> int:
        """The address of the run's one pinned allocation on a NUMA node."""
        if place not in self._slabs:
            require_host_memory(self.peak_bytes[place])
            with running_on(self.cpus_near(place)):
                self._slabs[place] = device, device.use().allocate_pinned(self.peak_bytes[place])
        return self._slabs[place][1]

    def cpus_near(self, place: str) -> set[int]:
        node = self.topology.parts.get(place)
        return allowed_cpus(node.cpus) if isinstance(node, NumaNode) else set()

    def end_run(self) -> None:
        while self._slabs:
            _, (device, address) = self._slabs.popitem()
            device.use().free_pinned(address)
        self.disconnect_peers()


class Lease(ExitStack):
    """One experiment's memory, given back on exit."""

    def __init__(self, resources: Resources) -> None:
        super().__init__()
        self.resources = resources
        self.note: str | None = None
        self._pinned_bytes: Counter[str] = Counter()
        self._pageable: list[Bytes] = []

    def buffer(self, end: str, initiator: str, size_bytes: int, *, pinned: bool = True) -> Buffer:
        if gpu_index(end) is not None:
            return self._device_buffer(self.resources.device(end), size_bytes)
        topology = self.resources.topology
        place = memory_place(topology, end, initiator)
        if len(topology.numa_nodes) > 1 and not self.resources.cpus_near(place):
            if end != HOST:
                raise UnsupportedError(f"This process may not run on any CPU of {end}, so it cannot put memory there.")
            self.note = f"Host memory may be far from {initiator}: its NUMA node is unknown or closed to this process."
        if not pinned:
            return self._pageable_buffer(place, size_bytes)
        address = self.resources.slab(place, self.resources.device(initiator)) + self._pinned_bytes[place]
        self._pinned_bytes[place] += size_bytes
        return HostBuffer(place, address, size_bytes)

    def defer(self, release: Callable[[], None]) -> None:
        """Release on exit. After a fault every call fails, and only the first error tells what happened."""

        def release_quietly() -> None:
            with suppress(CudaError):
                release()

        self.callback(release_quietly)

    def _pageable_buffer(self, place: str, size_bytes: int) -> HostBuffer:
        require_host_memory(size_bytes)
        with running_on(self.resources.cpus_near(place)):
            self._pageable.append(memory := np.ones(size_bytes, np.uint8))
        return HostBuffer(place, memory.ctypes.data, size_bytes)

    def _device_buffer(self, device: Device, size_bytes: int) -> DeviceBuffer:
        try:
            address = device.use().allocate(size_bytes)
        except CudaError as error:
            if error.code != "CUDA_ERROR_OUT_OF_MEMORY":
                raise
            raise MeasurementError(
                f"Too little free memory on {gpu_end(device.index)}: a buffer needs {format_bytes(size_bytes)} and "
                f"{format_bytes(device.cuda.free_bytes())} is left. Free some, or choose a smaller size."
            ) from error
        self.defer(lambda: device.use().free(address))
        return DeviceBuffer(device, address, size_bytes)
