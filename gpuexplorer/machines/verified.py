"""Sampling a copy between poisoning its destination and checking it."""

from collections.abc import Callable, Iterator

from gpuexplorer.core.experiment import Sample
from gpuexplorer.probes.stopping import Sampling, take_samples


def verified_samples(
    poison: Callable[[], None], sample_once: Callable[[], Sample], verify: Callable[[], None], sampling: Sampling
) -> Iterator[Sample]:
    def verified_sample() -> Sample:
        poison()
        sample = sample_once()
        verify()
        return sample

    if sampling.verify_each:
        yield from take_samples(verified_sample, sampling)
    else:
        poison()
        yield from take_samples(sample_once, sampling)
        verify()
