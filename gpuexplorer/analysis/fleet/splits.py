"""Groups of nodes that are fast among themselves, and slow with each other."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.grouping import connected_components

Edge = tuple[str, ...]  # two nodes

_SPARE_PAIRS = 2  # any slow pairs cut a ring into pieces, so a split needs more of them than it has pieces
_MOSTLY = 0.8


def find_split(slow: Collection[Edge], sound: Collection[Edge]) -> tuple[tuple[str, ...], ...]:
    """The groups, the largest first, or none. A node that no pair places in one of them is left out."""
    nodes = in_order(node for edges in (sound, slow) for edge in edges for node in edge)
    pieces = sorted(connected_components(nodes, _without_strays(nodes, slow, sound)), key=len, reverse=True)
    piece_of = {node: at for at, piece in enumerate(pieces) for node in piece}
    opposed = defaultdict(set)
    for a, b in _ends(slow, piece_of):
        opposed[a].add(b)
        opposed[b].add(a)
    # Where few pairs were run, a group comes in several pieces.
    group_of_piece: dict[int, int] = {}
    count = 0
    for at, piece in enumerate(pieces):
        fitting = set(range(count)) - {group_of_piece.get(other) for other in opposed[at]}
        if (not fitting and len(piece) > 1) or (len(fitting) == 1 and count > 1):
            group_of_piece[at] = fitting.pop() if fitting else count
            count = max(count, group_of_piece[at] + 1)
    group_of = {node: group_of_piece[at] for node, at in piece_of.items() if at in group_of_piece}
    slow_across, sound_across = (Counter(a != b for a, b in _ends(edges, group_of)) for edges in (slow, sound))
    if (
        slow_across[True] < len(group_of_piece) + _SPARE_PAIRS
        or slow_across[True] < _MOSTLY * (slow_across[True] + sound_across[True])
        or slow_across[False] > sound_across[False]
    ):
        return ()
    return tuple(tuple(node for node in nodes if group_of.get(node) == group) for group in range(count))


def _ends(edges: Iterable[Edge], labels: dict[str, int]) -> Iterable[tuple[int, int]]:
    return ((labels[a], labels[b]) for a, b in edges if a in labels and b in labels)


def _without_strays(nodes: Iterable[str], slow: Iterable[Edge], sound: Collection[Edge]) -> list[tuple[str, str]]:
    """One fast pair between two groups must not join them. Its nodes disagree about nearly every third node."""
    bits = {node: 1 << at for at, node in enumerate(nodes)}
    fast_with, slow_with = Counter[str](), Counter[str]()  # sets of nodes, as bits
    for partners, edges in ((fast_with, sound), (slow_with, slow)):
        for a, b in edges:
            partners[a] |= bits.get(b, 0)
            partners[b] |= bits.get(a, 0)

    def agree(a: str, b: str) -> bool:
        alike = (fast_with[a] & fast_with[b]) | (slow_with[a] & slow_with[b])
        unlike = (fast_with[a] & slow_with[b]) | (slow_with[a] & fast_with[b])
        return alike.bit_count() + 1 >= unlike.bit_count()

    return [(a, b) for a, b in sound if agree(a, b)]
