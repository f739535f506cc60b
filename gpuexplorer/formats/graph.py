"""Putting a topology's graph together, for the readers that learn of its parts."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import combinations

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.grouping import connected_components, group_values
from gpuexplorer.core.parts import Bridge, BridgeKind, Gpu, Link, LinkKind, Nic, NumaNode, StatedRelation
from gpuexplorer.core.topology import MAX_GPUS, Topology
from gpuexplorer.formats.reading import check_gpu_count

MOST_NVLINKS_A_GPU = 18
MAX_NUMA_NODES = 2 * MAX_GPUS
MAX_NUMA_NODES_A_HOST = 128

_ID_STEMS = {BridgeKind.PCIE_ROOT: "root", BridgeKind.PCIE_SWITCH: "switch", BridgeKind.NVSWITCH: "nvswitch"}


class Graph:
    """Collects parts and links, and gives every part an id of its own."""

    def __init__(self) -> None:
        self.gpus: list[Gpu] = []
        self.numa_nodes: list[NumaNode] = []
        self.nics: list[Nic] = []
        self.bridges: list[Bridge] = []
        self.links: list[Link] = []
        self._bridge_counts: Counter[BridgeKind] = Counter()
        self._nic_names: Counter[str] = Counter()

    def add_bridge(self, kind: BridgeKind, bus_id: str | None = None, host: str | None = None) -> str:
        self.bridges.append(Bridge(f"{_ID_STEMS[kind]}{self._bridge_counts[kind]}", kind, bus_id, host))
        self._bridge_counts[kind] += 1
        return self.bridges[-1].id

    def add_root(self, node_id: str | None, host: str | None = None, *, inferred: bool) -> str:
        root = self.add_bridge(BridgeKind.PCIE_ROOT, host=host)
        if node_id:
            self.links.append(Link(node_id, root, LinkKind.ON_CHIP, inferred=inferred))
        return root

    def add_nic(
        self, name: str | None, bus_id: str | None = None, host: str | None = None, *, rdma: bool | None = None
    ) -> str:
        """A NIC without a name is `nic0`, and the second `mlx5_0` is `mlx5_0#2`."""
        wanted = name or f"nic{len(self.nics)}"
        self._nic_names[wanted] += 1
        count = self._nic_names[wanted]
        self.nics.append(Nic(wanted if count == 1 else f"{wanted}#{count}", name, bus_id, host, rdma=rdma))
        return self.nics[-1].id

    def add_nvlinks_from_pairs(self, widths: Mapping[tuple[str, str], int]) -> None:
        """If a GPU's pairs add up to more links than it has, they share links through an NVSwitch."""
        by_gpu = group_values((gpu, width) for pair, width in widths.items() for gpu in pair)
        switched: set[str] = set()
        for island in connected_components(by_gpu, widths):
            if len(island) > 2 and any(sum(by_gpu[gpu]) > MOST_NVLINKS_A_GPU for gpu in island):
                switch = self.add_bridge(BridgeKind.NVSWITCH)
                self.links += [
                    Link(switch, gpu, LinkKind.NVLINK, width=max(by_gpu[gpu]), inferred=True) for gpu in island
                ]
                switched.update(island)
        self.links += [
            Link(a, b, LinkKind.NVLINK, width=width) for (a, b), width in widths.items() if a not in switched
        ]

    def topology(self, stated_relations: Iterable[StatedRelation] = ()) -> Topology:
        check_gpu_count(len(self.gpus))
        topology = Topology(
            gpus=tuple(sorted(self.gpus, key=lambda gpu: gpu.index)),
            numa_nodes=tuple(sorted(self.numa_nodes, key=lambda node: node.index)),
            nics=tuple(self.nics),
            bridges=tuple(self.bridges),
            links=(*self.links, *self._cpu_links()),
            stated_relations=tuple(stated_relations),
        )
        if len(topology.parts) < len(self.gpus) + len(self.numa_nodes) + len(self.nics) + len(self.bridges):
            raise ExplorerError("It gives two parts of the machine the same name or number.")
        return topology

    def _cpu_links(self) -> list[Link]:
        """No source says how NUMA nodes are wired, so those of one host are taken to be neighbours."""
        by_host = group_values((node.host, node.id) for node in sorted(self.numa_nodes, key=lambda node: node.index))
        if len(self.numa_nodes) > MAX_NUMA_NODES or any(len(ids) > MAX_NUMA_NODES_A_HOST for ids in by_host.values()):
            raise ExplorerError(
                f"It has too many NUMA nodes: the limit is {MAX_NUMA_NODES_A_HOST} a host, {MAX_NUMA_NODES:,} in all."
            )
        return [Link(a, b, LinkKind.CPU, inferred=True) for ids in by_host.values() for a, b in combinations(ids, 2)]
