"""Judging each trial against like trials, and against what was expected of it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuexplorer.analysis.fleet.cells import MAD_TO_SIGMA
from gpuexplorer.analysis.fleet.trials import Trial
from gpuexplorer.core.grouping import grouped

# The largest share of the usual figure that is slow, however steady the others are. Healthy pairs of one real cluster
# differ by 11%, and its nodes by 1%.
_BETWEEN_NODES, _ONE_NODE, _UNSTEADY = 0.82, 0.88, 0.40
_SIGMAS = 5
_FEW = 8  # the scatter of so many figures says little, so the limit is twice as many deviations away
_FEWEST_SOUND = 0.05  # of the trials; a smaller group at the top is not the norm
_PLAINLY_APART = 0.6
_LEVEL = 0.88  # of a like figure that passed
_LEAST_GBPS = 1e-3


@dataclass(slots=True, eq=False)
class Graded:
    trial: Trial
    verdict: str
    usual_gbps: float | None = None  # of like trials, if there are any
    is_bad: bool = False  # it failed, or is slower than its like or than expected, so that it needs a cause
    is_sound: bool = False  # it clears its nodes; a figure near the limit does not
    is_commonly_slow: bool = False  # it is short of what was expected, and so are its like

    @property
    def share(self) -> float | None:
        return None if self.trial.gbps is None or not self.usual_gbps else self.trial.gbps / self.usual_gbps


def grade(trials: Sequence[Trial]) -> list[Graded]:
    failed = [Graded(each, "fail", is_bad=True) for each in trials if each.failed]
    ran = (each for each in trials if not each.failed)
    groups = grouped(ran, lambda each: (each.test, len(each.nodes), each.like))
    return [*failed, *(each for alike in groups for each in _grade_alike(alike))]


def _grade_alike(alike: Sequence[Trial]) -> Iterator[Graded]:
    most = _UNSTEADY if alike[0].unsteady else _ONE_NODE if len(alike[0].nodes) == 1 else _BETWEEN_NODES
    usual_gbps, limit = usual_and_limit([each.gbps or 0 for each in alike], most)
    level = [each for each in alike if (each.gbps or 0) >= limit * usual_gbps]
    short = [set(each.nodes) for each in level if each.finding]
    # Where they all share a node, that node may be the cause.
    is_common = len(short) * 2 > len(level) and not set.intersection(*short)
    passed_gbps = min((each.gbps or 0 for each in level if each.verdict == "pass"), default=math.inf)
    for trial in alike:
        gbps, graded = trial.gbps or 0, Graded(trial, trial.verdict, usual_gbps if len(alike) > 1 else None)
        if trial.settled:
            pass
        elif gbps < limit * usual_gbps:
            graded.is_bad, graded.verdict = True, "fail" if trial.verdict == "fail" else "warn"
        elif trial.finding and not is_common:
            graded.is_bad = True
        else:
            graded.is_sound = gbps >= limit**0.7 * usual_gbps
            graded.is_commonly_slow = trial.finding is not None
            if trial.verdict == "unknown" and gbps >= _LEVEL * passed_gbps and not is_common:
                graded.verdict = "pass"
        yield graded


def usual_and_limit(figures_gbps: Sequence[float], most: float) -> tuple[float, float]:
    """The median of the fastest group of figures, and the share of it below which a figure is slow.

    Most figures may be slow, as between three groups of nodes, so the median of them all will not do.
    """
    logs = np.sort(np.log(np.maximum(figures_gbps, _LEAST_GBPS)))[::-1]
    fewest = math.ceil(_FEWEST_SOUND * len(logs))
    while len(logs) > fewest and (count := _fast_group(logs, fewest, most)):
        logs = logs[:count]
    middle = float(np.median(logs))
    sigma = MAD_TO_SIGMA * float(np.median(abs(logs - middle)))
    return math.exp(middle), min(most, math.exp(-_sigmas(len(logs)) * sigma))


def _sigmas(count: int) -> float:
    return _SIGMAS * (1 + min(_FEW / count, 1) ** 2 / 2)


def _fast_group(logs: NDArray[np.float64], fewest: int, most: float) -> int:
    """How many of the figures, the fastest first, stand apart from the rest; or 0. The cut is Otsu's."""
    counts = np.arange(1, len(logs))
    sums = np.cumsum(logs - logs.mean())[:-1]
    count = fewest + int(np.argmax((sums**2 / (counts * (len(logs) - counts)))[fewest - 1 :]))
    fast, slow = logs[:count], logs[count:]
    apart = float(np.median(fast) - np.median(slow))
    deviations = fast - np.median(fast)
    if apart < -math.log(_PLAINLY_APART * most / _BETWEEN_NODES):  # else the slow ones may differ widely
        deviations = np.concatenate([deviations, slow - np.median(slow)])
    sigma = math.sqrt(float(np.sum(deviations**2)) / max(len(deviations) - 2, 1))
    return count if apart > max(-math.log(most), _sigmas(len(logs)) * sigma) else 0
