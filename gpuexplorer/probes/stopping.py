"""How many samples to take."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

from gpuexplorer.core.experiment import Sample
from gpuexplorer.core.record import Record

MAD_TO_STANDARD_DEVIATION = 1.4826
_MEDIAN_EFFICIENCY = 1.2533  # a median's standard error over a mean's, for normal noise


class Sampling(Record, frozen=True):
    """Take `least` samples, then go on until the estimate is steady, `most` are taken or `budget_s` is spent."""

    least: int
    most: int
    tolerance: float = 0.0
    budget_s: float = math.inf
    verify_each: bool = True  # otherwise the destination is poisoned before the first sample and checked after the last


def relative_error(values: Sequence[float]) -> float:
    """The standard error of the median over the median, estimated so that one outlier does not count."""
    middle = statistics.median(values)
    deviation = MAD_TO_STANDARD_DEVIATION * statistics.median(abs(value - middle) for value in values)
    return _MEDIAN_EFFICIENCY * deviation / math.sqrt(len(values)) / middle if middle else math.inf


def take_samples(
    sample_once: Callable[[], Sample], sampling: Sampling, clock: Callable[[], float] = time.monotonic
) -> Iterator[Sample]:
    started_s = clock()
    taken: list[tuple[float, ...]] = []
    while len(taken) < sampling.most:
        sample = sample_once()
        taken.append(sample.figures)
        yield sample
        if len(taken) < sampling.least:
            continue
        steady = all(relative_error(values) <= sampling.tolerance for values in zip(*taken, strict=True))
        if steady or clock() - started_s >= sampling.budget_s:
            return
