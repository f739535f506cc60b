"""The paths that NCCL takes between GPUs and to NICs, and the rates that follow for each node."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from typing import Literal, NamedTuple, cast

from msgspec.structs import replace

from gpuexplorer.core.ends import natural_order
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.grouping import group_values, grouped
from gpuexplorer.core.network import Network
from gpuexplorer.core.parts import Bridge, Gpu, LinkKind, Nic, by_host
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import BITS_PER_BYTE, format_figure
from gpuexplorer.routing.fair_share import Costs
from gpuexplorer.routing.hardware import find_gpu_spec, link_spec
from gpuexplorer.routing.hardware_table import HostSpec, hardware_table
from gpuexplorer.routing.nics import NearestNics
from gpuexplorer.routing.node_rates import Limit, Medium, NodeRates, nic_limit, slowest
from gpuexplorer.routing.rings import Ring, legs_of, packed, rings_through
from gpuexplorer.routing.routes import Hop, Path, Paths

_MOST_GPUS_PAIRED = 16  # in a larger node, all-to-all is taken to be as fast as a ring


class _Leg(NamedTuple):
    path: Path
    medium: Medium


@dataclass(frozen=True)
class NcclPaths:
    """For a topology in which every GPU's links have a speed."""

    topology: Topology
    paths: Paths
    host: HostSpec
    network: Network  # for a host that lists no NIC, and the rate of a NIC that states none
    redirecting: frozenset[str] = frozenset()  # PCIe switches with ACS on, which NCCL cannot see
    p2p_level: Literal["LOC", "PXB", "SYS"] = "PXB"  # NCCL_P2P_LEVEL: never, below a PCIe root, or anywhere
    gpudirect: bool = True
    sockets: bool = False
    _nodes_by_gpus: dict[tuple[int, ...], list[NodeRates]] = field(default_factory=dict, init=False, repr=False)

    def nodes(self, indices: Iterable[int]) -> Sequence[NodeRates]:
        """The rates of each node that these GPUs are in."""
        if (key := tuple(indices)) not in self._nodes_by_gpus:
            self._nodes_by_gpus[key] = self._nodes(list(map(self.topology.gpu, key)))
        return self._nodes_by_gpus[key]

    def _nodes(self, gpus: Sequence[Gpu]) -> list[NodeRates]:
        on_fabric = grouped(gpus, self._fabric)
        whole = all(self._fabric(each[0]) and all(self._allowed(each[0], gpu) for gpu in each) for each in on_fabric)
        return [self._node(members) for members in (on_fabric if whole else by_host(gpus))]

    def nic_gbps(self, nic: Nic) -> float:
        return nic.rate_gbit / BITS_PER_BYTE if nic.rate_gbit else self.network.nic_gbps

    @cached_property
    def nics(self) -> NearestNics:
        return NearestNics(self.topology, self.paths)

    def _fabric(self, gpu: Gpu) -> object:
        port = self.paths.fabric_port(gpu.id)
        switch = port and self.topology.parts[port.reached[0]]
        return switch.fabric if isinstance(switch, Bridge) else None

    def _allowed(self, src: Gpu, dst: Gpu) -> bool:
        return self.p2p_level != "LOC" and self.topology.can_access(src.index, dst.index) is not False

    def _node(self, gpus: Sequence[Gpu]) -> NodeRates:
        climbs = ([self._copy_gbps(hop) for hop in self.paths.climb(gpu.id)[:1]] for gpu in gpus)
        node = NodeRates(len(gpus), host_links_gbps=sum(min(each, default=math.inf) for each in climbs))
        node = self._with_nics(node, gpus)
        if len(gpus) == 1:
            return node
        rings = self._rings(gpus)
        ring = self._limit([leg for each in rings for leg in self._legs(legs_of(each))], len(rings))
        ids = tuple(gpu.id for gpu in gpus)
        ring = replace(ring, paths=ring.paths[: len(ids)])
        few = len(ids) <= _MOST_GPUS_PAIRED
        alltoall = self._limit(self._legs(permutations(ids, 2), ids), len(ids) - 1) if few else ring
        sendrecv = self._limit(self._legs(legs_of(ids), ids), 1)
        share = hardware_table().collectives.send_share
        alltoall, sendrecv = (each.times(share, f"{share:g}") for each in (alltoall, sendrecv))
        nvls = self._nvls(gpus) if ring.medium is Medium.NVLINK else None
        return replace(node, ring=ring, alltoall=alltoall, sendrecv=sendrecv, nvls=nvls, rings=tuple(rings))

    def _rings(self, gpus: Sequence[Gpu]) -> list[Ring]:
        by_id = {gpu.id: gpu for gpu in gpus}
        linked = {
            gpu.id: [
                other
                for link in self.topology.links_of(gpu.id)
                if link.kind is LinkKind.NVLINK and link.width != 0
                if (other := link.other_end(gpu.id)) in by_id and self._allowed(gpu, by_id[other])
            ]
            for gpu in gpus
        }
        rings = list(rings_through(linked))
        if not rings:
            # Neighbours in the PCIe tree follow each other, so that the ring uses each uplink once in each direction.
            waiting = sorted(by_id, key=lambda gpu: [natural_order(hop.src) for hop in self.paths.climb(gpu)[::-1]])
            order = [waiting.pop(0)]
            while waiting:
                order.append(next((gpu for gpu in linked[order[-1]] if gpu in waiting), waiting[0]))
                waiting.remove(order[-1])
            rings = [tuple(order), tuple(reversed(order))]
        return packed({ring: cast(Costs, self._loads(self._legs(legs_of(ring)))) for ring in rings})

    def _legs(self, pairs: Iterable[tuple[str, str]], relays: Sequence[str] = ()) -> list[_Leg]:
        return [self._leg(src, dst, relays) for src, dst in pairs]

    def _leg(self, src: str, dst: str, relays: Sequence[str]) -> _Leg:
        if nvlink := self._nvlink(src, dst):
            return _Leg(nvlink, Medium.NVLINK)
        relayed = [(*a, *b) for gpu in relays if (a := self._nvlink(src, gpu)) and (b := self._nvlink(gpu, dst))]
        if relayed:
            return _Leg(max(relayed, key=lambda path: min(hop.gbps or 0 for hop in path)), Medium.NVLINK)
        direct, staged = self.paths.direct(src, dst), self.paths.through_host(src, dst)
        if not (direct and staged):
            raise UnsupportedError(f"No link joins {src} and {dst}.")
        near = self.p2p_level == "SYS" or all(self.paths.is_pcie_switch(hop.dst) for hop in direct[:-1])
        if near and self._allowed(self._gpu(src), self._gpu(dst)):
            return _Leg(self.paths.direct(src, dst, self.redirecting) or direct, Medium.PCIE)
        return _Leg(staged, Medium.HOST_MEMORY)

    def _nvlink(self, src: str, dst: str) -> Path | None:
        allowed = src != dst and self._allowed(self._gpu(src), self._gpu(dst))
        return self.paths.over_nvlink(src, dst) if allowed else None

    def _gpu(self, part_id: str) -> Gpu:
        gpu = self.topology.parts[part_id]
        assert isinstance(gpu, Gpu)
        return gpu

    def _rate(self, hop: Hop, medium: Medium) -> tuple[float, float]:
        """A hop's rate, and the share of it that NCCL gets."""
        spec = hardware_table().collectives
        if hop.kind is LinkKind.CPU:
            staged = medium is Medium.HOST_MEMORY
            return (self.host.link_gbps, spec.shm_share) if staged else (self.host.peer_link_gbps, 1)
        if medium is Medium.NETWORK:
            return self._copy_gbps(hop), 1
        shares = {
            Medium.NVLINK: spec.ring_shares.get(hop.generation or 0, min(spec.ring_shares.values())),
            Medium.PCIE: spec.pcie_share,
            Medium.HOST_MEMORY: spec.shm_share,
        }
        return hop.gbps or math.inf, shares[medium]

    def _copy_gbps(self, hop: Hop) -> float:
        spec = link_spec(hop.kind, hop.generation)
        return hop.gbps * (spec.share if spec else 1) if hop.gbps else math.inf

    def _loads(self, legs: Iterable[_Leg]) -> dict[Hop, float]:
        """The part of each hop that 1 GB/s on every leg takes."""
        loads: dict[Hop, float] = defaultdict(float)
        for path, medium in legs:
            for hop in path:
                loads[hop] += 1 / math.prod(self._rate(hop, medium))
        return loads

    def _limit(self, legs: Sequence[_Leg], flows: int) -> Limit:
        """The sum of a GPU's equal flows, when the fullest hop is full."""
        loads = self._loads(legs)
        hop = max(loads, key=loads.__getitem__)
        medium = next(leg.medium for leg in legs if hop in leg.path)
        gbps, share = flows / loads[hop] if loads[hop] else math.inf, self._rate(hop, medium)[1]
        link = {LinkKind.NVLINK: "of NVLink", LinkKind.C2C: "of C2C", LinkKind.CPU: "between sockets"}
        words = f"{format_figure(gbps / share)} GB/s {link.get(hop.kind, 'of PCIe')}" + f" x {share:g}" * (share < 1)
        full = tuple(each for each, load in loads.items() if math.isclose(load, loads[hop]))
        words += " (through host memory)" * (medium is Medium.HOST_MEMORY)
        return Limit(gbps, medium, words, full, tuple(leg.path for leg in legs))

    def _nvls(self, gpus: Sequence[Gpu]) -> Limit | None:
        ports = [port for gpu in gpus if gpu.multicast and (port := self.paths.fabric_port(gpu.id))]
        if len(ports) < len(gpus):
            return None
        port = min(ports, key=lambda each: each.gbps or 0)
        if not (port.gbps and (share := hardware_table().collectives.nvls_shares.get(port.generation or 0))):
            return None
        words = f"{format_figure(port.gbps)} GB/s of NVLink x {share:g}"
        full = tuple(each for each in ports if each.gbps == port.gbps)
        paths = tuple((each, self.paths.reverse(each)) for each in ports)
        return Limit(port.gbps * share, Medium.NVLINK, words, full, paths)

    def _with_nics(self, node: NodeRates, gpus: Sequence[Gpu]) -> NodeRates:
        if any(map(self.nics.as_built, gpus)):
            node = self._with_own_nics(node, gpus)
        else:
            installed = Counter(gpu.host for gpu in self.topology.gpus)
            used = Counter(gpu.host for gpu in gpus)
            nics = sum(math.ceil(self.network.nics * count / installed[host]) for host, count in used.items())
            node = node.with_network(replace(self.network, nics=nics))
        return node.over_sockets() if self.sockets and node.nics else node

    def _with_own_nics(self, node: NodeRates, gpus: Sequence[Gpu]) -> NodeRates:
        """The NICs nearest to some GPU are used, each by the nearest GPU that has fewest others."""
        served: Counter[str] = Counter()
        legs, rates_gbps = [], {}
        for nic, near in group_values((nic, gpu) for gpu in gpus for nic in self.nics.up(gpu)).items():
            gpu = min(near, key=lambda each: (len(self.paths.direct(each.id, nic.id) or ()), served[each.id]))
            served[gpu.id] += 1
            spec = find_gpu_spec(gpu.name)
            direct = self.gpudirect and (spec is None or spec.pcie_peers)
            for src, dst in permutations((gpu.id, nic.id)):
                path = self.paths.direct(src, dst, self.redirecting) if direct else self.paths.through_host(src, dst)
                legs.append(_Leg(path or (), Medium.NETWORK if direct else Medium.HOST_MEMORY))
            rates_gbps[nic.id] = self.nic_gbps(nic)
        if not rates_gbps:
            return node
        reach = replace(self._limit(legs, 1), medium=Medium.NETWORK)
        least_gbps = min(rates_gbps.values())
        ports = tuple(self.paths.climb(nic)[0] for nic, gbps in rates_gbps.items() if gbps == least_gbps)
        port = replace(nic_limit(least_gbps), slowest=ports, paths=reach.paths)
        return replace(node, nics=len(rates_gbps), nic=slowest(port, reach))
