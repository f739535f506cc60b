"""Which pairs of ranks can exchange messages at once, because they share no NIC."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import cycle, islice, permutations, product, zip_longest

from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.ranks import Rank, by_node
from gpuexplorer.core.topology import Topology
from gpuexplorer.probes.rounds import pair_rounds
from gpuexplorer.routing.completion import completed
from gpuexplorer.routing.nics import NearestNics
from gpuexplorer.routing.routes import Paths

Groups = list[Sequence[Rank]]  # of one round, which exchange at once; a pair has its sender first

# Each node then has three partners, or two if it sits a round out: enough to tell a bad node from its partner.
SCREEN_PAIRINGS = 3


def every_pair_by_node(ranks: Sequence[Rank]) -> Iterator[Groups]:
    """Every ordered pair. A node is in one pair at a time, since its ranks may share a NIC or its memory."""
    nodes = by_node(ranks)
    yield from _side_by_side([[pair] for pair in permutations(node, 2)] for node in nodes)
    for pairing in pair_rounds(nodes):
        yield from _side_by_side(_both_ways([pair] for pair in product(a, b)) for a, b in pairing)


def node_pair_rounds(
    ranks: Sequence[Rank], protocol: Protocol, topology: Topology, most_pairings: int | None
) -> Iterator[Groups]:
    """Every two nodes, both ways, each rank with the one in the same position on the other node."""
    link_of = _host if protocol is Protocol.HOST else _nic_finder(topology)
    for pairing in islice(pair_rounds(by_node(ranks)), most_pairings):
        yield from _side_by_side(_both_ways(_packed(_rails(a, b, protocol, topology), link_of)) for a, b in pairing)


def _rails(a: Sequence[Rank], b: Sequence[Rank], protocol: Protocol, topology: Topology) -> Groups:
    """GPU memory goes through the GPU's own NIC, unless NVLink joins the nodes. For host memory MPI chooses one."""
    pairs: Groups = list(islice(zip(cycle(a), cycle(b)), max(len(a), len(b))))
    by_gpu: Groups = [
        (src, dst)
        for src, dst in pairs
        if None not in (src.gpu_of, dst.gpu_of) and not topology.can_access(src.index, dst.index)
    ]
    if protocol is not Protocol.HOST:
        return by_gpu
    return pairs[:1] if by_gpu == pairs else pairs


def _host(rank: Rank) -> Hashable:
    return rank.host


def _nic_finder(topology: Topology) -> Callable[[Rank], Hashable]:
    """GPUs whose NIC is unknown are taken to share one."""
    whole = completed(topology)
    nearest = NearestNics(whole, Paths(whole))
    return lambda rank: (rank.host, nearest.one(whole.gpu(rank.index)))


def _packed(pairs: Groups, link_of: Callable[[Rank], Hashable]) -> list[Groups]:
    """Each pair goes in the first round that uses neither of its links."""
    rounds: list[tuple[Groups, set[Hashable]]] = []
    for pair in pairs:
        links = set(map(link_of, pair))
        if not (free := next((each for each in rounds if links.isdisjoint(each[1])), None)):
            rounds.append(free := ([], set()))
        free[0].append(pair)
        free[1].update(links)
    return [members for members, _ in rounds]


def _both_ways(rounds: Iterable[Groups]) -> list[Groups]:
    return [way for each in rounds for way in (each, [pair[::-1] for pair in each])]


def _side_by_side(schedules: Iterable[Sequence[Groups]]) -> Iterator[Groups]:
    """Schedules that share no node run at once."""
    for rounds in zip_longest(*schedules):
        yield [pair for each in rounds for pair in each or ()]
