"""Packing a probe's copies into rounds."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from gpuexplorer.core.experiment import Copies
from gpuexplorer.probes.job import Job, round_of
from gpuexplorer.routing.sharing import Sharing


def in_rounds(jobs: Iterable[Job], sharing: Sharing) -> list[Job]:
    """Each job joins the first round in which nothing that it needs is taken. Those that cannot run come last."""
    busy_in: dict[Hashable, int] = defaultdict(int)  # for each resource, a bit for each round
    rounds: dict[tuple[int, int, int], list[Job]] = defaultdict(list)
    others = []
    for job in jobs:
        if job.unsupported or not isinstance(copies := job.experiment, Copies):
            others.append(job)
            continue
        needed = [resource for transfer in copies.transfers for resource in sharing.taken_by(transfer)]
        busy = 0
        for resource in needed:
            busy |= busy_in[resource]
        first_free = ~busy & (busy + 1)
        for resource in needed:
            busy_in[resource] |= first_free
        rounds[first_free, copies.loops, copies.warmups].append(job)
    return [*map(round_of, rounds.values()), *others]
