"""Measuring a round in one process, whose copies then start behind one gate."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from gpuexplorer.core.experiment import Aggregate, Copies, Round, Sample
from gpuexplorer.machines.machine import Machine
from gpuexplorer.probes.stopping import Sampling


def measure_merged(machine: Machine, together: Round, sampling: Sampling) -> Iterator[Sample]:
    """Copies become one experiment, so an error is the whole round's. Anything else takes its turn."""
    members = [each for each in together.experiments if isinstance(each, Copies)]
    if len(members) < len(together.experiments):
        for at, experiment in enumerate(together.experiments):
            yield from (replace(sample, member=at) for sample in machine.measure(experiment, sampling))
        return
    transfers = tuple(transfer for each in members for transfer in each.transfers)
    for sample in machine.measure(replace(members[0], transfers=transfers, aggregate=Aggregate.EACH), sampling):
        figures = iter(sample.figures)
        for at, each in enumerate(members):
            rates_gbps = list(islice(figures, len(each.transfers)))
            yield Sample(each.figures_gbps(rates_gbps, sum(rates_gbps)), sample.note, member=at)
