"""Attributing slow paths to the fewest parts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.judging import Judgement
from gpuexplorer.analysis.diagnosis.paths import CopyMode, MeasuredPath, PathKind
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.parts import LinkKind

T = TypeVar("T")
Suspect = TypeVar("Suspect", bound=Hashable)

MEMORY = "memory"
_CLEARLY_FASTER = 1.15


class Port(NamedTuple):
    """A candidate for a fault: a part's upstream link, a GPU's NVLinks, or its memory."""

    medium: str  # a LinkKind, or MEMORY
    part: str


class Attribution(NamedTuple):
    ports: list[Port]  # several if the figures cannot distinguish them; none if all are ruled out
    slow: list[Judgement]


def smallest_cover(explains: Mapping[Suspect, set[int]]) -> Iterator[tuple[list[Suspect], set[int]]]:
    """A greedy set cover of the items by the suspects. Suspects that cover the same items are grouped."""
    left: dict[Suspect, set[int]] = {suspect: set(items) for suspect, items in explains.items()}
    suspects_of = group_values((item, suspect) for suspect, items in left.items() for item in items)
    while largest := max(left.values(), key=len, default=None):
        most = largest.copy()
        yield [suspect for suspect in suspects_of[min(most)] if left[suspect] == most], most
        for item in most:
            for suspect in suspects_of[item]:
                left[suspect].discard(item)


def behind_slow_pairs(
    slow: Sequence[Iterable[Suspect]], sound: Iterable[Iterable[Suspect]], least_share: float = 1.0
) -> list[tuple[list[Suspect], set[int]]]:
    """The fewest suspects behind slow pairs, each with the positions in `slow` of those that it explains.

    A pair is given as its suspects, such as its two nodes. One counts only if `least_share` of its pairs are slow,
    which clears a bad node's partners. Suspects that cannot be told apart, as the two of a lone pair, come together.
    """
    cleared = Counter(suspect for pair in sound for suspect in pair)
    crossed = group_values((suspect, at) for at, pair in enumerate(slow) for suspect in pair)
    suspected = {each: set(at) for each, at in crossed.items() if len(at) >= least_share * (len(at) + cleared[each])}
    return list(smallest_cover(suspected))


def by_faulty_gpu(
    items: Sequence[T], gpus_of: Callable[[T], Iterable[str]], gpu_count: int
) -> list[tuple[list[str], list[T]]]:
    """The fewest GPUs that the items involve, each with its share of them. Empty if that takes nearly every GPU."""
    explains: dict[str, set[int]] = defaultdict(set)
    for at, item in enumerate(items):
        for gpu in in_order(gpus_of(item)):
            explains[gpu].add(at)
    # A sound GPU whose few partners are all faulty is in as many items as each of them, and may be taken first.
    taken = {gpus[0]: explains[gpus[0]] for gpus, _ in smallest_cover(explains)}
    takers = Counter(at for places in taken.values() for at in places)
    for gpu, places in taken.items():
        if all(takers[at] > 1 for at in places):
            takers.subtract(explains.pop(gpu))
    groups = [(gpus, [items[at] for at in sorted(places)]) for gpus, places in smallest_cover(explains)]
    return groups if len(groups) < max(2, gpu_count - 1) else []


def faulty_gpus_or_all(
    items: Sequence[T], gpus_of: Callable[[T], Iterable[str]], gpu_count: int
) -> list[tuple[tuple[str, ...], list[T]]]:
    """Like `by_faulty_gpu`, but falls back to one group of all the GPUs involved."""
    everyone = [([gpu for item in items for gpu in gpus_of(item)], list(items))] if items else []
    return [(in_order(gpus), explained) for gpus, explained in by_faulty_gpu(items, gpus_of, gpu_count) or everyone]


def ports_of(context: Context, path: MeasuredPath) -> list[Port]:
    if path.kind is PathKind.LOCAL:
        return [Port(MEMORY, path.src)]
    if path.kind in (PathKind.NVLINK, PathKind.BRIDGE, PathKind.FAN):
        return [Port(LinkKind.NVLINK, gpu) for gpu in path.gpus]
    hops = (hop for hop in path.hops if hop.kind not in (LinkKind.ON_CHIP, LinkKind.CPU))
    links = (context.topology.links[hop.links[0]] for hop in hops)
    return [Port(LinkKind.PCIE if link.kind is LinkKind.PCIE else LinkKind.C2C, link.b) for link in links]


def attribute_to_ports(
    context: Context, slow: Sequence[Judgement], healthy: Iterable[Judgement]
) -> Iterator[Attribution]:
    """A port is ruled out for a slow path if it carried a clearly faster one."""
    if not slow:
        return
    carried_gbps: dict[Port, float] = defaultdict(float)
    for each in healthy:
        for port in ports_of(context, each.path):
            carried_gbps[port] = max(carried_gbps[port], each.best.gbps)
    crossing: dict[Port, set[int]] = defaultdict(set)
    suspected: dict[Port, set[int]] = defaultdict(set)
    for at, each in enumerate(slow):
        for port in ports_of(context, each.path):
            crossing[port].add(at)
            if carried_gbps.get(port, 0) <= each.best.gbps * _CLEARLY_FASTER:
                suspected[port].add(at)
    left = set(range(len(slow)))
    for ports in _wholly_slow(context, crossing, carried_gbps):
        if explained := left & set().union(*(crossing[port] for port in ports)):
            yield Attribution(ports, [slow[at] for at in sorted(explained)])
            left -= explained
    for ports, _ in smallest_cover({port: items & left for port, items in suspected.items()}):
        # A faulty port also explains the paths that are slower still, such as staged ones.
        if explained := left & crossing[ports[0]]:
            yield Attribution(ports, [slow[at] for at in sorted(explained)])
            left -= explained
    if conclusive := [slow[at] for at in sorted(left) if slow[at].best.mode is not CopyMode.CONTENDED]:
        yield Attribution([], conclusive)


def _wholly_slow(
    context: Context, crossing: Mapping[Port, set[int]], carried_gbps: Mapping[Port, float]
) -> list[list[Port]]:
    """The GPUs' ports of each medium that has no healthy path. A set cover would omit one of them arbitrarily."""
    healthy_media = {port.medium for port in carried_gbps}
    by_medium: dict[str, list[Port]] = defaultdict(list)
    for port in crossing:
        if port.medium not in healthy_media and port.part in context.gpus:
            by_medium[port.medium].append(port)
    return [ports for ports in by_medium.values() if len(ports) > 1]
