"""What planning produces, and the probes that plan for themselves."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gpuexplorer.core.ends import ALL
from gpuexplorer.core.experiment import Experiment, Round
from gpuexplorer.core.measurement import Cell, Unit
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.probe_info import ProbeInfo
from gpuexplorer.core.topology import Topology
from gpuexplorer.probes.options import RunOptions


@dataclass(frozen=True)
class Job:
    """An experiment, and for each cell the positions of the figures in a sample that add up to it."""

    experiment: Experiment | None
    cells: tuple[tuple[Cell, tuple[int, ...]], ...]
    unsupported: str | None = None  # why it is not run; only then may there be no experiment
    profiled: bool = False  # a cell keeps its figures as a profile, and is their mean
    members: tuple["Job", ...] = ()  # of a round


def round_of(jobs: Sequence[Job]) -> Job:
    """Jobs that can all run, and share no rank, GPU or link, as one."""
    if len(jobs) == 1:
        return jobs[0]
    together = Round(tuple(job.experiment for job in jobs if job.experiment))
    return Job(together, tuple(cell for job in jobs for cell in job.cells), members=tuple(jobs))


def impossible(probe: str, unit: Unit, reason: str) -> Job:
    """The one cell of a probe that has nothing to measure here."""
    return Job(None, ((Cell(probe=probe, src=ALL, dst=ALL, unit=unit), ()),), reason)


@dataclass(frozen=True)
class PlannedProbe:
    """A probe that no row can express, such as a sweep. It is given the topology, the chosen GPUs and the options."""

    info: ProbeInfo
    plan: Callable[[Topology, Sequence[Gpu], RunOptions], Iterable[Job]]
    ranks: bool = False

    @property
    def name(self) -> str:
        return self.info.name
