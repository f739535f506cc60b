"""Rank-to-rank bandwidth and latency for each buffer protocol. A cell's series is its protocol."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations, product

from gpuexplorer.core.ends import ALL, rank_end
from gpuexplorer.core.measurement import Cell, Unit
from gpuexplorer.core.messages import Exchange, Messages
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.probe_info import Convention, Ends, ProbeInfo, ProbeKind
from gpuexplorer.core.protocols import DataPath, Protocol, ProtocolScope
from gpuexplorer.core.ranks import Placement, Rank, by_node, placement_of, share_a_gpu
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import MIB
from gpuexplorer.probes.job import Job, PlannedProbe, impossible, round_of
from gpuexplorer.probes.node_pairs import SCREEN_PAIRINGS, Groups, every_pair_by_node, node_pair_rounds
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.placing import placed, ranks_of

_SMALLEST_BYTES = 16
_QUICK_SIZES_BYTES = tuple(_SMALLEST_BYTES << step for step in range(0, 23, 2))  # to 64 MiB
_FULL_SIZES_BYTES = tuple(_SMALLEST_BYTES << step for step in range(25))  # to 256 MiB
_MATRIX_BANDWIDTH_BYTES = 16 * MIB
# A matrix looks for a slow link, for which the protocols that reach any network will do.
_QUICK_MATRIX_PROTOCOLS = (Protocol.HOST, Protocol.COPY_TO_HOST, Protocol.DIRECT_GPU)
_NODE_PAIR_PROTOCOLS = (Protocol.HOST, Protocol.DIRECT_GPU, Protocol.NCCL)
_RAIL_BYTES = 64 * MIB  # over a millisecond at 400 Gbit/s, beside which the wait for each message is small

NODE_PAIR_PROBE = "node_pair_bandwidth"
ONE_NODE = "It needs ranks on two or more nodes."


@dataclass(frozen=True)
class _Inputs:
    ranks: Sequence[Rank]
    protocol: Protocol
    topology: Topology
    options: RunOptions


def _typical_pairs(inputs: _Inputs) -> Iterable[Groups]:
    """The first rank with one on its GPU, one on its node and one on another node, as far as there are such."""
    rounds: dict[tuple[Placement, bool], Groups] = {}
    for pair in product(inputs.ranks[:1], inputs.ranks[1:]):
        rounds.setdefault((placement_of(pair), share_a_gpu(pair)), [pair])
    return rounds.values()


def _every_pair(inputs: _Inputs) -> Iterable[Groups]:
    if inputs.options.quick:
        return every_pair_by_node(inputs.ranks)
    return ([pair] for pair in permutations(inputs.ranks, 2))


def _node_pairs(inputs: _Inputs) -> Iterable[Groups]:
    most_pairings = SCREEN_PAIRINGS if inputs.options.screen else None
    return node_pair_rounds(inputs.ranks, inputs.protocol, inputs.topology, most_pairings)


def _all_together(inputs: _Inputs) -> Iterable[Groups]:
    return [[inputs.ranks]]


@dataclass(frozen=True)
class _Row:
    name: str
    title: str
    exchange: Exchange
    rounds: Callable[[_Inputs], Iterable[Groups]]
    size_bytes: int | None = None  # None sweeps the sizes
    gpu_size_bytes: int | None = None  # where that of GPU memory differs
    protocols: tuple[Protocol, ...] = ()  # by default the preset chooses
    least_nodes: int = 1

    @property
    def info(self) -> ProbeInfo:
        convention = Convention.ONE_WAY if self.exchange is Exchange.STREAM else Convention.MESSAGE
        kind = ProbeKind.COLLECTIVE if self.exchange is Exchange.ALL_REDUCE else ProbeKind.MESSAGES
        about = self.name, self.title, _DESCRIPTIONS[self.exchange], convention, kind, Ends.RANKS
        return ProbeInfo(*about, sweep=self.size_bytes is None, exchange=self.exchange)

    def plan(self, topology: Topology, gpus: Sequence[Gpu], options: RunOptions) -> Iterator[Job]:
        chosen = {gpu.index for gpu in gpus}
        ranks = [rank for rank in ranks_of(topology) if options.gpus is None or rank.index in chosen]
        if len(ranks) < 2 or len(by_node(ranks)) < self.least_nodes:
            yield impossible(self.name, self._unit, ONE_NODE if self.least_nodes > 1 else "It needs two or more ranks.")
            return
        of_preset = _QUICK_MATRIX_PROTOCOLS if self.size_bytes and options.quick else tuple(Protocol)
        for protocol in self.protocols or of_preset:
            inputs = _Inputs(ranks, protocol, topology, options)
            for groups, size_bytes in product(self.rounds(inputs), self._sizes_bytes(inputs)):
                jobs = [self._job(group, size_bytes, inputs) for group in groups]
                time_sliced = protocol is not Protocol.HOST and share_a_gpu([rank for each in groups for rank in each])
                # A suspect is measured again alone.
                alone = time_sliced or options.budget_ms
                yield from (job for job in jobs if alone or job.unsupported)
                if not alone and (together := [job for job in jobs if not job.unsupported]):
                    yield round_of(together)

    def _job(self, group: Sequence[Rank], size_bytes: int, inputs: _Inputs) -> Job:
        indices = tuple(rank.index for rank in group)
        messages = Messages(self.exchange, inputs.protocol, indices, size_bytes, inputs.options.loops)
        reason = _unsupported_reason(inputs.protocol, group, inputs.topology)
        return placed(Job(messages, ((self._cell(messages), (0,)),), reason), inputs.topology)

    @property
    def _unit(self) -> Unit:
        return "GB/s" if self.exchange is Exchange.STREAM else "ns"

    def _sizes_bytes(self, inputs: _Inputs) -> Sequence[int]:
        gpu_size_bytes = None if inputs.protocol is Protocol.HOST else self.gpu_size_bytes
        if one_size := inputs.options.size_bytes or gpu_size_bytes or self.size_bytes:
            return (one_size,)
        return _QUICK_SIZES_BYTES if inputs.options.quick else _FULL_SIZES_BYTES

    def _cell(self, messages: Messages) -> Cell:
        src, dst = (ALL, ALL) if self.rounds is _all_together else map(rank_end, messages.ranks)
        return Cell(
            probe=self.name,
            series=messages.protocol.value,
            src=src,
            dst=dst,
            initiator=src,
            engine=messages.protocol.value,
            protocol=messages.protocol,
            size_bytes=messages.size_bytes,
            unit=self._unit,
        )


def _unsupported_reason(protocol: Protocol, ranks: Sequence[Rank], topology: Topology) -> str | None:
    if protocol.spec.path is DataPath.HOST_MEMORY:
        return None
    if without := [rank for rank in ranks if rank.gpu_of is None]:
        return f"{rank_end(without[0].index)} has no GPU." if topology.gpus else "There is no GPU."
    if unusable := next(filter(None, (topology.gpu(rank.index).unusable for rank in ranks)), None):
        return unusable
    if protocol.spec.scope is ProtocolScope.NETWORK:
        return None
    if protocol.spec.scope is ProtocolScope.PROCESS and placement_of(ranks) is Placement.SEVERAL_NODES:
        return f"{protocol} works only within one node."
    for a, b in permutations(ranks, 2):
        if (peering := topology.peering(a.index, b.index)).access is False:
            return f"gpu{a.index} has no peer access to gpu{b.index}{f': {peering.reason}' if peering.reason else ''}."
    return None


_DESCRIPTIONS = {
    Exchange.STREAM: "One rank sends messages back to back, and the other replies after the last.",
    Exchange.PING_PONG: "Two ranks send a message there and back. The figure is half the round trip.",
    Exchange.HALO: "Each rank of a ring sends a message to both its neighbours. The figure is one such step.",
    Exchange.ALL_REDUCE: "Every rank ends with the sum of all ranks' float32 buffers. The figure is one such sum.",
}
_ROWS = (
    _Row(
        "rank_bandwidth_matrix",
        "Bandwidth between every two ranks",
        Exchange.STREAM,
        _every_pair,
        _MATRIX_BANDWIDTH_BYTES,
    ),
    _Row("rank_latency_matrix", "Latency between every two ranks", Exchange.PING_PONG, _every_pair, _SMALLEST_BYTES),
    _Row(
        NODE_PAIR_PROBE,
        "Bandwidth between nodes, in rounds",
        Exchange.STREAM,
        _node_pairs,
        _MATRIX_BANDWIDTH_BYTES,
        _RAIL_BYTES,
        _NODE_PAIR_PROTOCOLS,
        least_nodes=2,
    ),
    _Row("rank_bandwidth", "Rank-to-rank bandwidth by size", Exchange.STREAM, _typical_pairs),
    _Row("rank_latency", "Rank-to-rank latency by size", Exchange.PING_PONG, _typical_pairs),
    _Row("rank_halo", "Halo exchange by size", Exchange.HALO, _all_together),
    _Row("rank_all_reduce", "All-reduce by size", Exchange.ALL_REDUCE, _all_together),
)
PROTOCOL_PROBES: tuple[PlannedProbe, ...] = tuple(PlannedProbe(row.info, row.plan, ranks=True) for row in _ROWS)
