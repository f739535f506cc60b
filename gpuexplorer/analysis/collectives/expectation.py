"""The slowest and the fastest nodes that a job may have run on, given what is known of them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from dataclasses import replace as with_fields
from functools import cache

from msgspec.structs import replace

from gpuexplorer.core.collectives import Collective
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.network import Network
from gpuexplorer.core.parts import Gpu, LinkKind, by_host
from gpuexplorer.core.topology import Topology, once_per_topology
from gpuexplorer.model.assumptions import spec_of_topology
from gpuexplorer.model.link_rates import nccl_paths
from gpuexplorer.routing.collective_rates import Prediction, fastest, predictions
from gpuexplorer.routing.hardware import GPUS_OF_A_BOARD, GPUS_OF_A_SMALL_BOARD, find_gpu_spec
from gpuexplorer.routing.hardware_table import GpuSpec, hardware_table
from gpuexplorer.routing.inferred_nvlinks import states_nvlinks
from gpuexplorer.routing.nccl_paths import NcclPaths
from gpuexplorer.routing.node_rates import Medium, NodeRates

MOST_GPUS_OF_A_HOST = 32

_GPUS_OF_A_RACK = 72
_NARROWEST_SLOT = 0.25  # of a card's own PCIe rate
_SLOWEST_RDMA = Network(1, 100)  # that is sold with NVLink boards
_SLOWEST_ETHERNET = Network(1, 1)
_UNNAMED_CARDS = "T4", "H100 PCIe"  # the slowest and the fastest that a GPU may be
_UNNAMED_BRIDGED = "Quadro RTX 6000", "A40", "H100 NVL"
_UNNAMED_BOARDS = "A800", "B200"
_ALIKE_UNNAMED = Collective.ALL_GATHER, Collective.ALLTOALL, Collective.SENDRECV

_NETWORK = "The network is unknown: give a node's NICs and their Gbit/s, as in --network 8x400."
_WIRING = "The GPUs' links are unknown: use `check --expect`, or run on all of them and add `nvidia-smi topo -m`."
_SLOTS = "The PCIe slots may be slower than the cards: add NCCL's or hwloc's topology XML, or use `check --expect`."
_MODEL = "The GPUs' model is unknown: add any output that names it, or use `check --expect`."
_DOMAIN = "It is unknown whether NVLink joins the trays: run with NCCL_DEBUG=INFO, or give --expect gb200-nvl72."
_SUBSET = "It is unknown which of a node's GPUs and NICs were used: run on all its GPUs."


@dataclass(frozen=True)
class Expectation:
    slowest: Sequence[NodeRates]
    fastest: Sequence[NodeRates]
    doubts: tuple[str, ...] = ()  # why the two differ, each with what would settle it
    assumptions: tuple[str, ...] = ()
    floor: Sequence[NodeRates] = ()  # what holds without any assumption; only a figure far below this fails

    def least(self, collective: Collective | None, size_bytes: int) -> Prediction:
        """The slowest nodes, by the algorithm that every NCCL has."""
        return plainest(collective, self.slowest, size_bytes)

    def most(self, collective: Collective | None, size_bytes: int, *, ring_only: bool = False) -> Prediction:
        return best(collective, self.fastest, size_bytes, ring_only=ring_only)


def plainest(collective: Collective | None, nodes: Sequence[NodeRates], size_bytes: int) -> Prediction:
    """A collective that is not named may be any of several."""
    found = (predictions(each, nodes)[0] for each in ([collective] if collective else _ALIKE_UNNAMED))
    return min(found, key=lambda each: each.bus_gbps(size_bytes))


def best(
    collective: Collective | None, nodes: Sequence[NodeRates], size_bytes: int, *, ring_only: bool = False
) -> Prediction:
    return fastest(predictions(collective or _ALIKE_UNNAMED[0], nodes)[: 1 if ring_only else None], size_bytes)


@once_per_topology
def shows_links(topology: Topology) -> bool:
    """Whether its links say more than its GPUs' names do. A PCIe tree alone says nothing of an NVLink board."""
    on_boards = all((spec := find_gpu_spec(gpu.name)) and spec.board for gpu in topology.gpus)
    linked = any(topology.is_placed(gpu.id) or topology.nvlinks_wired(gpu.id) for gpu in topology.gpus)
    return linked and (states_nvlinks(topology) or not on_boards)


def has_nic_rates(topology: Topology) -> bool:
    return bool(topology.nics) and all(nic.rate_gbit or nic.down for nic in topology.nics)


def of_topology(topology: Topology, indices: Sequence[int], network: Network | None, copies: int = 1) -> Expectation:
    """For some GPUs of a topology that shows how they are linked, in each of `copies` such machines."""
    return _of_topology(topology, tuple(indices), network, copies)


@once_per_topology
def _of_topology(topology: Topology, indices: tuple[int, ...], network: Network | None, copies: int) -> Expectation:
    variants, doubts = [], []
    for named in _identified(topology):
        nccl = nccl_paths(spec_of_topology(named))
        variants.append([*nccl.nodes(indices)] * copies)
    gpus = list(map(nccl.topology.gpu, indices))
    if len({_ring_gbps(each) for each in variants}) > 1:
        doubts.append(_MODEL)
    slowest, quickest = min(variants, key=_ring_gbps), max(variants, key=_ring_gbps)
    own_links = (link for gpu in gpus for link in nccl.topology.links_of(gpu.id) if link.kind is LinkKind.PCIE)
    if any(node.ring.medium is not Medium.NVLINK for node in slowest) and any(link.inferred for link in own_links):
        slowest, doubts = [_in_narrow_slots(node) for node in slowest], [*doubts, _SLOTS]
    expectation = Expectation(slowest, quickest, tuple(doubts), floor=slowest)
    if not network and has_nic_rates(topology):
        return expectation
    hosts = by_host(gpus)
    installed = sum(gpu.host == gpus[0].host for gpu in topology.gpus)
    spec = find_gpu_spec(gpus[0].name)
    return _networked(expectation, network, max(map(len, hosts)), None if topology.gpus_hidden else installed, spec)


def of_names(hosts: Sequence[Sequence[str]], network: Network | None, mnnvl: bool | None) -> Expectation:
    """For a job of which only the name of each host's GPUs is known."""
    spec, per_host = find_gpu_spec(hosts[0][0]), max(map(len, hosts))
    ranges = [_host_range(tuple(names)) for names in hosts]
    slowest, quickest = [each[0] for each in ranges], [each[1] for each in ranges]
    doubts = [_WIRING] * any(low.ring.gbps < high.ring.gbps for low, high in ranges)
    if spec and spec.board == "rack" and len(hosts) > 1 and mnnvl is not False:
        names = [name for each in hosts for name in each]
        racks = range(0, len(names), _GPUS_OF_A_RACK)
        quickest = [_host_range(tuple(names[at : at + _GPUS_OF_A_RACK]))[1] for at in racks]
        slowest, doubts = (quickest, doubts) if mnnvl and len(racks) == 1 else (slowest, [*doubts, _DOMAIN])
    return _networked(Expectation(slowest, quickest, tuple(doubts), floor=slowest), network, per_host, None, spec)


def of_network(counts: Sequence[int], network: Network) -> Expectation:
    """For hosts with so many GPUs of an unknown model, which is taken to have NVLink."""
    low, high = (of_names([[name] * count for count in counts], network, None) for name in _UNNAMED_BOARDS)
    assumption = "The GPUs are not named, and are taken to have NVLink."
    return Expectation(low.slowest, high.fastest, (_MODEL,), (assumption,))


def of_model(nccl: NcclPaths, counts: Sequence[int], network: Network | None) -> Expectation:
    """For hosts with so many GPUs in use, each of which should be like a model's."""
    hosts = by_host(nccl.topology.gpus)
    if max(counts) > (size := min(map(len, hosts))):
        raise UnsupportedError(f"A host has {max(counts)} ranks, and a host of the expected machine has {size} GPUs.")

    def nodes(used: Sequence[int], choose: Callable[[Sequence[Gpu], int], Sequence[Gpu]]) -> Sequence[NodeRates]:
        return nccl.nodes(gpu.index for gpus, count in zip(hosts, used, strict=False) for gpu in choose(gpus, count))

    copies = [counts[at : at + len(hosts)] for at in range(0, len(counts), len(hosts))]
    variants = [[node for used in copies for node in nodes(used, choose)] for choose in (_adjacent, _scattered)]
    slowest, quickest = sorted(variants, key=_pace_gbps)
    doubts = (_SUBSET,) * (_pace_gbps(slowest) < _pace_gbps(quickest))
    expectation = Expectation(slowest, quickest, doubts, floor=slowest)
    return _networked(expectation, network, max(counts), len(hosts[0]), None) if network else expectation


def _adjacent(gpus: Sequence[Gpu], count: int) -> Sequence[Gpu]:
    return gpus[:count]


def _scattered(gpus: Sequence[Gpu], count: int) -> Sequence[Gpu]:
    return [gpus[at * len(gpus) // count] for at in range(count)]


def _ring_gbps(nodes: Sequence[NodeRates]) -> float:
    return min(node.ring.gbps for node in nodes)


def _pace_gbps(nodes: Sequence[NodeRates]) -> float:
    return min(_ring_gbps(nodes), *(node.network.gbps if len(nodes) > 1 else math.inf for node in nodes))


def _in_narrow_slots(node: NodeRates) -> NodeRates:
    return node.slowed(_NARROWEST_SLOT, "1/4 (the slowest likely slots)")


def _identified(topology: Topology) -> Iterator[Topology]:
    """The topology itself, or where it names no GPU, one for each kind of GPU that fits what it says."""
    stated = states_nvlinks(topology)
    if any(find_gpu_spec(gpu.name) or (stated and gpu.compute_capability) for gpu in topology.gpus):
        yield topology
        return
    names: Iterable[str] = _UNNAMED_CARDS if stated else (*_UNNAMED_CARDS, *_UNNAMED_BOARDS)
    if nvlinks := max(topology.nvlinks_wired(gpu.id) for gpu in topology.gpus):
        has_c2c = any(link.kind is LinkKind.C2C for link in topology.links)
        fitting = (each for each in hardware_table().gpus if (each.nvlinks, each.c2c_links > 0) == (nvlinks, has_c2c))
        names = {each.nvlink_generation: each.name for each in fitting}.values() or _UNNAMED_BRIDGED
    for name in names:
        yield replace(topology, gpus=tuple(replace(gpu, name=name) for gpu in topology.gpus))


@cache
def _host_range(names: tuple[str, ...]) -> tuple[NodeRates, NodeRates]:
    gpus, spec = tuple(Gpu(index, name) for index, name in enumerate(names)), find_gpu_spec(names[0])
    assert spec

    def node(of: tuple[Gpu, ...], *, p2p: bool) -> NodeRates:
        nccl = with_fields(nccl_paths(spec_of_topology(Topology(of))), p2p_level="SYS" if p2p else "LOC")
        return nccl.nodes(gpu.index for gpu in of)[0]

    quickest, count = node(gpus, p2p=True), len(gpus)
    alike = len(set(map(find_gpu_spec, names))) == 1
    # Some of a cube mesh's GPUs may have no ring of NVLinks among them.
    if not (spec.board and alike) or (spec.board == "mesh" and spec.nvlinks <= 6 and count != GPUS_OF_A_BOARD):
        return _in_narrow_slots(node(gpus, p2p=False)), quickest
    if spec.board in ("hgx", "mesh") and 1 < count < GPUS_OF_A_SMALL_BOARD:
        return quickest.slowed((count - 1) / 3, f"{count - 1}/3 (a board of four)"), quickest
    if spec.board == "hgx" and count == GPUS_OF_A_SMALL_BOARD:  # such a board gives a pair a third of the links
        return replace(quickest, sendrecv=quickest.sendrecv.times(1 / 3, "1/3 (a board of four)")), quickest
    return quickest, quickest


def _networked(
    expectation: Expectation, network: Network | None, per_host: int, installed: int | None, spec: GpuSpec | None
) -> Expectation:
    """With a host's NICs shared among its GPUs, of which `per_host` are in use."""
    if len(expectation.slowest) == 1:
        return expectation
    installed = installed or max(per_host, GPUS_OF_A_SMALL_BOARD if spec and spec.c2c_links else GPUS_OF_A_BOARD)

    def with_nics(nodes: Sequence[NodeRates], nics: Callable[[int], int], rate_gbit: float) -> list[NodeRates]:
        counts = (math.ceil(node.gpus / per_host) * nics(min(node.gpus, per_host)) for node in nodes)
        return [node.with_network(Network(count, rate_gbit)) for node, count in zip(nodes, counts, strict=True)]

    if network is None:
        least = _SLOWEST_RDMA if spec and spec.board else _SLOWEST_ETHERNET
        slowest = with_nics(expectation.slowest, lambda _: least.nics, least.rate_gbit)
        quickest = with_nics(expectation.fastest, lambda used: used, math.inf)
        assumption = f"The network is taken to be {least} Gbit/s or better. If it is slower, say so with --network."
        return Expectation(slowest, quickest, (_NETWORK, *expectation.doubts), (assumption,))
    total = network.nics
    slowest = with_nics(expectation.slowest, lambda used: math.ceil(total * used / installed), network.rate_gbit)
    quickest = with_nics(
        expectation.fastest, lambda used: min(total, used * math.ceil(total / installed)), network.rate_gbit
    )
    doubts = expectation.doubts + (_SUBSET,) * (len(quickest) > 1 and slowest[0].nics < quickest[0].nics)
    return Expectation(slowest, quickest, tuple(dict.fromkeys(doubts)), floor=slowest)
