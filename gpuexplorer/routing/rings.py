"""Packing rings onto the links between a node's GPUs."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise

from gpuexplorer.routing.fair_share import Costs

Ring = tuple[str, ...]

_MOST_SEARCH_STEPS = 20_000  # finds every ring of eight GPUs
_MOST_RINGS = 36  # two for each of a GPU's NVLinks
_EVENNESS = 8  # the power to which a link's load is raised, so that the fullest link decides


def legs_of(ring: Sequence[str]) -> list[tuple[str, str]]:
    return list(pairwise((*ring, ring[0])))


def rings_through(neighbours: Mapping[str, Sequence[str]]) -> Iterator[Ring]:
    """The rings that visit every GPU once, each in both directions."""
    unfinished: list[Ring] = [(next(iter(neighbours)),)]
    for _ in range(_MOST_SEARCH_STEPS):
        if not unfinished:
            return
        chain = unfinished.pop()
        if len(chain) == len(neighbours) and chain[0] in neighbours[chain[-1]]:
            yield chain
        unfinished += [(*chain, gpu) for gpu in neighbours[chain[-1]] if gpu not in chain]


def packed(candidates: Mapping[Ring, Costs]) -> list[Ring]:
    """The rings that carry most together when each takes an equal part of the data. One may be used several times."""
    loads: dict[Hashable, float] = defaultdict(float)
    chosen: list[Ring] = []
    best_gbps, best_count = 0.0, 0
    for count in range(1, _MOST_RINGS + 1):
        ring = min(
            candidates,
            key=lambda each: sum(
                (loads[link] + cost) ** _EVENNESS - loads[link] ** _EVENNESS for link, cost in candidates[each].items()
            ),
        )
        chosen.append(ring)
        for link, cost in candidates[ring].items():
            loads[link] += cost
        if (gbps := count / max(loads.values())) > best_gbps * 1.001:
            best_gbps, best_count = gbps, count
    return chosen[:best_count]
