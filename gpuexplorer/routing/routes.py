"""The path that data takes between two ends of a topology."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from gpuexplorer.core.parts import Bridge, BridgeKind, Gpu, LinkKind, NumaNode
from gpuexplorer.core.record import Record
from gpuexplorer.core.topology import Topology, once_per_topology
from gpuexplorer.routing.completion import as_built
from gpuexplorer.routing.hardware import link_gbps, working_generation

FABRIC = "the NVSwitches"  # all NVSwitches as one end of a hop; they are non-blocking


@dataclass(frozen=True, eq=False)
class Hop:
    """One direction of all the parallel links between two parts. There is one object for each, compared by identity."""

    src: str
    dst: str
    kind: LinkKind
    links: tuple[int, ...]
    reached: tuple[str, ...]  # `dst`, or the NVSwitches that FABRIC represents
    generation: int | None
    gbps: float | None


Path = tuple[Hop, ...]


class Route(Record, frozen=True):
    """What a cell's data crosses, and the most that its figure could be."""

    paths: tuple[Path, ...]  # one for each simultaneous copy, or each receiver of a multicast; none within a part
    bottleneck: tuple[Hop, ...]  # those that set the ceiling; none when memory does
    bottleneck_words: str
    ceiling_gbps: float | None  # in the figure's own convention; None for a latency, or when unknown


class Paths:
    """Finds paths in a completed topology. None means that no path is known."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._switches = {each.id: each.fabric for each in topology.bridges if each.kind is BridgeKind.NVSWITCH}
        self._in_vm = any(gpu.is_guest for gpu in topology.gpus)
        self._hops: dict[tuple[str, str, LinkKind], Hop] = {}
        self._uplinks: dict[str, Hop] = {}
        self._beside: dict[str, list[Hop]] = defaultdict(list)
        self._climbs: dict[str, Path] = {}
        self._between_nodes: dict[str, dict[str, Path]] = {}
        bundles: dict[tuple[str, str, LinkKind], list[int]] = defaultdict(list)
        for position, link in enumerate(topology.links):
            down = link.kind is LinkKind.NVLINK and link.width == 0
            if not down and link.a in topology.parts and link.b in topology.parts:
                a, b = (FABRIC if end in self._switches else end for end in (link.a, link.b))
                bundles[a, b, link.kind].append(position)
        for (a, b, kind), positions in bundles.items():
            self._add_hops(a, b, kind, tuple(positions))

    def reverse(self, hop: Hop) -> Hop:
        return self._hops[hop.dst, hop.src, hop.kind]

    def like(self, hop: Hop) -> Hop:
        """The hop between the same ends as one of another state of this machine."""
        return self._hops.get((hop.src, hop.dst, hop.kind), hop)

    def fabric_port(self, gpu: str) -> Hop | None:
        """A GPU's links to the NVSwitches, outwards."""
        return self._hops.get((gpu, FABRIC, LinkKind.NVLINK))

    def climb(self, part: str) -> Path:
        """From a part up to its NUMA node, by C2C or NVLink where there is one."""
        if part not in self._climbs:
            hops: list[Hop] = []
            while (hop := self._uplinks.get(hops[-1].dst if hops else part)) and hop not in hops:
                hops.append(hop)
            self._climbs[part] = tuple(hops)
        return self._climbs[part]

    def home(self, part: str) -> str:
        """The NUMA node above a part."""
        climb = self.climb(part)
        return climb[-1].dst if climb else part

    def is_pcie_switch(self, part_id: str) -> bool:
        part = self._topology.parts.get(part_id)
        return isinstance(part, Bridge) and part.kind is BridgeKind.PCIE_SWITCH

    def over_nvlink(self, src: str, dst: str) -> Path | None:
        if direct := self._hops.get((src, dst, LinkKind.NVLINK)):
            return (direct,)
        out, back = self.fabric_port(src), self.fabric_port(dst)
        if out and back and self._switches[out.reached[0]] == self._switches[back.reached[0]]:
            return out, self.reverse(back)
        return None

    def direct(self, src: str, dst: str, redirecting: frozenset[str] = frozenset()) -> Path | None:
        """The path of a peer or host copy. A `redirecting` PCIe switch sends it on upwards, not across."""
        if nvlink := self.over_nvlink(src, dst):
            return nvlink
        up, down = self.climb(src), self.climb(dst)
        depths = {hop.dst: depth for depth, hop in enumerate(down, 1)}
        for height, hop in enumerate(up, 1):
            if hop.dst in depths and hop.dst not in redirecting:
                return up[:height] + self._descend(down[: depths[hop.dst]])
            if hop.dst in depths:
                redirecting |= {above.dst for above in up[height:] if self.is_pcie_switch(above.dst)}
        return self.through_host(src, dst)

    def through_host(self, src: str, dst: str) -> Path | None:
        """Up to the source's NUMA node, across to the destination's, and down."""
        across = self._from_node(self.home(src)).get(self.home(dst))
        return None if across is None else self.climb(src) + across + self._descend(self.climb(dst))

    def _descend(self, climb: Sequence[Hop]) -> Path:
        return tuple(self.reverse(hop) for hop in reversed(climb))

    def _from_node(self, start: str) -> dict[str, Path]:
        if start not in self._between_nodes:
            found: dict[str, Path] = {start: ()}
            waiting = deque([start])
            while waiting:
                node = waiting.popleft()
                for hop in self._beside[node]:
                    if hop.dst not in found:
                        found[hop.dst] = (*found[node], hop)
                        waiting.append(hop.dst)
            self._between_nodes[start] = found
        return self._between_nodes[start]

    def _add_hops(self, a: str, b: str, kind: LinkKind, positions: tuple[int, ...]) -> None:
        parts, links = self._topology.parts, [self._topology.links[position] for position in positions]
        speeds = [link_gbps(link) for link in links]
        # A hypervisor emulates the speeds of its bridges; only the GPU's own link is real.
        virtual = self._in_vm and kind is LinkKind.PCIE and not isinstance(parts.get(b), Gpu)
        gbps = None if virtual or None in speeds else sum(filter(None, speeds))
        switches = tuple(end for link in links for end in (link.a, link.b) if end in self._switches)
        for src, dst in pairwise((a, b, a)):
            reached = switches if dst == FABRIC else (dst,)
            self._hops[src, dst, kind] = Hop(src, dst, kind, positions, reached, working_generation(links[0]), gbps)
        if kind is LinkKind.CPU:
            self._beside[a].append(self._hops[a, b, kind])
            self._beside[b].append(self._hops[b, a, kind])
        elif kind in (LinkKind.PCIE, LinkKind.ON_CHIP):
            self._uplinks.setdefault(b, self._hops[b, a, kind])
        elif isinstance(parts.get(a), NumaNode):
            self._uplinks[b] = self._hops[b, a, kind]


@once_per_topology
def paths_as_built(topology: Topology) -> Paths:
    """With every link at its full width."""
    return Paths(as_built(topology))
