"""Why a collective is slow: what NCCL's log states, or else the fallback whose modelled figure fits."""

import math
from collections.abc import Iterator, Sequence
from enum import Enum

from msgspec.structs import replace

from gpuexplorer.analysis.collectives.expectation import Expectation, best
from gpuexplorer.analysis.collectives.sweeps import JudgedSweep
from gpuexplorer.core.collectives import NcclSetup
from gpuexplorer.core.units import counted
from gpuexplorer.routing.hardware import GPUS_OF_A_BOARD
from gpuexplorer.routing.hardware_table import hardware_table
from gpuexplorer.routing.node_rates import Medium, NodeRates

NO_NVLS = (
    "The figure is that of a ring, so NVLS is not in use. It needs NCCL 2.17 or later, a working fabric manager, and "
    "NCCL_NVLS_ENABLE and NCCL_ALGO left alone."
)

_CONFIRM = "NCCL_DEBUG=INFO would show it."
_FIT = 0.15
_FASTEST_SOCKETS = 2.5  # of the model's rate
_FASTEST_SHM = 1.5
_SETTINGS_THAT_SLOW = (
    *("NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL", "NCCL_SHM_DISABLE", "NCCL_NVLS_ENABLE", "NCCL_MNNVL_ENABLE"),
    *("NCCL_IB_DISABLE", "NCCL_IB_HCA", "NCCL_NET", "NCCL_NET_GDR_LEVEL"),
    *("NCCL_ALGO", "NCCL_PROTO", "NCCL_MAX_NCHANNELS"),
)


class Fallback(Enum):
    """What NCCL's log can show that it made do with."""

    SOCKETS = (
        "uses TCP sockets between nodes",
        "It found no RDMA device or network plugin, or NCCL_IB_DISABLE or NCCL_NET told it to.",
    )
    SHM = (
        "goes through host memory within a node",
        "NCCL_P2P_DISABLE or NCCL_P2P_LEVEL forbids P2P, or the driver, a container or a virtual machine refuses it.",
    )
    FEWER_NICS = (
        "finds only some of a node's NICs",
        "NCCL_IB_HCA or a container hides the rest, or their ports are down.",
    )
    NO_GPUDIRECT = (
        "uses no GPUDirect RDMA",
        "That needs nvidia-peermem or DMA-BUF, and a NIC no farther from the GPU than NCCL_NET_GDR_LEVEL allows.",
    )

    @property
    def title(self) -> str:
        return f"NCCL {self.value[0]}"

    @property
    def cause(self) -> str:
        return f"NCCL's log says that it {self.value[0]}. {self.value[1]}"


def log_evidence(setup: NcclSetup, expected: Expectation) -> Iterator[str]:
    if setup.nics and len(expected.slowest) > 1:
        yield f"NCCL's log lists {counted(setup.nics, 'NIC')} for a node."
    yield from settings_evidence(setup)


def settings_evidence(setup: NcclSetup) -> Iterator[str]:
    if found := [f"{name}={setup.settings[name]}" for name in _SETTINGS_THAT_SLOW if name in setup.settings]:
        yield f"Its settings include {', '.join(found)}."


def stated_fallback(sweep: JudgedSweep, expected: Expectation, setup: NcclSetup) -> Fallback | None:
    between_nodes = len(expected.fastest) > 1
    if between_nodes and setup.sockets:
        return Fallback.SOCKETS
    if setup.shm and all(node.ring.medium is Medium.NVLINK for node in expected.slowest):
        return Fallback.SHM
    # A figure above what so few could carry means that each is a bond of several ports.
    fewer = between_nodes and setup.nics and setup.nics < min(node.nics for node in expected.slowest)
    if fewer and _misfit(sweep, [replace(node, nics=setup.nics) for node in expected.fastest]) < _FIT:
        return Fallback.FEWER_NICS
    return Fallback.NO_GPUDIRECT if between_nodes and setup.gpudirect is False else None


def cause_of(sweep: JudgedSweep, expected: Expectation, setup: NcclSetup) -> str:
    nodes = expected.fastest
    if stated := stated_fallback(sweep, expected, setup):
        return stated.cause
    if len(nodes) > 1:
        return _between_nodes(sweep, nodes, setup)
    if setup.mnnvl is False and nodes[0].gpus > GPUS_OF_A_BOARD:
        return "NCCL's log says that NVLink does not join the trays. That needs the IMEX service on each."
    if len(expected.slowest) > 1:
        return f"NVLink does not seem to join the trays, which needs the IMEX service on each. {_CONFIRM}"
    if nodes[0].ring.medium is not Medium.NVLINK or expected.slowest[0].ring.medium is not Medium.NVLINK:
        return "A PCIe link is narrow, slow or shared, or ACS redirects P2P. `gpuexplorer check` would find which."
    if sweep.gbps < _FASTEST_SHM * _staged_gbps(nodes[0]) / nodes[0].gpus and setup.shm is None:
        return f"The figure fits host memory in place of NVLink: P2P is disabled, or a GPU has no link. {_CONFIRM}"
    return "One GPU that is busy, or has links down, sets the pace for all. `gpuexplorer check` would find it."


def _between_nodes(sweep: JudgedSweep, nodes: Sequence[NodeRates], setup: NcclSetup) -> str:
    if setup.sockets is None and _misfit(sweep, [node.over_sockets() for node in nodes]) < math.log(_FASTEST_SOCKETS):
        return f"The figure fits TCP sockets in place of RDMA, as when NCCL finds no RDMA device or plugin. {_CONFIRM}"
    nics, fitting = min(node.nics for node in nodes), []
    misfits = {count: abs(_misfit(sweep, [replace(node, nics=count) for node in nodes])) for count in range(1, nics)}
    if setup.nics is None and misfits and misfits[count := min(misfits, key=misfits.__getitem__)] < _FIT:
        fitting.append(f"{counted(count, 'NIC')} of a node's {nics}, as when NCCL_IB_HCA or a container hides the rest")
    # Staged data crosses a link once, or twice where the GPU and its NIC share a switch.
    staged = [replace(node, nics=1, nic=replace(node.nic, gbps=_staged_gbps(node))) for node in nodes]
    if setup.gpudirect is None and -math.log(2) - _FIT < _misfit(sweep, staged) < _FIT:
        fitting.append("no GPUDirect RDMA")
    others = "One slow NIC, which sets the pace for all, or a congested network"
    if fitting:
        return f"The figure fits {'; or '.join(fitting)}. {_CONFIRM} {others} can give the same."
    return f"{others}. To tell them apart, run it on pairs of nodes, with one NIC at a time."


def _staged_gbps(node: NodeRates) -> float:
    return node.host_links_gbps * hardware_table().collectives.shm_share


def _misfit(sweep: JudgedSweep, nodes: Sequence[NodeRates]) -> float:
    """The logarithm of the figure over what these nodes would give."""
    return math.log(max(sweep.share_of(best(sweep.collective, nodes, sweep.size_bytes)), 1e-9))
