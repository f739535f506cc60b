"""The paths that data takes in a model, including the effects of hidden faults."""

from msgspec.structs import replace

from gpuexplorer.core.ends import HOST
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.parts import Bridge, BridgeKind, Link, LinkKind, NumaNode
from gpuexplorer.model.fault_sites import share_socket
from gpuexplorer.model.machine_spec import MachineSpec
from gpuexplorer.routing.hardware import link_gbps
from gpuexplorer.routing.routes import Hop, Path, Paths

_RETRYING_SHARE = 0.7  # assumed; data is striped over a GPU's links, so one that retries holds up the rest


class ModelRoutes:
    def __init__(self, machine_spec: MachineSpec) -> None:
        self._machine_spec = machine_spec
        self._parts = machine_spec.topology.parts
        links = (
            replace(link, max_generation=link.generation) if position in machine_spec.slow_links else link
            for position, link in enumerate(machine_spec.topology.links)
        )
        slowed = (
            _retrying(link)
            if link.kind is LinkKind.NVLINK and not machine_spec.retrying.keys().isdisjoint((link.a, link.b))
            else link
            for link in links
        )
        self.paths = Paths(replace(machine_spec.topology, links=tuple(slowed)))

    def place(self, end: str, initiator: str) -> str:
        """The part that holds an end's memory."""
        place = self._machine_spec.pinned_on.get(initiator) or self.paths.home(initiator) if end == HOST else end
        if place not in self._machine_spec.memory_peaks_gbps:
            raise UnsupportedError(f"This model has no memory at {end}.")
        return place

    def is_host(self, part: str) -> bool:
        return isinstance(self._parts[part], NumaNode)

    def is_root(self, part_id: str) -> bool:
        part = self._parts.get(part_id)
        return isinstance(part, Bridge) and part.kind is BridgeKind.PCIE_ROOT

    def direct(self, src: str, dst: str) -> Path:
        return () if src == dst else _found(self.paths.direct(src, dst, self._machine_spec.redirecting), src, dst)

    def through_host(self, src: str, dst: str) -> Path:
        return _found(self.paths.through_host(src, dst), src, dst)

    def crosses_sockets(self, hop: Hop) -> bool:
        if hop.kind is not LinkKind.CPU:
            return False
        a, b = self._parts[hop.src], self._parts[hop.dst]
        return not (isinstance(a, NumaNode) and isinstance(b, NumaNode) and share_socket(a, b))


def _retrying(link: Link) -> Link:
    return replace(link, stated_gbps=_RETRYING_SHARE * (link_gbps(link) or 0) or None)


def _found(path: Path | None, src: str, dst: str) -> Path:
    if path is None:
        raise UnsupportedError(f"Only a network joins {src} and {dst}, and a copy cannot cross one.")
    return path
