"""What a copy must have to itself, so that others can run beside it without changing its figure."""

from collections.abc import Hashable
from functools import cache

from gpuexplorer.core.ends import HOST
from gpuexplorer.core.experiment import Engine, Transfer
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.parts import Gpu, LinkKind, NumaNode
from gpuexplorer.core.topology import Topology
from gpuexplorer.routing.routes import FABRIC, Path, Paths

_UNKNOWN_FABRIC = "whatever joins hosts"


class Sharing:
    """A copy takes its GPUs, both directions of its links, and the host bridges and NUMA nodes on its way.

    PCIe switches and NVSwitches are non-blocking. A copy whose route is unknown takes every GPU of its hosts.
    """

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self.paths = Paths(topology)
        self._gpus = {gpu.id: gpu for gpu in topology.gpus}
        self._of_host = group_values((gpu.host, _physical(gpu)) for gpu in topology.gpus)
        self._between = cache(self._find)

    def taken_by(self, transfer: Transfer) -> frozenset[Hashable]:
        if transfer.group:
            return frozenset(_physical(self._gpus[gpu]) for gpu in transfer.group)
        ends = (transfer.src, transfer.dst)
        return self._between(min(ends), max(ends), transfer.engine is Engine.STAGED)

    def _find(self, a: str, b: str, staged: bool) -> frozenset[Hashable]:
        gpus = [self._gpus[end] for end in (a, b) if end in self._gpus]
        taken: set[Hashable] = set(map(_physical, gpus))
        if a == b:
            return frozenset(taken)
        # The driver chooses where a staged copy's host memory is.
        if staged or not (path := self._known_path(a, b, gpus)):
            hosts = {gpu.host for gpu in gpus}
            everyone = (gpu for host in hosts for gpu in self._of_host[host])
            return frozenset([*everyone, *[_UNKNOWN_FABRIC] * (len(hosts) > 1)])
        passed = (part for hop in path for part in (hop.src, hop.dst))
        taken.update(part for part in passed if part != FABRIC and not self.paths.is_pcie_switch(part))
        return frozenset(taken.union(hop.links for hop in path))

    def _known_path(self, a: str, b: str, gpus: list[Gpu]) -> Path | None:
        path = self.paths.over_nvlink(a, b)
        if not path:
            homes = [self.paths.home(gpu.id) for gpu in gpus]
            # A hypervisor makes up the PCIe tree and the NUMA nodes.
            if not all(isinstance(self._topology.parts[home], NumaNode) for home in homes) or gpus[0].is_guest:
                return None
            path = self.paths.direct(a, homes[0] if b == HOST else b)
        links = (self._topology.links[hop.links[0]] for hop in path or ())
        return None if any(link.inferred and link.kind is LinkKind.NVLINK for link in links) else path


def _physical(gpu: Gpu) -> str:
    """Ranks that share a GPU list it once each."""
    return gpu.uuid or gpu.id
