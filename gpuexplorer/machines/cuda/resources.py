"""The GPUs, peer mappings and memory that experiments use."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.ends import HOST, gpu_index
from gpuexplorer.core.errors import MeasurementError, UnsupportedError
from gpuexplorer.core.parts import NumaNode
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import MIB, format_bytes
from gpuexplorer.drivers.errors import CudaError
from gpuexplorer.machines import pattern
from gpuexplorer.machines.cuda.probe_gpu import ProbeGpu
from gpuexplorer.machines.host.cpus import allowed_cpus, running_on
from gpuexplorer.machines.host.memory import require_host_memory
from gpuexplorer.probes.footprint import memory_place
from gpuexplorer.runtime import host
from gpuexplorer.runtime.buffer import Buffer, new_buffer, new_pinned
from gpuexplorer.runtime.bump_allocator import BumpAllocator
from gpuexplorer.runtime.ownership import ResourceStack

if TYPE_CHECKING:
    from gpuexplorer.drivers.device import Device

# Allocating maps a buffer to every peer, which can outlast a short experiment. Larger ones could crowd out others.
_MOST_KEPT_BYTES = 256 * MIB


class Resources:
    """Contexts are made on first use and kept. Pinned memory, idle buffers and peer mappings last for one run."""

    def __init__(self, devices: "Mapping[int, Device]", topology: Topology) -> None:
        """`devices` are keyed by the topology's GPU numbers."""
        self.topology = topology
        self.peak_bytes: Mapping[str, int] = {}
        self.pinned_pools: dict[str, BumpAllocator] = {}  # one allocation on each NUMA node
        self.idle_buffers: defaultdict[str, list[Buffer]] = defaultdict(list)  # on each GPU, for the next experiment
        self._devices = devices
        self._gpus: dict[int, ProbeGpu] = {}

    def gpu(self, end: str) -> ProbeGpu:
        index = gpu_index(end)
        assert index is not None
        if index not in self._gpus:
            self._gpus[index] = ProbeGpu(self._devices[index])
        return self._gpus[index]

    def has_context(self, index: int) -> bool:
        return index in self._gpus

    def fill(self, place: str, buffer: Buffer, seed: int, poison: pattern.Poison) -> None:
        """A buffer is filled and checked by its own GPU, so that no link under test takes part."""
        if buffer.memory.is_gpu:
            self.gpu(place).fill(buffer, seed, poison)
        else:
            pattern.fill(buffer.as_numpy(), seed, poison)

    def check(self, place: str, buffer: Buffer, seed: int) -> pattern.Mismatch | None:
        return self.gpu(place).check(buffer, seed) if buffer.memory.is_gpu else pattern.check(buffer.as_numpy(), seed)

    def enable_peers(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Let the first GPU of each pair address the second, and the reverse where it can, as nvbandwidth does."""
        wanted = [(self.gpu(a).device, self.gpu(b).device) for pair in pairs for a, b in (pair, pair[::-1])]
        wanted = [(device, peer) for device, peer in wanted if self.topology.can_access(device.id, peer.id)]
        # Mapping is slow, so earlier peers are dropped only when CUDA's limit on them is met.
        for _ in range(2):
            try:
                for device, peer in wanted:
                    device.enable_peer(peer)
            except CudaError as error:
                if error.driver_code != "CUDA_ERROR_TOO_MANY_PEERS":
                    raise
                self.disable_peers()
            else:
                return
        raise UnsupportedError(
            "This needs more peers at once than CUDA allows (8 without NVSwitch). Choose fewer GPUs."
        )

    def disable_peers(self) -> None:
        for gpu in self._gpus.values():
            gpu.device.disable_peers()

    def pinned_pool(self, place: str, initiator: str) -> BumpAllocator:
        if place not in self.pinned_pools:
            require_host_memory(self.peak_bytes[place])
            device = self.gpu(initiator).device
            with running_on(self.cpus_near(place)):
                self.pinned_pools[place] = BumpAllocator(new_pinned(device, self.peak_bytes[place]))
        return self.pinned_pools[place]

    def cpus_near(self, place: str) -> set[int]:
        node = self.topology.parts.get(place)
        return allowed_cpus(node.cpus) if isinstance(node, NumaNode) else set()

    def free_idle(self, end: str) -> None:
        while self.idle_buffers[end]:
            self.idle_buffers[end].pop().owner.close()

    def end_run(self) -> None:
        for end in self.idle_buffers:
            self.free_idle(end)
        while self.pinned_pools:
            self.pinned_pools.popitem()[1].pool.owner.close()
        self.disable_peers()


class Workspace(ResourceStack):
    """One experiment's memory, given back on exit."""

    def __init__(self, resources: Resources) -> None:
        super().__init__()
        self.resources = resources
        self.note: str | None = None
        for allocator in resources.pinned_pools.values():
            allocator.used_bytes = 0

    def buffer(self, end: str, initiator: str, size_bytes: int, *, pinned: bool = True) -> Buffer:
        if gpu_index(end) is not None:
            return self._device_buffer(end, size_bytes)
        topology = self.resources.topology
        place = memory_place(topology, end, initiator)
        if len(topology.numa_nodes) > 1 and not self.resources.cpus_near(place):
            if end != HOST:
                raise UnsupportedError(f"This process may not run on any CPU of {end}, so it cannot put memory there.")
            self.note = f"Host memory may be far from {initiator}: its NUMA node is unknown or closed to this process."
        if pinned:
            return self.resources.pinned_pool(place, initiator).allocate(size_bytes)
        require_host_memory(size_bytes)
        buffer = new_buffer(host.HOST, (size_bytes,))
        self.defer(buffer.owner.close)
        with running_on(self.resources.cpus_near(place)):
            buffer.as_numpy().fill(1)
        return buffer

    def _device_buffer(self, end: str, size_bytes: int) -> Buffer:
        idle = self.resources.idle_buffers[end]
        fits = next((at for at, each in enumerate(idle) if each.size_bytes == size_bytes), None)
        buffer = self._allocate(end, size_bytes) if fits is None else idle.pop(fits)

        def give_back(error_type: object, *_: object) -> None:
            # After an error copies may still be running, and only freeing waits for them.
            if error_type is None and size_bytes <= _MOST_KEPT_BYTES:
                idle.append(buffer)
            else:
                with suppress(CudaError):
                    buffer.owner.close()

        self.push(give_back)
        return buffer

    def _allocate(self, end: str, size_bytes: int) -> Buffer:
        device = self.resources.gpu(end).device
        self.resources.free_idle(end)
        try:
            return new_buffer(device, (size_bytes,))
        except CudaError as error:
            if error.cause is not Cause.OUT_OF_GPU_MEMORY:
                raise
            raise MeasurementError.wrapping(
                error,
                f"Out of memory on {end}: {format_bytes(size_bytes)} requested, {format_bytes(device.free_bytes())} "
                "free. Free some, or choose a smaller size.",
            ) from error
