"""The time of one exchange between ranks, by each protocol."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from gpuexplorer.buffers.rules import DEFAULT_CHUNK_BYTES
from gpuexplorer.core.collectives import Collective
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.messages import Exchange
from gpuexplorer.core.network import Network
from gpuexplorer.core.protocols import DataPath, Protocol, ProtocolScope
from gpuexplorer.core.units import BITS_PER_BYTE
from gpuexplorer.model.link_rates import LinkRates
from gpuexplorer.routing.collective_rates import fastest, predictions
from gpuexplorer.routing.hardware_table import hardware_table
from gpuexplorer.routing.node_rates import NO_LIMIT, Limit, Medium, NodeRates


def step_s(exchange: Exchange, protocol: Protocol, size_bytes: int, rates: LinkRates) -> float:
    """One step of the exchange. That of a ping-pong is the round trip."""
    _require_scope(protocol, rates)
    if exchange is Exchange.ALL_REDUCE:
        return _all_reduce_us(protocol, size_bytes, rates) / 1e6
    if exchange is Exchange.STREAM and protocol.spec.path is DataPath.STAGED and not protocol.spec.chunked:
        # The sender fetches its next message while the receiver delivers the last.
        download_us, mpi_us, upload_us = _stages_us(size_bytes, rates)
        return (mpi_us + max(download_us, upload_us)) / 1e6
    messages = 1 if exchange is Exchange.STREAM else 2
    return messages * _message_us(protocol, size_bytes, rates) / 1e6


def through_host_s(exchange: Exchange, size_bytes: int, rates: LinkRates) -> float:
    """The same step within one process, where data goes down to the host and up again with no MPI between."""
    copies_s = staging_s(size_bytes, rates.download_gbps) + staging_s(size_bytes, rates.upload_gbps)
    copies_s = max(copies_s, _wire_us(size_bytes, rates.staged_gbps) / 1e6)
    if exchange is Exchange.ALL_REDUCE:
        return copies_s + _wire_us(size_bytes * (rates.ranks - 1), hardware_table().messages.sum_gbps) / 1e6
    return copies_s * (1 if exchange is Exchange.STREAM else 2)


def staging_s(size_bytes: float, gbps: float) -> float:
    """One copy between a GPU and its host, waited for."""
    return (hardware_table().messages.staging_us + _wire_us(size_bytes, gbps)) / 1e6


def uses_peer_access(protocol: Protocol, rates: LinkRates) -> bool:
    return protocol.spec.uses_peer_access and rates.peer_gbps is not None


def _require_scope(protocol: Protocol, rates: LinkRates) -> None:
    if rates.network_gbps and protocol.spec.scope is ProtocolScope.PROCESS:
        raise UnsupportedError(f"{protocol} works only within one node.")
    if rates.network_gbps and protocol.spec.scope is ProtocolScope.FABRIC and not rates.fabric:
        raise UnsupportedError(f"{protocol} works only within one node or one NVLink fabric.")
    if protocol.spec.path is DataPath.POINTER and not rates.peer_gbps and not rates.network_gbps:
        raise UnsupportedError("The GPUs have no peer access.")


def _message_us(protocol: Protocol, size_bytes: int, rates: LinkRates) -> float:
    spec = hardware_table().messages
    if protocol is Protocol.HOST:
        return _mpi_us(size_bytes, rates)
    if protocol.spec.chunked:
        # The first chunk passes through all three stages, and the rest at the rate of the slowest.
        first_bytes = min(size_bytes, DEFAULT_CHUNK_BYTES)
        stages_us = _stages_us(first_bytes, rates)
        pace_us = max(*stages_us, _wire_us(first_bytes, rates.staged_gbps))
        first_us = max(sum(stages_us), pace_us)
        return first_us + spec.chunk_us + (size_bytes / first_bytes - 1) * (pace_us + spec.chunk_us)
    if protocol.spec.path is DataPath.STAGED:
        return max(sum(_stages_us(size_bytes, rates)), _wire_us(size_bytes, rates.staged_gbps))
    costs = protocol.spec.model_costs
    start_us: float = getattr(spec, f"{costs}_us")
    share: float = getattr(spec, f"{costs}_share", 1)
    if protocol is Protocol.DIRECT_GPU and not rates.peer_gbps and not rates.network_gbps:
        return _message_us(Protocol.COPY_TO_HOST, size_bytes, rates)  # MPI has to stage it too
    return start_us + _network_us(rates) + _wire_us(size_bytes, _gpu_to_gpu_gbps(rates, share))


def _all_reduce_us(protocol: Protocol, size_bytes: int, rates: LinkRates) -> float:
    spec, others = hardware_table().messages, rates.ranks - 1
    own_share_bytes = size_bytes * others / rates.ranks
    if protocol.spec.chunked:
        raise UnsupportedError("Pipelined staging sends messages, and cannot reduce.")
    if protocol is Protocol.NCCL:
        algorithms = predictions(Collective.ALL_REDUCE, _nccl_nodes(rates))
        # What a call costs from Python includes NCCL's own start-up.
        start_us = spec.nccl_us - hardware_table().collectives.base_us[0]
        return start_us + fastest(algorithms, size_bytes).time_us(size_bytes)
    if protocol.spec.path is DataPath.POINTER:
        if not rates.peer_gbps or (rates.network_gbps and not rates.fabric):
            raise UnsupportedError("Its sum reads every rank's buffer through a pointer, which no network carries.")
        return 2 * spec.peer_us + _wire_us(size_bytes * others, rates.peer_gbps)
    rounds = math.ceil(math.log2(rates.ranks))
    on_host_us = rounds * _mpi_us(2 * own_share_bytes / rounds, rates) + _wire_us(own_share_bytes, spec.sum_gbps)
    if protocol is Protocol.HOST:
        return on_host_us
    # A CUDA-aware MPI commonly reduces on the host too, and does the staging itself.
    download_us, _, upload_us = _stages_us(size_bytes, rates)
    return on_host_us + max(download_us + upload_us, _wire_us(size_bytes, rates.staged_gbps))


def _nccl_nodes(rates: LinkRates) -> Sequence[NodeRates]:
    """The topology's nodes, or where the question is about other ranks than it shows, more that are like its first."""
    apart = bool(rates.network_gbps) and not rates.fabric
    if sum(node.gpus for node in rates.nodes) == rates.ranks and apart == (len(rates.nodes) > 1):
        return rates.nodes
    if rates.nodes:
        node = rates.nodes[0]
    else:
        gbps = _gpu_to_gpu_gbps(replace(rates, network_gbps=None), hardware_table().messages.nccl_share)
        node = NodeRates(1, NO_LIMIT if apart else Limit(gbps, Medium.PCIE, ""), host_links_gbps=rates.download_gbps)
    if not apart:
        return [replace(node, gpus=rates.ranks)]
    if not node.nics:
        node = node.with_network(Network(1, (rates.network_gbps or 0) * BITS_PER_BYTE))
    count = max(2, math.ceil(rates.ranks / node.gpus))
    return [replace(node, gpus=(rates.ranks + at) // count) for at in range(count)]


def _stages_us(size_bytes: float, rates: LinkRates) -> tuple[float, float, float]:
    download_us, upload_us = (staging_s(size_bytes, gbps) * 1e6 for gbps in (rates.download_gbps, rates.upload_gbps))
    return download_us, _mpi_us(size_bytes, rates), upload_us


def _mpi_us(size_bytes: float, rates: LinkRates) -> float:
    spec = hardware_table().messages
    if rates.network_gbps:
        return spec.mpi_us + spec.network_us + _wire_us(size_bytes, rates.network_gbps * spec.network_share)
    return spec.mpi_us + _wire_us(size_bytes, spec.mpi_gbps)


def _gpu_to_gpu_gbps(rates: LinkRates, share: float) -> float:
    """A library gets `share` of a copy engine's rate. Without peer access it goes through pinned host memory."""
    host_gbps = min(rates.download_gbps, rates.upload_gbps)
    if not rates.network_gbps or rates.fabric:
        return share * (rates.peer_gbps or min(host_gbps / 2, rates.staged_gbps))
    nic_gbps = min(rates.network_gbps * hardware_table().messages.network_share, host_gbps)
    return min(nic_gbps, share * rates.peer_gbps) if rates.peer_gbps else nic_gbps


def _network_us(rates: LinkRates) -> float:
    return hardware_table().messages.network_us if rates.network_gbps and not rates.fabric else 0


def _wire_us(size_bytes: float, gbps: float) -> float:
    return size_bytes / gbps / 1e3
