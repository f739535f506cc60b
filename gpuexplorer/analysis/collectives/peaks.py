"""The bus bandwidth that large collectives should reach on a topology, with no figure measured."""

from collections.abc import Sequence
from contextlib import suppress

from gpuexplorer.analysis.collectives import expectation
from gpuexplorer.analysis.collectives.expectation import MOST_GPUS_OF_A_HOST, Expectation, best
from gpuexplorer.core.collectives import Collective
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.network import Network
from gpuexplorer.core.parts import by_host
from gpuexplorer.core.record import Record
from gpuexplorer.core.topology import Topology
from gpuexplorer.probes.collectives import PROBED
from gpuexplorer.routing.collective_rates import Algorithm
from gpuexplorer.routing.hardware import find_gpu_spec

_ANY_LARGE_BYTES = 1 << 50


class Peak(Record, frozen=True, omit_defaults=False):
    collective: Collective
    least_gbps: float
    most_gbps: float  # the same, unless something is unknown
    algorithm: Algorithm  # this and the next are of the higher figure
    derivation: str


class Peaks(Record, frozen=True, omit_defaults=False):
    ranks: int
    nodes: int
    peaks: tuple[Peak, ...]
    doubts: tuple[str, ...]


def expected_peaks(
    topology: Topology, gpus: Sequence[int] | None = None, network: Network | None = None, copies: int = 1
) -> Peaks | None:
    """Among these GPUs of each of `copies` such machines. None if there is one GPU, or too little is known."""
    with suppress(UnsupportedError):
        expected = expectation_for(topology, gpus, network, copies)
        return _peaks(expected) if expected else None
    return None


def expectation_for(
    topology: Topology, gpus: Sequence[int] | None = None, network: Network | None = None, copies: int = 1
) -> Expectation | None:
    chosen = [gpu for gpu in topology.gpus if not gpu.unusable and (gpus is None or gpu.index in gpus)]
    if len(chosen) * copies < 2 or topology.ranks or any(gpu.mig for gpu in chosen):
        return None
    if expectation.shows_links(topology):
        return expectation.of_topology(topology, [gpu.index for gpu in chosen], network, copies)
    hosts = [[gpu.name or "" for gpu in each] for each in by_host(chosen)]
    known = all(find_gpu_spec(gpu.name) for gpu in chosen) and max(map(len, hosts)) <= MOST_GPUS_OF_A_HOST
    return expectation.of_names(hosts * copies, network, None) if known else None


def _peaks(expected: Expectation) -> Peaks:
    peaks = []
    for collective in PROBED:
        least, most = (best(collective, nodes, _ANY_LARGE_BYTES) for nodes in (expected.slowest, expected.fastest))
        figures_gbps = round(min(least.peak.gbps, most.peak.gbps), 2), round(most.peak.gbps, 2)
        peaks.append(Peak(collective, *figures_gbps, most.algorithm, most.peak.derivation))
    doubts = expected.doubts if any(each.least_gbps < each.most_gbps for each in peaks) else ()
    return Peaks(sum(node.gpus for node in expected.fastest), len(expected.fastest), tuple(peaks), doubts)
