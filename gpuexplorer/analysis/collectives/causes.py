"""Why a collective is slow: what NCCL's log states, or else the fallback whose modelled figure fits."""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpuexplorer.analysis.collectives.expectation import Expectation, best
from gpuexplorer.analysis.collectives.sweeps import JudgedSweep
from gpuexplorer.core.collectives import NcclSetup
from gpuexplorer.core.units import counted
from gpuexplorer.routing.hardware_table import hardware_table
from gpuexplorer.routing.node_rates import Medium, NodeRates

SOCKETS = (
    "NCCL's log says that it uses TCP sockets in place of RDMA. It found no RDMA device or network plugin, or "
    "NCCL_IB_DISABLE or NCCL_NET told it to."
)
NO_GPUDIRECT = (
    "NCCL's log says that it uses no GPUDirect RDMA, so the data passes through host memory. It needs nvidia-peermem "
    "or DMA-BUF, and a NIC that is no farther from the GPU than NCCL_NET_GDR_LEVEL allows."
)
SHM = (
    "NCCL's log says that GPUs of one node talk through host memory. NCCL_P2P_DISABLE or NCCL_P2P_LEVEL forbids P2P, "
    "or the driver, a container or a virtual machine refuses it."
)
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


def settings_in_force(setup: NcclSetup) -> Iterator[str]:
    if found := [f"{name}={setup.settings[name]}" for name in _SETTINGS_THAT_SLOW if name in setup.settings]:
        yield f"Its settings include {', '.join(found)}."


def stated_fallback(setup: NcclSetup, nodes: Sequence[NodeRates]) -> str | None:
    """A slower transport that the log shows, where these nodes have a faster one."""
    if len(nodes) > 1 and setup.sockets:
        return SOCKETS
    if setup.shm and all(node.ring.medium is Medium.NVLINK for node in nodes):
        return SHM
    return NO_GPUDIRECT if len(nodes) > 1 and setup.gpudirect is False else None


def cause_of(sweep: JudgedSweep, expected: Expectation, setup: NcclSetup) -> str:
    nodes = expected.fastest
    if stated := stated_fallback(setup, nodes):
        return stated
    if len(nodes) > 1:
        return _between_nodes(sweep, nodes, setup)
    if setup.mnnvl is False and len(expected.slowest) > 1:
        return "NCCL's log says that NVLink does not join the nodes. That needs the IMEX service on each."
    node = nodes[0]
    shm_gbps = node.host_links_gbps / node.gpus * hardware_table().collectives.shm_share
    if node.ring.medium is not Medium.NVLINK:
        return "A PCIe link is narrow, slow or shared, or P2P is off or redirected by ACS. Copies would find which."
    if sweep.gbps < _FASTEST_SHM * shm_gbps and setup.shm is None:
        return (
            f"The figure fits host memory or PCIe in place of NVLink: P2P is disabled, or a GPU has no link. {_CONFIRM}"
        )
    return "One GPU with links that are down or slow sets the pace for all, as does a busy one. Copies would find it."


def _between_nodes(sweep: JudgedSweep, nodes: Sequence[NodeRates], setup: NcclSetup) -> str:
    def misfit(changed: Sequence[NodeRates]) -> float:
        return math.log(max(sweep.share_of(best(sweep.collective, changed, sweep.size_bytes)), 1e-9))

    nics = min(node.nics for node in nodes)
    if setup.nics and setup.nics < nics:
        found = counted(setup.nics, "NIC")
        return f"NCCL's log lists {found} of a node's {nics}. NCCL_IB_HCA hides the rest, or their ports are down."
    if setup.sockets is None and misfit([node.over_sockets() for node in nodes]) < math.log(_FASTEST_SOCKETS):
        return f"The figure fits TCP sockets in place of RDMA, as when NCCL finds no RDMA device or plugin. {_CONFIRM}"
    others = ["one slow NIC, which sets the pace for all", "a congested or blocking network"]
    others[:0] = ["no GPUDirect RDMA"] * (setup.gpudirect is None)
    misfits = {count: abs(misfit([replace(node, nics=count) for node in nodes])) for count in range(1, nics)}
    if setup.nics is None and misfits and misfits[count := min(misfits, key=misfits.__getitem__)] < _FIT:
        return (
            f"The figure fits {counted(count, 'NIC')} of a node's {nics}, as when NCCL_IB_HCA or a container hides the "
            f"rest. Other causes can give the same: {'; '.join(others)}. Run it with NCCL_DEBUG=INFO."
        )
    return f"The figure does not tell these apart: {'; '.join(others)}. Run it on pairs of nodes, one NIC at a time."
