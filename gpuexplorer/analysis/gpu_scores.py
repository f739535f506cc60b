"""How well a set of GPUs of one host suits a job."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from statistics import fmean
from typing import TypeVar

from gpuexplorer.analysis.diagnosis import Severity, diagnose
from gpuexplorer.analysis.diagnosis.checks import check_run
from gpuexplorer.analysis.diagnosis.codes import CORRUPTION
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.paths import HOSTS, CopyMode, MeasuredPath, measured_paths
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.units import counted, format_figure, listed

_MOST_SETS_TRIED = 15_000  # every choice from 16 GPUs; beyond that, sets are grown greedily
_ALIKE = 0.9  # rates this close count as equal, so that noise decides nothing
_NEAREST_FIRST = ("PIX", "PXB", "PHB", "NODE", "SYS")
_NO_ACCESS_RANK = -10.0
_CORRUPTION_COST = 1_000_000  # worse than any number of slow GPUs

_Pair = tuple[int, int]
K = TypeVar("K")


class GpuScorer:
    def __init__(self, context: Context, hosts: Sequence[Sequence[int]]) -> None:
        self._context = context
        self.faults: dict[str, str] = {}
        self._severity_cost: dict[int, int] = defaultdict(int)
        self.corrupting: dict[str, str] = {}
        paths = measured_paths(context)
        for finding in diagnose(context.snapshot) if context.snapshot.readings else check_run(context, paths).findings:
            corrupt = finding.code in CORRUPTION
            if corrupt:  # a collective's wrong data names no GPU, so it may be any
                self.corrupting |= dict.fromkeys(finding.subjects or context.gpus, finding.title)
            for gpu in (context.gpus[part] for part in finding.subjects if part in context.gpus):
                if finding.severity is not Severity.INFO:
                    self.faults.setdefault(gpu.id, finding.title)
                    self._severity_cost[gpu.index] += (
                        _CORRUPTION_COST if corrupt else 3 if finding.severity is Severity.FAIL else 1
                    )
        self._rates_gbps: dict[_Pair, float] = {}
        host_gbps = self._read_rates(paths.values())
        pairs = [pair for indices in hosts for pair in combinations(sorted(indices), 2)]
        self._measured = all(pair in self._rates_gbps for pair in pairs)
        self._nearness = {pair: self._rank(*pair) for pair in pairs}
        self._pair_scores = (
            _levelled({pair: self._rates_gbps[pair] for pair in pairs}) if self._measured else self._nearness
        )
        self._host_scores = _levelled(host_gbps)
        self._homes = {gpu.index: context.routing.home(gpu.id) for gpu in context.gpus.values()}

    def best(self, count: int, hosts: Sequence[Sequence[int]]) -> Sequence[int]:
        return max((each for indices in hosts for each in self._candidates(indices, count)), key=self.score)

    def reasons(self, chosen: Sequence[Gpu]) -> Iterator[str]:
        pairs = list(combinations([gpu.index for gpu in chosen], 2))
        if pairs and self._measured:
            origins = " and ".join(self._context.snapshot.origins)
            slowest_gbps = min(self._rates_gbps[pair] for pair in pairs)
            yield f"The slowest pair reaches {format_figure(slowest_gbps)} GB/s ({origins})."
        elif pairs:
            word = self._context.topology.relation(*min(pairs, key=self._nearness.__getitem__))
            yield f"Not every pair has a figure, so the topology decided. The farthest pair is {word or 'unknown'}."
        ids = {gpu.id for gpu in chosen}
        if avoided := [gpu for gpu in self.faults if gpu not in ids]:
            yield f"It avoids {listed(avoided)}. {self.faults[avoided[0]]}."
        if kept := [gpu for gpu in self.faults if gpu in ids]:
            yield f"It cannot avoid {counted(len(kept), 'GPU')} with a finding. {self.faults[kept[0]]}."

    def _read_rates(self, paths: Iterable[MeasuredPath]) -> dict[int, float]:
        """A pair's rate is that of its slower direction, by the better of the direct and the staged path."""
        directed: dict[_Pair, float] = defaultdict(float)
        host_gbps: dict[int, float] = {}
        for path in paths:
            indices = [self._context.gpus[gpu].index for gpu in path.gpus]
            if (best := path.best(CopyMode.ALONE)) and len(indices) == 2:
                directed[indices[0], indices[1]] = max(directed[indices[0], indices[1]], best.gbps)
            elif best and path.kind in HOSTS:
                host_gbps[indices[0]] = min(host_gbps.get(indices[0], best.gbps), best.gbps)
        for (a, b), gbps in directed.items():
            self._rates_gbps[min(a, b), max(a, b)] = min(gbps, directed.get((b, a), gbps))
        return host_gbps

    def _rank(self, a: int, b: int) -> float:
        topology = self._context.topology
        if topology.can_access(a, b) is False:
            return _NO_ACCESS_RANK
        word = topology.relation(a, b) or "SYS"
        return float(word[2:]) if word[2:].isdecimal() else -float(pcie_distance(word))

    def _candidates(self, indices: Sequence[int], count: int) -> Iterable[Sequence[int]]:
        if math.comb(len(indices), count) <= _MOST_SETS_TRIED and count * count < _MOST_SETS_TRIED:
            return combinations(indices, count)
        seeds = sorted(indices, key=self._severity_cost.__getitem__)[:: max(1, len(indices) // 8)]
        return (self._grown(seed, indices, count) for seed in seeds)

    def _grown(self, seed: int, indices: Sequence[int], count: int) -> list[int]:
        chosen = [seed]
        slowest = {index: math.inf for index in indices if index != seed}
        while len(chosen) < count:
            for index in slowest:
                slowest[index] = min(slowest[index], self._pair_scores[min(index, chosen[-1]), max(index, chosen[-1])])
            chosen.append(
                max(
                    slowest,
                    key=lambda index: (
                        -self._severity_cost[index],
                        slowest[index],
                        self._homes[index] == self._homes[seed],
                    ),
                )
            )
            del slowest[chosen[-1]]
        return chosen

    def score(self, indices: Sequence[int]) -> tuple[float, ...]:
        pairs = list(combinations(sorted(indices), 2))
        rates = [self._pair_scores[pair] for pair in pairs] or [0.0]
        return (
            -sum(self._severity_cost[index] for index in indices),
            min(rates),
            fmean(rates),
            min(self._host_scores.get(index, 0.0) for index in indices),
            sum(self._nearness[pair] for pair in pairs),
            -len({self._homes[index] for index in indices}),
        )


def _levelled(rates_gbps: dict[K, float]) -> dict[K, float]:
    """Each rate, rounded up to the highest that is within noise of it."""
    levelled, level = {}, math.inf
    for key, gbps in sorted(rates_gbps.items(), key=lambda item: -item[1]):
        level = level if gbps >= _ALIKE * level else gbps
        levelled[key] = level
    return levelled


def pcie_distance(word: str | None) -> int:
    return _NEAREST_FIRST.index(word) if word in _NEAREST_FIRST else len(_NEAREST_FIRST)
