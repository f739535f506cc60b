"""Disjoint groups of which the worst is as good as it can be, then the second worst, and so on."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations, product

Group = tuple[int, ...]
Score = Callable[[Group], tuple[float, ...]]  # higher is better

MOST_SEARCHED = 16  # members of one host; a larger one is divided greedily, and then improved by swaps


def disjoint_groups(
    hosts: Sequence[Sequence[int]],
    size: int,
    count: int,
    score: Score,
    best_of: Callable[[Sequence[int]], Sequence[int]],
) -> list[Group]:
    """No group spans hosts, and the best comes first. `count` must fit. `best_of` gives one good group among some."""
    score = cache(score)
    spare = sum(len(host) // size for host in hosts) - count
    taken: dict[int, list[Group]] = {0: []}  # by the number of groups for which there was room and that were left out
    for host in hosts:
        room = len(host) // size
        divide = _searched(host, size, score) if len(host) <= MOST_SEARCHED else _swapped(host, size, score, best_of)
        options = {left: divide(room - left) for left in range(max(room - count, 0), min(room, spare) + 1)}
        earlier, taken = taken, {}
        for (before, groups), (left, added) in product(earlier.items(), options.items()):
            joined, rival = groups + added, taken.get(before + left)
            if before + left <= spare and (rival is None or sorted(map(score, joined)) > sorted(map(score, rival))):
                taken[before + left] = joined
    return sorted(sorted(taken[spare]), key=score, reverse=True)


def _searched(host: Sequence[int], size: int, score: Score) -> Callable[[int], list[Group]]:
    """Exact: the first member is either in some group or in none, and what is left is the same problem."""
    candidates = {sum(1 << member for member in group): group for group in combinations(sorted(host), size)}
    ranks = {value: rank for rank, value in enumerate(sorted(set(map(score, candidates.values())), reverse=True))}
    # One group costs more than any number of better ones.
    costs = {mask: (len(host) + 1) ** ranks[score(group)] for mask, group in candidates.items()}
    led_by = {1 << member: [mask for mask, group in candidates.items() if group[0] == member] for member in host}
    for masks in led_by.values():
        masks.sort(key=costs.__getitem__)

    @cache
    def cheapest(free: int, count: int) -> tuple[int, tuple[int, ...]]:
        if not count:
            return 0, ()
        first, best = free & -free, None
        for mask in led_by[first]:
            if best and costs[mask] + count - 1 >= best[0]:
                break
            if mask & free == mask:
                cost, others = cheapest(free ^ mask, count - 1)
                if not best or cost + costs[mask] < best[0]:
                    best = cost + costs[mask], (mask, *others)
        assert best
        if free.bit_count() > count * size and (without := cheapest(free ^ first, count))[0] < best[0]:
            return without
        return best

    return lambda count: [candidates[mask] for mask in cheapest(sum(led_by), count)[1]]


def _swapped(
    host: Sequence[int], size: int, score: Score, best_of: Callable[[Sequence[int]], Sequence[int]]
) -> Callable[[int], list[Group]]:
    def divide(count: int) -> list[Group]:
        free, groups = list(host), []
        for _ in range(count):
            groups.append(tuple(sorted(best_of(free))))
            free = [member for member in free if member not in groups[-1]]
        while _improve(groups, free, score):
            pass
        return groups

    return divide


def _improve(groups: list[Group], free: list[int], score: Score) -> bool:
    """Swap one member of a worst group with any other, if that helps."""
    worst = min(map(score, groups), default=None)
    for at in (at for at, group in enumerate(groups) if score(group) == worst):
        for leaving, other in product(groups[at], range(len(groups) + 1)):
            for coming in () if other == at else [*groups, free][other]:
                if score(better := _exchanged(groups[at], leaving, coming)) <= score(groups[at]):
                    continue
                if other == len(groups):
                    groups[at], free[free.index(coming)] = better, leaving
                    return True
                if score(changed := _exchanged(groups[other], coming, leaving)) > score(groups[at]):
                    groups[at], groups[other] = better, changed
                    return True
    return False


def _exchanged(group: Group, leaving: int, coming: int) -> Group:
    return tuple(sorted(coming if member == leaving else member for member in group))
