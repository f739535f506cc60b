"""The rates that ranks get from the links between their GPUs."""

import math
from collections.abc import Sequence

from gpuexplorer.core.ends import HOST, gpu_index
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.experiment import Engine, Transfer
from gpuexplorer.core.network import Network
from gpuexplorer.core.parts import Gpu, LinkKind
from gpuexplorer.core.record import Record
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import BITS_PER_BYTE, GIB
from gpuexplorer.model.flows import Flows
from gpuexplorer.model.machine_spec import MachineSpec
from gpuexplorer.model.routes import ModelRoutes
from gpuexplorer.routing.fair_share import fair_rates_gbps
from gpuexplorer.routing.hardware import working_generation
from gpuexplorer.routing.hardware_table import hardware_table
from gpuexplorer.routing.nccl_paths import NcclPaths
from gpuexplorer.routing.node_rates import NodeRates
from gpuexplorer.routing.rings import legs_of


class LinkRates(Record, frozen=True):
    """What the slowest rank gets while all of them send to the next, or in a pair while only one does."""

    ranks: int
    download_gbps: float  # from a GPU to its host
    upload_gbps: float
    peer_gbps: float | None  # between the GPUs of one node, or of one NVLink fabric; None without peer access
    network_gbps: float | None = None  # of one NIC; None within one node
    fabric: bool = False  # whether NVLink joins the nodes too
    staged_gbps: float = math.inf  # a measured staged copy, which bounds every path through the host
    nodes: tuple[NodeRates, ...] = ()  # what NCCL gets in each node of a ring, where the topology shows it


def link_rates_between(
    machine_spec: MachineSpec, gpus: Sequence[str], *, ring: bool, routes: ModelRoutes | None = None
) -> LinkRates:
    """From the first GPU to the second, or round a ring of all."""
    topology, routes = machine_spec.topology, routes or ModelRoutes(machine_spec)
    flows = Flows(machine_spec, routes)

    def slowest_gbps(ends: Sequence[tuple[str, str]]) -> float:
        transfers = (Transfer(src, dst, dst if src == HOST else src, Engine.CE, GIB) for src, dst in ends)
        return min(fair_rates_gbps([flows.costs(transfer, at) for at, transfer in enumerate(transfers)]))

    hosts = {gpu: topology.parts[gpu].host for gpu in gpus}
    pairs = legs_of(gpus)[: None if ring else 1]
    crossings = [(a, b) for a, b in pairs if hosts[a] != hosts[b]]
    fabric = bool(crossings) and all(_reaches(topology, *pair) and routes.paths.over_nvlink(*pair) for pair in pairs)
    near = [pair for pair in pairs if fabric or pair not in crossings]
    nccl, members = nccl_paths(machine_spec, routes), {gpu: topology.gpu(gpu_index(gpu) or 0) for gpu in gpus}
    senders = dict.fromkeys(gpu for pair in crossings for gpu in pair)
    return LinkRates(
        ranks=len(gpus),
        download_gbps=slowest_gbps([(src, HOST) for src, _ in pairs]),
        upload_gbps=slowest_gbps([(HOST, dst) for _, dst in pairs]),
        peer_gbps=slowest_gbps(near) if near and all(_reaches(topology, *pair) for pair in near) else None,
        network_gbps=min((_nic_gbps(nccl, members[gpu]) for gpu in senders), default=None),
        fabric=fabric,
        nodes=tuple(nccl.nodes(gpu.index for gpu in members.values())) if ring else (),
    )


def nccl_paths(machine_spec: MachineSpec, routes: ModelRoutes | None = None) -> NcclPaths:
    return NcclPaths(
        machine_spec.topology,
        (routes or ModelRoutes(machine_spec)).paths,
        machine_spec.host,
        assumed_network(machine_spec),
        machine_spec.redirecting,
        gpudirect=machine_spec.gpudirect,
        sockets=machine_spec.sockets,
    )


def assumed_network(machine_spec: MachineSpec) -> Network:
    topology = machine_spec.topology
    nics = len(topology.nics) // len({gpu.host for gpu in topology.gpus} or [None])
    return machine_spec.network or Network(max(nics, 1), typical_network_gbps(topology) * BITS_PER_BYTE)


def _nic_gbps(nccl: NcclPaths, gpu: Gpu) -> float:
    """The rate of the one NIC that a rank's messages take."""
    nic = nccl.nics.one(gpu)
    if not nic and nccl.nics.as_built(gpu):
        raise UnsupportedError(f"No NIC of {gpu.host} is up.")
    gbps = nccl.nic_gbps(nic) if nic else nccl.network.nic_gbps
    return min(gbps, hardware_table().collectives.socket_gbps) if nccl.sockets else gbps


def typical_network_gbps(topology: Topology) -> float:
    """The NIC that usually goes with the machine's PCIe generation."""
    by_generation = hardware_table().messages.network_gbps
    generations = (working_generation(link) for link in topology.links if link.kind is LinkKind.PCIE)
    generation = max(filter(None, generations), default=max(by_generation))
    return by_generation[min(max(generation, min(by_generation)), max(by_generation))]


def _reaches(topology: Topology, src: str, dst: str) -> bool:
    return src != dst and bool(topology.can_access(gpu_index(src) or 0, gpu_index(dst) or 0))
