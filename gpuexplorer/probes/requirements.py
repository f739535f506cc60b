"""Why a transfer cannot run on a topology."""

from gpuexplorer.core.experiment import Engine, Transfer
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.topology import Topology
from gpuexplorer.probes.catalogue import STAGED_PROBE

NO_GPU = "There is no GPU."
ONE_GPU = "It needs two or more GPUs."
NO_PEERS = "It needs two usable GPUs on one host or one NVLink fabric."
NOT_IN_PLACE = "NCCL cannot do this in place; nccl-tests times it, but does not check the result."
NO_SHARE = "At this size each GPU's share would be under 16 bytes."
UNKNOWN_SMS = "Its number of SMs is unknown."


def unsupported_reason(topology: Topology, transfer: Transfer) -> str | None:
    issuer = topology.parts.get(transfer.initiator)
    if not isinstance(issuer, Gpu):
        return None
    if issuer.unusable:
        return issuer.unusable
    if transfer.engine is Engine.TMA and issuer.has_tma is False:
        return f"{issuer.id} has no TMA, which came with compute capability 9.0."
    for end in (transfer.src, transfer.dst):
        owner = topology.parts.get(end)
        if not isinstance(owner, Gpu) or owner is issuer:
            continue
        if owner.unusable:
            return owner.unusable
        peering = topology.peering(issuer.index, owner.index)
        if peering.access is False and transfer.engine is not Engine.STAGED:
            because = f": {peering.reason}" if peering.reason else ""
            instead = "rank_bandwidth" if topology.ranks else STAGED_PROBE
            return f"{issuer.id} has no peer access to {end}{because}. {instead} measures the path via the host."
    return None
