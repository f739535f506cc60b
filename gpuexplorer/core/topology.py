"""A machine as a graph: NUMA nodes, PCIe roots and switches, GPUs, NICs, NVSwitches and their links."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Concatenate, ParamSpec, TypeVar

from gpuexplorer.core.display import Displayable
from gpuexplorer.core.ends import gpu_end
from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.health import KernelEvent
from gpuexplorer.core.parts import Bridge, BridgeKind, Gpu, Link, LinkKind, Nic, NumaNode, Peering, StatedRelation
from gpuexplorer.core.ranks import Rank
from gpuexplorer.core.record import Record

P = ParamSpec("P")
T = TypeVar("T")
Part = Gpu | NumaNode | Nic | Bridge

MAX_GPUS = 1024


class Topology(Record, Displayable, frozen=True, dict=True):
    """What is known of a machine. The PCIe tree runs NUMA node, root, switches, device; any of it may be missing."""

    gpus: tuple[Gpu, ...] = ()
    numa_nodes: tuple[NumaNode, ...] = ()
    nics: tuple[Nic, ...] = ()
    bridges: tuple[Bridge, ...] = ()
    links: tuple[Link, ...] = ()
    peerings: tuple[Peering, ...] = ()
    stated_relations: tuple[StatedRelation, ...] = ()
    driver_version: str | None = None
    cuda_version: str | None = None
    notes: tuple[str, ...] = ()
    ranks: tuple[Rank, ...] = ()  # of an MPI job
    gpus_hidden: bool | None = None  # whether the source was given only some of the machine's GPUs
    hidden_nvlinks: tuple[Link, ...] = ()  # to GPUs that it was not given, so `b` is a bus id
    kernel_events: tuple[KernelEvent, ...] | None = None  # None if no kernel log was read

    def relation(self, a: int | str, b: int | str) -> str | None:
        """nvidia-smi's word for how two GPUs or NICs connect (`NV2`, `PIX`, ... `SYS`), or None if unknown."""
        a, b = self._device_id(a), self._device_id(b)
        if a == b:
            return "X"
        if stated := self._stated.get((a, b)) or self._stated.get((b, a)):
            return stated
        if count := self.nvlinks_between(a, b):
            return f"NV{count}"
        return self._pcie_relation(a, b)

    def can_access(self, src: int, dst: int) -> bool | None:
        """Whether GPU `src` can address the memory of GPU `dst`, or None if unknown."""
        return self.peering(src, dst).access

    def peering(self, src: int, dst: int) -> Peering:
        if self.gpu(src) is self.gpu(dst):
            return Peering(src, dst, access=True, atomics=True)
        return self._peerings.get((src, dst)) or Peering(src, dst)

    def gpu(self, index: int) -> Gpu:
        part = self.parts.get(gpu_end(index))
        if not isinstance(part, Gpu):
            raise ExplorerError(f"There is no GPU {index!r}: this machine has {len(self.gpus)}.")
        return part

    @cached_property
    def parts(self) -> dict[str, Part]:
        everything: tuple[Part, ...] = (*self.numa_nodes, *self.bridges, *self.gpus, *self.nics)
        return {part.id: part for part in everything}

    def links_of(self, part_id: str) -> list[Link]:
        return self._links_by_part.get(part_id, [])

    def pcie_ancestors(self, part_id: str) -> list[str]:
        """The switches, root and NUMA node above a part, nearest first."""
        ancestors: list[str] = []
        while (parent := self._pcie_parents.get(part_id)) and parent not in ancestors:
            ancestors.append(part_id := parent)
        return ancestors

    def is_placed(self, part_id: str) -> bool:
        """Whether the source says where in the PCIe tree a device sits, and not only what its own link is."""
        above = self.pcie_ancestors(part_id)
        guessed = all(link.inferred for link in self.links_of(part_id) if link.kind is LinkKind.PCIE)
        return bool(above) and not (len(above) == 1 and guessed and not self.stated_relations)

    def part_of(self, event: KernelEvent) -> str | None:
        """The GPU or NVSwitch that logged it, if that is certain."""
        if event.gpu is not None:
            return gpu_end(event.gpu) if gpu_end(event.gpu) in self.parts else None
        found = [gpu.id for gpu in self.gpus if event.uuid and gpu.uuid == event.uuid] or [
            part.id
            for part in self._by_address.get(event.bus_id or "", ())
            if not (isinstance(part, Gpu) and event.uuid and part.uuid and not part.mig)
        ]
        return found[0] if len(found) == 1 else None

    def nvlinks_wired(self, part_id: str) -> int:
        return sum(link.width or 0 for link in self.links_of(part_id) if link.kind is LinkKind.NVLINK)

    def nvlinks_up(self, gpu: Gpu) -> int | None:
        """As the GPU reports them, or else as its links add up."""
        return (self.nvlinks_wired(gpu.id) or None) if gpu.nvlinks_up is None else gpu.nvlinks_up

    def nvlinks_between(self, a: str, b: str) -> int:
        """How many NVLinks carry traffic between two parts, directly or through NVSwitches."""
        direct = self._nvlink_widths[a][b] if a in self._nvlink_widths else 0
        return direct + sum(min(widths[a], widths[b]) for widths in self._fabrics_by_part.get(a, []))

    def _device_id(self, device: int | str) -> str:
        if not isinstance(device, str):
            return self.gpu(device).id
        for name in (device, device.lower(), self._nic_aliases.get(device)):
            if name in self.parts:
                return name
        raise unknown_name("device", device, self.parts)

    def _pcie_relation(self, a: str, b: str) -> str | None:
        above_a, above_b = self.pcie_ancestors(a), self.pcie_ancestors(b)
        shared = next((part for part in above_a if part in above_b), None)
        if shared is None:
            node_a, node_b = self._numa_id(a), self._numa_id(b)
            return "SYS" if node_a and node_b and node_a != node_b else None
        meeting = self.parts[shared]
        if not isinstance(meeting, Bridge):
            return "NODE"
        if meeting.kind is BridgeKind.PCIE_ROOT:
            return "PHB"
        return "PIX" if above_a[0] == above_b[0] else "PXB"

    def _numa_id(self, part_id: str) -> str | None:
        near = [*self.pcie_ancestors(part_id), *(link.a for link in self.links_of(part_id))]
        return next((other for other in near if isinstance(self.parts.get(other), NumaNode)), None)

    @cached_property
    def _links_by_part(self) -> dict[str, list[Link]]:
        by_part = defaultdict(list)
        for link in self.links:
            by_part[link.a].append(link)
            by_part[link.b].append(link)
        return dict(by_part)

    @cached_property
    def _by_address(self) -> dict[str, list[Gpu | Bridge]]:
        parts: tuple[Gpu | Bridge, ...] = (*self.gpus, *self.bridges)
        return group_values((part.bus_id, part) for part in parts if part.bus_id)

    @cached_property
    def _pcie_parents(self) -> dict[str, str]:
        return {link.b: link.a for link in self.links if link.kind in (LinkKind.PCIE, LinkKind.ON_CHIP)}

    @cached_property
    def _nvlink_widths(self) -> dict[str, Counter[str]]:
        widths: dict[str, Counter[str]] = defaultdict(Counter)
        for link in self.links:
            if link.kind is LinkKind.NVLINK:
                widths[link.a][link.b] += link.width or 0
                widths[link.b][link.a] += link.width or 0
        return dict(widths)

    @cached_property
    def _fabrics_by_part(self) -> dict[str, list[Counter[str]]]:
        """The NVSwitches of one `fabric` act as one. It counts each GPU's links to it."""
        fabrics: dict[object, Counter[str]] = defaultdict(Counter)
        for bridge in self.bridges:
            if bridge.kind is BridgeKind.NVSWITCH:
                fabrics[bridge.fabric].update(self._nvlink_widths.get(bridge.id, {}))
        by_part = group_values((part_id, widths) for widths in fabrics.values() for part_id in widths)
        return dict(by_part)

    @cached_property
    def _peerings(self) -> dict[tuple[int, int], Peering]:
        return {(peering.src, peering.dst): peering for peering in self.peerings}

    @cached_property
    def _stated(self) -> dict[tuple[str, str], str]:
        return {(stated.a, stated.b): stated.word for stated in self.stated_relations}

    @cached_property
    def _nic_aliases(self) -> dict[str, str]:
        return {nic.device: nic.id for nic in self.nics if nic.device}


def once_per_topology(compute: Callable[Concatenate[Topology, P], T]) -> Callable[Concatenate[Topology, P], T]:
    """Keeps each result with the topology that it was computed from. Further arguments must be hashable."""

    @wraps(compute)
    def kept(topology: Topology, /, *args: P.args, **kwargs: P.kwargs) -> T:
        results: dict[object, T] = vars(topology).setdefault("_results", {})
        if (key := (compute, args, *kwargs.items())) not in results:
            results[key] = compute(topology, *args, **kwargs)
        return results[key]

    return kept
