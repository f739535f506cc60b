"""Judging each trial against like trials, and against what was expected of it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuexplorer.analysis.fleet.trials import Trial
from gpuexplorer.core.grouping import grouped
from gpuexplorer.probes.stopping import MAD_TO_STANDARD_DEVIATION

Logs = NDArray[np.float64]

# The largest share of the usual figure that is slow, however steady the others are. Healthy pairs of one real cluster
# differ by 11%, and its nodes by 1%.
_BETWEEN_NODES, _ONE_NODE, _UNSTEADY = 0.82, 0.88, 0.40
_SIGMAS = 5
_PRIOR_SIGMAS, _PRIOR_WEIGHT = 4, 2  # those limits are taken as so many deviations, with the weight of so many figures
_ALWAYS_SLOW = 0.6  # of those limits, however much the figures scatter
_FEWEST_SOUND = 0.05  # of the trials; a smaller group at the top is not the norm
_LEVEL = 0.88  # of a like figure that passed
_LEAST_GBPS = _LEAST_SHARE = 1e-3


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
        """Never 0, though a stalled job prints that."""
        gbps = self.trial.gbps
        return None if gbps is None or not self.usual_gbps else max(gbps / self.usual_gbps, _LEAST_SHARE)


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
            if trial.verdict == "unknown" and not trial.damaged and gbps >= _LEVEL * passed_gbps and not is_common:
                graded.verdict = "pass"
        yield graded


def usual_and_limit(figures_gbps: Sequence[float], most: float) -> tuple[float, float]:
    """The median of the fastest group of figures, and the share of it below which a figure is slow.

    Most figures may be slow, as between three groups of nodes, so the median of them all will not do.
    """
    logs = np.sort(np.log(np.maximum(figures_gbps, _LEAST_GBPS)))[::-1]
    fewest, least_step = math.ceil(_FEWEST_SOUND * len(logs)), -math.log(most)
    while len(logs) > fewest and (
        count := _above_a_gap(logs, fewest, least_step) or _upper_mode(logs, fewest, least_step)
    ):
        logs = logs[:count]
    middle = float(np.median(logs))
    sigma = MAD_TO_STANDARD_DEVIATION * float(np.median(abs(logs - middle)))
    return math.exp(middle), min(most, max(math.exp(-_SIGMAS * sigma), _ALWAYS_SLOW * most))


def _apart(squares: Logs, freedom: Logs, least_step: float) -> Logs:
    """How far two groups must be apart, given their squared deviations. A few figures say little of their scatter."""
    sigma = np.sqrt((squares + _PRIOR_WEIGHT * (least_step / _PRIOR_SIGMAS) ** 2) / (freedom + _PRIOR_WEIGHT))
    return np.asarray(np.maximum(least_step, _SIGMAS * sigma))


def _above_a_gap(logs: Logs, fewest: int, least_step: float) -> int:
    """How many of the figures, the fastest first, come before one that is far below them; or 0."""
    counts = np.arange(1.0, len(logs))
    means = np.cumsum(logs)[:-1] / counts
    squares = np.cumsum(logs**2)[:-1] - counts * means**2
    cuts = np.flatnonzero((means - logs[1:] > _apart(squares, counts - 1, least_step)) & (counts >= fewest))
    return int(cuts[0]) + 1 if len(cuts) else 0


def _upper_mode(logs: Logs, fewest: int, least_step: float) -> int:
    """The same for two groups whose tails touch, as they do among many figures. The cut is Otsu's."""
    counts = np.arange(1, len(logs))
    sums = np.cumsum(logs - logs.mean())[:-1]
    count = fewest + int(np.argmax((sums**2 / (counts * (len(logs) - counts)))[fewest - 1 :]))
    fast, slow = logs[:count], logs[count:]
    squares = fast.var() * len(fast) + slow.var() * len(slow)
    return count if fast.mean() - slow.mean() > _apart(squares, np.array(len(logs) - 2.0), least_step) else 0
