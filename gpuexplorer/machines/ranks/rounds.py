"""Measuring a round across ranks: the ranks of each member work by themselves, and all meet at the end."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.experiment import Experiment, Round, Sample
from gpuexplorer.core.topology import Topology
from gpuexplorer.probes.placing import participants
from gpuexplorer.runtime.group import Group

Outcome = list[Sample] | ExplorerError


def measure_round(
    world: Group, topology: Topology, together: Round, outcome_of: Callable[[Experiment], Outcome]
) -> Iterator[Sample]:
    """Called on every rank. An error stays with the member that met it."""
    reports: list[Sample] = []
    for at, experiment in enumerate(together.experiments):
        ranks = [rank.index for rank in participants(topology, experiment)]
        if world.rank in ranks:
            outcome = outcome_of(experiment)
            samples = [Sample((), error=outcome)] if isinstance(outcome, ExplorerError) else outcome
            reports += [replace(each, member=at) for each in samples if world.rank == min(ranks)]
    return iter([sample for of_a_rank in world.all_gather(reports, "end a round").values() for sample in of_a_rank])
