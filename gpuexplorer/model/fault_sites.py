"""Where in a topology each kind of fault can occur."""

from collections import defaultdict
from itertools import combinations

from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.parts import Gpu, LinkKind, Nic, NumaNode
from gpuexplorer.core.topology import Topology
from gpuexplorer.routing.hardware import working_generation
from gpuexplorer.routing.routes import Paths


class FaultSites:
    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.paths = Paths(topology)

    def pcie_links(self) -> dict[str, int]:
        """Each GPU and switch whose PCIe link carries a GPU's host copies, with that link's position."""
        hops = (hop for gpu in self.topology.gpus for hop in self.paths.climb(gpu.id))
        found = {hop.src: hop.links[0] for hop in hops if hop.kind is LinkKind.PCIE and hop.gbps}
        return dict(sorted(found.items(), key=lambda item: not item[0].startswith("gpu")))

    def narrower_widths(self) -> list[tuple[str, int]]:
        widths = {part: self.topology.links[position].width or 0 for part, position in self.pcie_links().items()}
        return [(part, max(1, width // 4)) for part, width in widths.items() if width > 1]

    def lower_generations(self) -> list[tuple[str, int]]:
        found = {part: working_generation(self.topology.links[at]) or 0 for part, at in self.pcie_links().items()}
        return [(part, max(1, generation - 2)) for part, generation in found.items() if generation > 1]

    def nvlink_losses(self) -> list[tuple[str, int]]:
        """Behind NVSwitches a fault belongs to a GPU, and in a mesh to a pair."""
        return [
            (part, max(1, sum(self.topology.links[position].width or 0 for position in positions) // 3))
            for part, positions in self.nvlinks().items()
            if part not in self.topology.parts or self.paths.fabric_port(part)
        ]

    def nvlinks(self) -> dict[str, list[int]]:
        """The positions of the NVLinks that are up, for each GPU and each directly linked pair."""
        found: dict[str, list[int]] = defaultdict(list)
        for position, link in enumerate(self.topology.links):
            if link.kind is LinkKind.NVLINK and link.width:
                ends = [part for end in (link.a, link.b) if isinstance(part := self.topology.parts.get(end), Gpu)]
                names = [gpu.id for gpu in sorted(ends, key=lambda gpu: gpu.index)]
                for name in dict.fromkeys(filter(None, [*names, "-".join(names)])):
                    found[name].append(position)
        return dict(found)

    def gpus(self) -> list[str]:
        return [gpu.id for gpu in self.topology.gpus]

    def nvlinked_gpus(self) -> list[str]:
        return [part for part in self.nvlinks() if part in self.topology.parts]

    def peer_switches(self) -> list[str]:
        """The PCIe switches that forward some peer copy without going to the root."""
        beneath: dict[str, list[Gpu]] = defaultdict(list)
        for gpu in self.topology.gpus:
            for hop in self.paths.climb(gpu.id):
                if self.paths.is_pcie_switch(hop.dst):
                    beneath[hop.dst].append(gpu)
        return [
            switch
            for switch, gpus in beneath.items()
            if any(self._turns_in(switch, *pair) for pair in combinations(gpus, 2))
        ]

    def remote_nodes(self) -> dict[str, str]:
        """For each GPU, a NUMA node on another socket of its host."""
        by_host = group_values((node.host, node) for node in self.topology.numa_nodes if node.cpus != "")
        found = {}
        for gpu in self.topology.gpus:
            home = self.topology.parts[self.paths.home(gpu.id)]
            assert isinstance(home, NumaNode)
            if remote := next((node for node in by_host.get(home.host, ()) if not share_socket(home, node)), None):
                found[gpu.id] = remote.id
        return found

    def peered_gpus(self) -> list[str]:
        gpus, can_access = self.topology.gpus, self.topology.can_access
        return [a.id for a in gpus if any(a is not b and can_access(a.index, b.index) is not False for b in gpus)]

    def switched_gpus(self) -> list[Gpu]:
        return [gpu for gpu in self.topology.gpus if self.paths.fabric_port(gpu.id)]

    def has_network(self) -> bool:
        """Whether some GPUs are joined only by a network."""
        gpus = self.topology.gpus
        return any(gpu.host != gpus[0].host and not self.paths.over_nvlink(gpus[0].id, gpu.id) for gpu in gpus)

    def nics(self) -> dict[str, Nic]:
        """The NICs that are up and carry traffic, by their names in lower case, as a fault spells them."""
        return {nic.id.lower(): nic for nic in self.topology.nics if not nic.down} if self.has_network() else {}

    def halved_nic_rates(self) -> list[tuple[str, int]]:
        return [(name, half) for name, nic in self.nics().items() if (half := int((nic.rate_gbit or 0) / 2))]

    def _turns_in(self, switch: str, a: Gpu, b: Gpu) -> bool:
        if self.topology.can_access(a.index, b.index) is False:
            return False
        return self.paths.direct(a.id, b.id) != self.paths.direct(a.id, b.id, frozenset([switch]))


def share_socket(a: NumaNode, b: NumaNode) -> bool:
    """Nodes whose sockets are unknown are taken to be sockets of their own."""
    return a is b or (a.socket is not None and a.socket == b.socket)
