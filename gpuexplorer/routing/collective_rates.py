"""How long a collective takes by each of NCCL's algorithms. docs/collectives.md derives the formulas."""

import math
from collections.abc import Iterable, Sequence
from enum import StrEnum

from gpuexplorer.core.collectives import Collective
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.record import Record
from gpuexplorer.routing.hardware_table import hardware_table
from gpuexplorer.routing.node_rates import NO_LIMIT, Limit, Medium, NodeRates, slowest


class Algorithm(StrEnum):
    RING = "ring"
    TREE = "tree"
    NVLS = "NVLS"
    NVLS_TREE = "NVLS tree"
    SENDS = "direct sends"


class Prediction(Record, frozen=True):
    """One algorithm on one set of nodes."""

    algorithm: Algorithm
    bus_factor: float
    inside: Limit  # within the slowest node
    network: Limit | None  # between nodes, if there are several
    latency_us: float
    low_latency_us: float = math.inf  # of NCCL's LL protocol, which gives up bandwidth for it

    @property
    def peak(self) -> Limit:
        return slowest(self.inside, self.network or NO_LIMIT)

    def time_us(self, size_bytes: float) -> float:
        wire_us = self.wire_us(size_bytes)
        return min(self.latency_us + wire_us, self.low_latency_us + wire_us / hardware_table().collectives.ll_share)

    def wire_us(self, size_bytes: float) -> float:
        return size_bytes * self.bus_factor / self.peak.gbps / 1e3

    def bus_gbps(self, size_bytes: float) -> float:
        return size_bytes * self.bus_factor / self.time_us(size_bytes) / 1e3


def fastest(candidates: Iterable[Prediction], size_bytes: float) -> Prediction:
    return min(candidates, key=lambda each: each.time_us(size_bytes))


def predictions(collective: Collective, nodes: Sequence[NodeRates]) -> list[Prediction]:
    """The algorithms that NCCL chooses among. The first is the one that every machine and version has."""
    job = _Job(collective, nodes)
    if collective in (Collective.ALLTOALL, Collective.SENDRECV):
        return [job.sends()]
    if collective is not Collective.ALL_REDUCE:
        return [job.ring()]
    return [job.ring(), *([job.tree()] if len(nodes) > 1 else []), *job.nvls()]


class _Job:
    def __init__(self, collective: Collective, nodes: Sequence[NodeRates]) -> None:
        if len(nodes) > 1 and not all(node.nics for node in nodes):
            raise UnsupportedError("A node has no NIC that is up.")
        self._spec = hardware_table().collectives
        self._collective, self._nodes = collective, nodes
        self._ranks = sum(node.gpus for node in nodes)
        self._factor = collective.bus_factor(self._ranks)
        self._inside = slowest(*(node.ring for node in nodes))
        self._network = slowest(*(node.network for node in nodes)) if len(nodes) > 1 else NO_LIMIT
        self._levels = math.ceil(math.log2(len(nodes)))  # of a tree of nodes

    def ring(self) -> Prediction:
        passes, crossings = self._collective.passes or 1, len(self._nodes) - 1
        steps = passes * (self._ranks - 1 - crossings), passes * crossings
        return self._prediction(Algorithm.RING, self._inside, self._network, *steps)

    def tree(self) -> Prediction:
        """A chain in each node carries the buffer up and down, where a ring sends a little less."""
        chain = self._inside.times(self._factor / 2, f"{self._ranks - 1}/{self._ranks}")
        chain = chain.times(self._spec.tree_share, f"{self._spec.tree_share:g}")
        depth = max(node.gpus for node in self._nodes) - 1
        return self._prediction(Algorithm.TREE, chain, self._tree_network(), 2 * depth, 2 * self._levels)

    def nvls(self) -> list[Prediction]:
        """Each GPU sends the switch its buffer, and then its own share of the sum."""
        ports = [node.nvls for node in self._nodes if node.nvls and node.gpus >= self._spec.nvls_least_gpus]
        if len(ports) < len(self._nodes):
            return []
        gpus = min(self._spec.nvls_most_gpus, *(node.gpus for node in self._nodes))
        inside = slowest(*ports).times(2 * (gpus - 1) / (gpus + 1), f"{2 * (gpus - 1)}/{gpus + 1}")
        network = self._tree_network() if self._levels else None
        latency_us = self._spec.nvls_us + 2 * self._levels * self._spec.step_us["network"][1]
        algorithm = Algorithm.NVLS_TREE if self._levels else Algorithm.NVLS
        return [Prediction(algorithm, self._factor, inside, network, latency_us)]

    def sends(self) -> Prediction:
        """In a sendrecv, one rank of each node sends to another node. In an all-to-all, every rank does."""
        alltoall = self._collective is Collective.ALLTOALL
        inside, limits = slowest(*(node.alltoall if alltoall else node.sendrecv for node in self._nodes)), [NO_LIMIT]
        for node in self._nodes if self._levels else ():
            peers, remote = self._ranks - 1, self._ranks - node.gpus
            shared = node.network.times(peers / remote / node.gpus, f"{peers}/({remote} x {node.gpus})")
            limits.append(shared if alltoall else node.nic)
        # A rank serves several peers at a time.
        steps = math.ceil(math.log2(self._ranks)) if alltoall else 1
        return self._prediction(
            Algorithm.SENDS, inside, slowest(*limits), *((0, steps) if self._levels else (steps, 0))
        )

    def _tree_network(self) -> Limit:
        """Two nodes exchange the buffer once each way. In a larger tree a node sends it twice."""
        crossings = 1 if len(self._nodes) == 2 else 2
        peers, ranks = self._ranks - 1, self._ranks * crossings / 2
        share = self._spec.tree_share
        return self._network.times(peers / ranks * share, f"{peers}/{ranks:g} x {share:g}")

    def _prediction(
        self, algorithm: Algorithm, inside: Limit, network: Limit, inner_steps: int, network_steps: int
    ) -> Prediction:
        inner = self._spec.step_us["nvlink" if self._inside.medium is Medium.NVLINK else "pcie"]
        low_latency_us, latency_us = (
            base_us + inner_steps * inner_us + network_steps * network_us
            for base_us, inner_us, network_us in zip(
                self._spec.base_us, inner, self._spec.step_us["network"], strict=True
            )
        )
        return Prediction(
            algorithm, self._factor, inside, network if self._levels else None, latency_us, low_latency_us
        )
