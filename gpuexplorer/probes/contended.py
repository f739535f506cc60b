"""Host copies that contend, all timed in one experiment, where nvbandwidth takes one for each GPU and direction."""

from msgspec.structs import replace

from gpuexplorer.core.experiment import Aggregate, Copies
from gpuexplorer.probes.job import Job


def timed_together(jobs: list[Job]) -> list[Job]:
    """Each job times its first transfer against all the others. The cells stay the same.

    The others were doubled, to outlast it. Here each goes on untimed, for as many loops again.
    """
    runnable = [(job, job.experiment) for job in jobs if not job.unsupported and isinstance(job.experiment, Copies)]
    if not runnable or len(runnable[0][1].transfers) == 1:
        return jobs
    sizes_bytes = {copies.transfers[0].initiator: copies.transfers[0].size_bytes for _, copies in runnable}
    first = runnable[0][1]
    # In one order, so that the two directions of a duplex probe are seen to be the same experiment.
    ordered = sorted(first.transfers, key=lambda each: (each.initiator, each.src))
    transfers = tuple(replace(each, size_bytes=sizes_bytes[each.initiator]) for each in ordered)
    cells = tuple((job.cells[0][0], (transfers.index(copies.transfers[0]),)) for job, copies in runnable)
    together = replace(first, transfers=transfers, aggregate=Aggregate.EACH, cooldowns=first.loops)
    return [Job(together, cells), *(job for job in jobs if job.unsupported)]
