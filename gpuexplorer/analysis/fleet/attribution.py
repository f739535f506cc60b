"""Attributing slow and failed runs between nodes to the fewest causes: a node, a position, or a split into groups."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import NamedTuple, TypeVar

from gpuexplorer.analysis.fleet.grading import Graded
from gpuexplorer.analysis.fleet.splits import find_split
from gpuexplorer.core.grouping import group_values

Unit = TypeVar("Unit", bound=Hashable)

_CERTAIN, _LIKELY = 0.001, 0.05  # the chance that some sound unit has only bad runs, given the other bad runs
_ODDS = 100  # against chance, for a pattern that has exceptions
_FEWEST_PARTNERS = 3  # of a node that is bad with only some
_OFTEN = 0.25  # of its runs
_NEARLY_ALL = 0.9
_LIKE_LEVEL = 0.7  # the lower of two slow figures over the higher, if they may have one cause
_FAR_MORE_OFTEN = 1.5


class Culprit(NamedTuple):
    """A node, one position of a node, that position on any node, or groups of nodes."""

    node: str | None = None
    position: str | None = None
    groups: tuple[tuple[str, ...], ...] = ()

    def among(self, runs: Iterable[Graded]) -> list[Graded]:
        """The runs that it has a part in."""
        if self.groups:
            group_of = {node: at for at, group in enumerate(self.groups) for node in group}
            found = ((each, set(map(group_of.get, each.trial.nodes))) for each in runs)
            # A node that too few pairs place in a group is in one all the same.
            return [each for each, own in found if (each.is_bad if None in own else len(own) > 1)]
        if not self.position:
            return [each for each in runs if self.node in each.trial.nodes]
        if not self.node:
            return [each for each in runs if self.position in _positions(each)]
        return [each for each in runs if (self.node, self.position) in _node_positions(each)]


@dataclass
class Blame:
    culprit: Culprit
    runs: list[Graded] = field(default_factory=list)  # the bad ones that it explains


class _Pool:
    """The runs that no cause has a part in so far."""

    def __init__(self, bad: Sequence[Graded], sound: Iterable[Graded]) -> None:
        repeated = {(each.trial.nodes, each.trial.positions) for each in bad}  # a better run outvotes nothing
        self.bad = list(bad)
        self.sound = [each for each in sound if (each.trial.nodes, each.trial.positions) not in repeated]

    def take(self, culprits: Sequence[Culprit]) -> Iterator[Blame]:
        gone: set[Graded] = set()
        bad, sound = by_node(self.bad), by_node(self.sound)
        for culprit in culprits:
            own = culprit.among(bad.get(culprit.node, []) if culprit.node else self.bad)
            gone.update(own, culprit.among(sound.get(culprit.node, []) if culprit.node else self.sound))
            yield Blame(culprit, own)
        self.bad, self.sound = ([each for each in runs if each not in gone] for runs in (self.bad, self.sound))


def by_node(runs: Iterable[Graded]) -> dict[str, list[Graded]]:
    return group_values((node, each) for each in runs for node in each.trial.nodes)


def attribute(runs: Sequence[Graded]) -> tuple[list[Blame], list[Graded]]:
    """The causes, and the bad runs that none explains. Each test is taken alone first: a fault may show in only one."""
    bad = group_values((each.trial.test, each) for each in runs if each.is_bad)
    sound = group_values((each.trial.test, each) for each in runs if each.is_sound)
    pools = {test: _Pool(own, sound.get(test, ())) for test, own in bad.items()}
    blames = [blame for pool in pools.values() for blame in _explain(pool)]
    blames, dropped = _fewest_positions(_merged(blames))
    culprits = [blame.culprit for blame in blames]
    for pool in (each for each in pools.values() if each.bad):
        # A position explains nothing of a test whose every run uses it.
        fitting = [each for each in culprits if each.node or len(each.among(pool.sound)) < len(pool.sound)]
        for blame in list(pool.take(fitting)):
            # That something is slow in one test says little of why another fails, unless it is one node.
            unfit = {each for each in blame.runs if each.trial.failed and not blame.culprit.node}
            dropped += (each for each in blame.runs if each in unfit)
            blames.append(Blame(blame.culprit, [each for each in blame.runs if each not in unfit]))
    left = [*dropped, *(each for pool in pools.values() for each in pool.bad)]
    tests = {each.trial.test for each in left}
    others = (
        pools[test].sound if test in pools else own
        for test, own in sound.items()
        if test in tests or tests - sound.keys()
    )
    together = _Pool(left, (each for own in others for each in own))
    blames += _explain(together)
    return _merged(blames), together.bad


def _merged(blames: Iterable[Blame]) -> list[Blame]:
    runs = group_values((blame.culprit, each) for blame in blames for each in blame.runs)
    return [Blame(*each) for each in runs.items()]


def _fewest_positions(blames: Sequence[Blame]) -> tuple[list[Blame], list[Graded]]:
    """A scheduler gives some GPUs together, so two tests may name two for one fault. Some runs may be left over."""
    kept: list[Blame] = []
    left: list[Graded] = []
    shared = [each for each in blames if each.culprit.position and not each.culprit.node]
    for blame in sorted(shared, key=lambda each: -len(each.runs)):
        tests = {each.trial.test for each in blame.runs}
        for other in (each for each in kept if tests.isdisjoint(run.trial.test for run in each.runs)):
            if len(covered := other.culprit.among(blame.runs)) >= _NEARLY_ALL * len(blame.runs):
                other.runs += covered
                left += (each for each in blame.runs if not other.culprit.among([each]))
                break
        else:
            kept.append(blame)
    return [*(each for each in blames if each.culprit.node or each.culprit.groups), *kept], left


def _explain(pool: _Pool) -> Iterator[Blame]:
    """The simplest kind of cause that fits is taken, and the rest is looked at afresh."""
    finders: tuple[Callable[[_Pool], list[Culprit]], ...]
    finders = partial(_bad_nodes, chance=_CERTAIN), _split, _bad_positions, _bad_nodes, _unsteady_node
    while pool.bad and (culprits := next(filter(None, (find(pool) for find in finders)), None)):
        yield from pool.take(culprits)


def _nodes(run: Graded) -> tuple[str, ...]:
    return run.trial.nodes


def _node_positions(run: Graded) -> tuple[tuple[str, str], ...]:
    return tuple((node, each) for node, own in zip(run.trial.nodes, run.trial.positions, strict=True) for each in own)


def _positions(run: Graded) -> set[str]:
    return {each for own in run.trial.positions for each in own}


def _always_bad(
    pool: _Pool, units_of: Callable[[Graded], tuple[Unit, ...]], fewest: int, chance: float = _LIKELY
) -> list[Unit]:
    """Units with no sound run, and with a bad one whose other units all have sound runs."""
    bad, sound = ({units for each in runs if (units := units_of(each))} for runs in (pool.bad, pool.sound))
    cleared = Counter(unit for units in sound for unit in units)
    suspects = {units: [unit for unit in units if unit not in cleared] for units in bad}
    counts = Counter(unit for own in suspects.values() for unit in own)
    alone = {
        own[0]
        for units, own in suspects.items()
        if len(own) == 1 and counts[own[0]] >= fewest
        # One slow pair may be the path's fault, unless the partner is known to be sound with several.
        if counts[own[0]] > 1 or all(cleared[unit] > 1 for unit in units if unit != own[0])
    }
    stray = sum(alone.isdisjoint(own) for own in suspects.values())
    rate = stray / (stray + len(sound) or 1)
    return [unit for unit in alone if rate ** counts[unit] * (len(cleared) + len(counts)) < chance]


def _bad_nodes(pool: _Pool, chance: float = _LIKELY) -> list[Culprit]:
    suspects = _always_bad(pool, _nodes, 1, math.inf)
    # Where jobs are large, nearly all of them cross a split, and a few good ones cannot clear everyone.
    if any(len(each.trial.nodes) > 2 for each in pool.bad) and len(suspects) > _OFTEN * len(by_node(pool.bad)):
        return []
    if not (suspects and (splits := _split(pool))):
        return [Culprit(node) for node in sorted(_always_bad(pool, _nodes, 1, chance))]
    groups, runs_of, level = splits[0].groups, by_node(pool.bad), _level(splits[0].among(pool.bad))
    group_of = {node: at for at, group in enumerate(groups) for node in group}

    def fits_the_split(node: str) -> bool:
        """It may be of a group none of whose nodes it met."""
        met = {group_of.get(other) for each in runs_of[node] for other in each.trial.nodes if other != node}
        own = _level(runs_of[node])
        return len(met - {None}) < len(groups) and min(own, level) >= _LIKE_LEVEL * max(own, level)

    return [Culprit(node) for node in sorted(suspects) if not fits_the_split(node)]


def _level(runs: Iterable[Graded]) -> float:
    return median(each.trial.gbps or 0 for each in runs)


def _split(pool: _Pool) -> list[Culprit]:
    slow, sound = ({each.trial.nodes for each in runs if len(each.trial.nodes) == 2} for runs in (pool.bad, pool.sound))
    groups = find_split(slow, sound - slow)
    return [Culprit(groups=groups)] if groups else []


def _bad_positions(pool: _Pool) -> list[Culprit]:
    """One position across the nodes, unless it is sound on some and always bad on others."""
    own = [Culprit(node, position) for node, position in sorted(_always_bad(pool, _node_positions, 2))]
    bad, sound = (
        {_node_positions(each): _positions(each) for each in runs}.values() for runs in (pool.bad, pool.sound)
    )
    position = _likeliest([each for each in bad if each], [each for each in sound if each], 2, 0)
    if position is None:
        return own
    shared = Culprit(position=position)
    runs, there = shared.among(pool.bad), {(each.node, each.position) for each in own if each.position == position}
    explained = sum(not there.isdisjoint(_node_positions(each)) for each in runs)
    if explained >= _NEARLY_ALL * len(runs) and shared.among(pool.sound):
        return [each for each in own if each.position == position]
    # It is one node's position if that node is in nearly all of them.
    counts = Counter(node for each in runs for node, at in _node_positions(each) if at == position)
    node, count = counts.most_common(1)[0]
    partners = {each.trial.nodes for each in runs}
    if count < _NEARLY_ALL * len(runs) or not shared.among(pool.sound):
        return [shared]
    return [Culprit(node, position)] if len(partners) >= _FEWEST_PARTNERS else own


def _unsteady_node(pool: _Pool) -> list[Culprit]:
    bad = set(map(_nodes, pool.bad))
    node = _likeliest(bad, set(map(_nodes, pool.sound)) - bad, _FEWEST_PARTNERS, _OFTEN)
    return [Culprit(node)] if node else []


def _likeliest(
    bad: Collection[Iterable[str]], sound: Collection[Iterable[str]], fewest: int, least_share: float
) -> str | None:
    """The unit whose runs are bad far more often than the others, if that is beyond chance."""
    in_bad, in_sound = (Counter(unit for units in runs for unit in units) for runs in (bad, sound))

    def log_odds(unit: str) -> float:
        inside, outside = (in_bad[unit], in_sound[unit]), (len(bad) - in_bad[unit], len(sound) - in_sound[unit])
        share, elsewhere = inside[0] / sum(inside), outside[0] / sum(outside) if sum(outside) else 1
        if inside[0] < fewest or share < max(least_share, _FAR_MORE_OFTEN * elsewhere):
            return 0.0
        return _log_likelihood(*inside) + _log_likelihood(*outside) - _log_likelihood(len(bad), len(sound))

    best = max(sorted(in_bad), key=log_odds, default=None)
    return best if best and log_odds(best) > math.log(_ODDS * len(in_bad.keys() | in_sound.keys())) else None


def _log_likelihood(*counts: int) -> float:
    return sum(count * math.log(count / sum(counts)) for count in counts if count)
