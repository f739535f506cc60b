"""The links that a collective uses, for the drawing to light and play. widgets/flows.js describes a flow."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from gpuexplorer.core.collectives import Collective
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.parts import Nic
from gpuexplorer.core.topology import Topology
from gpuexplorer.model.assumptions import spec_of_topology
from gpuexplorer.model.link_rates import nccl_paths
from gpuexplorer.routing.collective_rates import Algorithm, predictions
from gpuexplorer.routing.nccl_paths import NcclPaths
from gpuexplorer.routing.node_rates import Limit, Medium, NodeRates
from gpuexplorer.routing.routes import Hop, Path

_MOST_GPUS = 512  # of a machine whose links are lit
_MOST_COPIES = 144
_WORDS = {
    Algorithm.RING: "Each GPU sends to the next in a ring, while it receives from the one before.",
    Algorithm.TREE: "The sum climbs a chain of each node's GPUs, crosses the network, and comes back down.",
    Algorithm.NVLS: "Each GPU sends its buffer to the NVSwitches, which add them up and send back the sum.",
    Algorithm.NVLS_TREE: "Each node's NVSwitches add up its buffers, and a tree of nodes adds up those sums.",
    Algorithm.SENDS: "Each GPU sends straight to its receivers.",
}


class CollectiveFlows:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self.gpu_count = len(topology.gpus)

    def of(self, collective: Collective | None, algorithm: Algorithm, gpus: Sequence[int]) -> dict[str, Any] | None:
        if not (collective and 1 < len(gpus) <= self.gpu_count <= _MOST_GPUS):
            return None
        with suppress(UnsupportedError):
            nodes = self._nccl.nodes(gpus)
            candidates = predictions(collective, nodes)
            chosen = next((each for each in candidates if each.algorithm is algorithm), candidates[0])
            inner = [_inner_limit(collective, chosen.algorithm, node) for node in nodes]
            outer = [node.nic for node in nodes] * (len(nodes) > 1)
            limits, paths = [*inner, *outer], [*_some_paths(inner), *_some_paths(outer)]
            narrowest = [limit for limit in limits if limit.medium is chosen.peak.medium]
            least_gbps = min((limit.gbps for limit in narrowest), default=0)
            bottleneck = [hop for limit in narrowest if limit.gbps == least_gbps for hop in limit.slowest]
            copies = [{"paths": [list(map(_hop, path))], "glyph": "chunk", "initiator": path[0].src} for path in paths]
            rings = len(set(nodes[0].rings)) if chosen.algorithm is Algorithm.RING else 0
            several = f" One of {rings} rings is shown." * (rings > 1)
            words = f"{_WORDS[chosen.algorithm]}{several} {_slowest_words(bottleneck, chosen.peak.medium)}"
            return {"copies": copies, "bottleneck": list(map(_hop, bottleneck)), "words": words} if copies else None
        return None

    def rails(self, gpus: Sequence[int]) -> dict[str, list[Nic]]:
        """Each host's NICs that these GPUs are wired to use, if there are several hosts."""
        hosts = {self._topology.gpu(index).host for index in gpus}
        if len(hosts) < 2 or not self._topology.nics:
            return {}
        nics = self._nccl.nics.rails(map(self._nccl.topology.gpu, gpus))
        return dict(group_values((nic.host or "", nic) for nic in nics))

    @cached_property
    def _nccl(self) -> NcclPaths:
        """Its links have the positions that they have in the drawing."""
        return nccl_paths(spec_of_topology(self._topology))


def _inner_limit(collective: Collective, algorithm: Algorithm, node: NodeRates) -> Limit:
    if algorithm is Algorithm.SENDS:
        return node.alltoall if collective is Collective.ALLTOALL else node.sendrecv
    return node.nvls if node.nvls and algorithm in (Algorithm.NVLS, Algorithm.NVLS_TREE) else node.ring


def _some_paths(limits: Sequence[Limit]) -> list[Path]:
    paths = [path for limit in limits for path in limit.paths if path]
    return paths[:: math.ceil(len(paths) / _MOST_COPIES) or 1]


def _slowest_words(bottleneck: Sequence[Hop], medium: Medium) -> str:
    if len({hop.links for hop in bottleneck}) != 1:
        return f"The pace is set by {'the network' if medium is Medium.NETWORK else medium}."
    src, dst = bottleneck[0].src, bottleneck[0].dst
    return f"The pace is set by {src}." if medium is Medium.NETWORK else f"The slowest link joins {src} and {dst}."


def _hop(hop: Hop) -> dict[str, Any]:
    return {"src": hop.src, "dst": hop.dst, "links": hop.links}
