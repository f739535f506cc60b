"""Connecting every device to a NUMA node, in the simplest tree that fits what the source stated."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import combinations, count
from typing import TypeVar

from msgspec.structs import replace

from gpuexplorer.core.ends import numa_end
from gpuexplorer.core.hardware import find_gpu_spec
from gpuexplorer.core.parts import Bridge, BridgeKind, Gpu, Link, LinkKind, Nic, NumaNode
from gpuexplorer.core.topology import Topology

T = TypeVar("T")

# How far apart nvidia-smi's words put two devices.
_DISTANCES = {"PIX": 0, "PXB": 1, "PHB": 2, "NODE": 3, "SYS": 4}
_PIX, _PXB, _PHB, _NODE, _SYS = _DISTANCES.values()
_MOST_MESHED_NODES = 16
_C2C_LINKS_OF_A_CPU = 10


def with_host_tree(topology: Topology) -> Topology:
    return _Tree(topology).grown()


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


class _Tree:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._nodes = {node.id: node for node in topology.numa_nodes}
        self._bridges = list(topology.bridges)
        self._links = list(topology.links)
        self._residents: dict[str, list[str]] = defaultdict(list)
        self._numbers = {word: count() for word in ("numa", "root", "switch")}
        self._taken = {
            *topology.parts,
            *(numa_end(gpu.numa_node) for gpu in topology.gpus if gpu.numa_node is not None),
        }
        self._distances: dict[str, dict[str, int]] = defaultdict(dict)
        for stated in topology.stated_relations:
            if stated.word in _DISTANCES:
                self._distances[stated.a][stated.b] = self._distances[stated.b][stated.a] = _DISTANCES[stated.word]

    def grown(self) -> Topology:
        devices: list[Gpu | Nic] = [*self._topology.gpus, *self._topology.nics]
        loose = []
        for device in devices:
            if node := self._node_above(device):
                self._residents[node].append(device.id)
            if not node or (_has_c2c(device) and not self._has_fast_uplink(device)):
                loose.append(device)
        for cluster in self._clusters(loose, _PHB):
            self._attach(cluster)
        self._join_nodes()
        return replace(
            self._topology,
            numa_nodes=tuple(self._nodes.values()),
            bridges=tuple(self._bridges),
            links=tuple(self._links),
        )

    def _node_above(self, device: Gpu | Nic) -> str | None:
        near = [*self._topology.pcie_ancestors(device.id), *(link.a for link in self._topology.links_of(device.id))]
        return next((part for part in near if part in self._nodes), None)

    def _has_fast_uplink(self, device: Gpu | Nic) -> bool:
        return any(
            link.a in self._nodes and link.kind is not LinkKind.PCIE for link in self._topology.links_of(device.id)
        )

    def _top(self, device: Gpu | Nic) -> str:
        return [device.id, *self._topology.pcie_ancestors(device.id)][-1]

    def _clusters(self, devices: Sequence[Gpu | Nic], distance: int) -> list[list[Gpu | Nic]]:
        """Groups of devices that are this near each other, or that already hang from one bridge."""
        leaders: dict[str, str] = {}

        def leader(part: str) -> str:
            while part in leaders:
                part = leaders[part]
            return part

        tops = {device.id: device.id if _has_c2c(device) else self._top(device) for device in devices}
        for device in devices:
            for other, apart in self._distances[device.id].items():
                if apart <= distance and other in tops and leader(tops[other]) != leader(tops[device.id]):
                    leaders[leader(tops[other])] = leader(tops[device.id])
        return grouped(devices, lambda device: leader(tops[device.id]))

    def _attach(self, cluster: list[Gpu | Nic]) -> None:
        node = self._node_above(cluster[0]) or self._choose_node(cluster)
        self._residents[node] += [device.id for device in cluster if device.id not in self._residents[node]]
        for device in filter(_has_c2c, cluster):
            self._link(node, device.id, LinkKind.C2C)
        on_pcie = [device for device in cluster if not _has_c2c(device)]
        roots = {top for top in map(self._top, on_pcie) if self._is_root(top)}
        for root in sorted(roots):
            self._link(node, root, LinkKind.ON_CHIP)
        if rootless := [device for device in on_pcie if self._top(device) not in roots]:
            root = min(roots) if roots else self._add_bridge(BridgeKind.PCIE_ROOT, node)
            for branch in self._clusters(rootless, _PXB):
                self._hang(root, branch)

    def _hang(self, root: str, branch: list[Gpu | Nic]) -> None:
        twigs = [list(dict.fromkeys(map(self._top, twig))) for twig in self._clusters(branch, _PIX)]
        trunk = self._add_bridge(BridgeKind.PCIE_SWITCH, root) if len(twigs) > 1 else root
        for tops in twigs:
            alone = len(twigs) == len(tops) == 1
            parent = trunk if alone else self._add_bridge(BridgeKind.PCIE_SWITCH, trunk)
            for top in tops:
                self._link(parent, top, LinkKind.PCIE)

    def _choose_node(self, cluster: list[Gpu | Nic]) -> str:
        host, gpus = cluster[0].host, [device for device in cluster if isinstance(device, Gpu)]
        for gpu in gpus:
            if gpu.numa_node is not None:
                node = NumaNode(gpu.numa_node, host=host, cpus=gpu.cpu_affinity)
                return self._nodes.setdefault(node.id, node).id
        cpus = next((gpu.cpu_affinity for gpu in gpus if gpu.cpu_affinity), None)
        candidates = [node for node in self._nodes.values() if node.host in (host, None) and node.cpus != ""]
        if same_cpus := [node for node in candidates if cpus and node.cpus == cpus]:
            return same_cpus[0].id
        apart = {node.id: self._distance(cluster, node.id) for node in candidates if not (cpus and node.cpus)}
        if near := [node for node, distance in apart.items() if distance is not None and distance < _SYS]:
            return near[0]
        if free := [node for node, distance in apart.items() if distance is None and self._has_room(node, cluster[0])]:
            return free[0]
        node = NumaNode(self._number("numa"), host=host, cpus=cpus)
        return self._nodes.setdefault(node.id, node).id

    def _distance(self, cluster: list[Gpu | Nic], node: str) -> int | None:
        stated = (self._distances[device.id].get(other) for device in cluster for other in self._residents[node])
        return min((distance for distance in stated if distance is not None), default=None)

    def _has_room(self, node: str, device: Gpu | Nic) -> bool:
        spec = find_gpu_spec(device.name) if isinstance(device, Gpu) else None
        return not spec or (len(self._residents[node]) + 1) * spec.c2c_links <= _C2C_LINKS_OF_A_CPU

    def _join_nodes(self) -> None:
        joined = {end for link in self._links if link.kind is LinkKind.CPU for end in (link.a, link.b)}
        in_use = (node for node in self._nodes.values() if node.cpus != "" or self._residents[node.id])
        for nodes in grouped(in_use, lambda node: node.host):
            meshed = len(nodes) <= _MOST_MESHED_NODES
            for a, b in combinations(nodes, 2) if meshed else ((nodes[0], other) for other in nodes[1:]):
                if a.id not in joined or b.id not in joined:
                    self._link(a.id, b.id, LinkKind.CPU)

    def _is_root(self, part_id: str) -> bool:
        part = self._topology.parts.get(part_id)
        return isinstance(part, Bridge) and part.kind is BridgeKind.PCIE_ROOT

    def _add_bridge(self, kind: BridgeKind, parent: str) -> str:
        is_root = kind is BridgeKind.PCIE_ROOT
        word = "root" if is_root else "switch"
        above = self._nodes.get(parent) or next(bridge for bridge in reversed(self._bridges) if bridge.id == parent)
        self._bridges.append(bridge := Bridge(f"{word}{self._number(word)}", kind, host=above.host))
        self._link(parent, bridge.id, LinkKind.ON_CHIP if is_root else LinkKind.PCIE)
        return bridge.id

    def _number(self, word: str) -> int:
        return next(number for number in self._numbers[word] if f"{word}{number}" not in self._taken)

    def _link(self, a: str, b: str, kind: LinkKind) -> None:
        self._links.append(Link(a, b, kind, inferred=True))


def _has_c2c(device: Gpu | Nic) -> bool:
    if not isinstance(device, Gpu) or device.c2c is False:
        return False
    spec = find_gpu_spec(device.name)
    return bool(device.c2c or (spec and spec.c2c_links))
