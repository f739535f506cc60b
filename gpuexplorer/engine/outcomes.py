"""Measuring a plan's jobs one by one, and turning what happens into measurements."""

import statistics
from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict, replace

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.collectives import CollectiveCall, NcclSetup
from gpuexplorer.core.ends import ALL
from gpuexplorer.core.errors import (
    CorruptError,
    ExplorerError,
    MachineLostError,
    MeasurementError,
    ProcessLostError,
    UnsupportedError,
)
from gpuexplorer.core.experiment import Copies, Engine, Experiment, Round, Sample
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.measurement import Cell, Measurement, Status
from gpuexplorer.core.units import counted
from gpuexplorer.machines.machine import Machine
from gpuexplorer.probes.job import Job
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.presets import sampling_for
from gpuexplorer.probes.wording import ENGINE_WORDS

NOT_TRIED = "It was not tried, after an earlier collective failed."
ROUND_SERIES = "failed round"
_STATUSES: dict[type, Status] = {UnsupportedError: Status.UNSUPPORTED, CorruptError: Status.CORRUPT}


class JobMeasurer:
    """Lives for one run, so that nothing it remembers reaches the next."""

    def __init__(self, machine: Machine, options: RunOptions) -> None:
        self._machine = machine
        self._options = options
        self._statistic = statistics.median if options.statistic == "median" else statistics.fmean
        self._earlier: dict[Experiment, tuple[Sequence[Sample], str]] = {}
        self._from_round: dict[Experiment, Sequence[Sample]] = {}
        self._round_sizes: dict[Experiment, int] = {}
        self._nccl_loss: ExplorerError | None = None
        self.nccl: NcclSetup | None = None
        self.round_failures: list[Measurement] = []
        """A cell from `all` to `all` for each round with an error that is not known to be any one member's."""

    def measure(self, job: Job) -> list[Measurement]:
        if job.members:
            return self._measure_round(job)
        if job.unsupported or job.experiment is None:
            return self.without_value(job, Status.UNSUPPORTED, job.unsupported or "")
        is_collective = isinstance(job.experiment, CollectiveCall)
        if is_collective and self._nccl_loss and job.experiment not in self._earlier:
            return self.failed(job, self._nccl_loss)
        try:
            samples, shared_note = self._samples(job.experiment, job.cells[0][0])
        except MachineLostError:
            raise
        except ExplorerError as error:
            # Each further size would start NCCL again, and wait out its deadline again.
            if is_collective and (error.sticky or isinstance(error, ProcessLostError)):
                self._nccl_loss = MeasurementError.wrapping(error, f"{NOT_TRIED} {error}")
            return self.failed(job, error)
        notes = dict.fromkeys(filter(None, [shared_note, *(sample.note for sample in samples)]))
        measurements = [
            self._measurement(job, cell, positions, samples, " ".join(notes)) for cell, positions in job.cells
        ]
        return [replace(each, shares_samples=True) for each in measurements] if shared_note else measurements

    def failed(self, job: Job, error: ExplorerError) -> list[Measurement]:
        if job.members:
            self._add_round_failure(job, error, "")
            return self.without_value(job, Status.CANCELLED, f"Its round did not finish. {error}")
        status = _STATUSES.get(type(error), Status.FAILED)
        cells = self.without_value(job, status, str(error), error.cause, error.driver_code)
        return [replace(each, lost_ranks=error.lost_ranks) for each in cells]

    def without_value(
        self, job: Job, status: Status, reason: str, cause: Cause | None = None, driver_code: str | None = None
    ) -> list[Measurement]:
        outcome: dict[str, Any] = {"status": status, "reason": reason, "cause": cause, "driver_code": driver_code}
        return [Measurement(**asdict(cell) | outcome, origin=self._machine.identity.origin) for cell, _ in job.cells]

    def _measure_round(self, job: Job) -> list[Measurement]:
        """After an error of the whole round each member is measured alone, so that only those at fault have it."""
        wanted = (each.experiment for each in job.members)
        fresh = tuple(each for each in wanted if each and each not in self._earlier)
        error = None
        try:
            samples = self._machine.measure(Round(fresh), sampling_for(fresh[0], self._options)) if fresh else ()
            self._from_round = dict(group_values((fresh[sample.member], sample) for sample in samples))
            self._round_sizes |= dict.fromkeys(fresh, len(fresh))
        except MachineLostError:
            raise
        except ExplorerError as caught:
            error = caught
        measurements = [measurement for member in job.members for measurement in self.measure(member)]
        # A round needs more memory and peers than its members, so lacking those is no sign of a fault.
        if error and not (isinstance(error, UnsupportedError) or (error.cause and error.cause.is_environmental)):
            status = _STATUSES.get(type(error), Status.FAILED)
            if all(each.status is not status for each in measurements):
                self._add_round_failure(job, error, " It did not recur when each was measured alone.")
        return measurements

    def _add_round_failure(self, job: Job, error: ExplorerError, remark: str) -> None:
        first, number = job.cells[0][0], len(self.round_failures) + 1
        cell = replace(first, series=f"{ROUND_SERIES} {number}", src=ALL, dst=ALL, initiator=None)
        reason = f"In a round of {counted(len(job.members), 'experiment')}: {error}{remark}"
        (failure,) = self.failed(Job(None, ((cell, ()),)), error)
        self.round_failures.append(replace(failure, reason=reason, round_size=len(job.members)))

    def _measurement(
        self, job: Job, cell: Cell, positions: Sequence[int], samples: Sequence[Sample], note: str
    ) -> Measurement:
        figures = tuple(self._statistic([sample.figures[at] for sample in samples]) for at in positions)
        divisor = len(positions) if job.profiled else 1
        return Measurement(
            **asdict(cell),
            status=Status.OK,
            origin=self._machine.identity.origin,
            value=sum(figures) / divisor,
            samples=tuple(sum(sample.figures[at] for at in positions) / divisor for sample in samples),
            profile=figures if job.profiled else (),
            loops=job.experiment.loops if isinstance(job.experiment, Copies | CollectiveCall) else None,
            note=note or None,
            round_size=self._round_sizes.get(job.experiment, 1) if self._round_sizes and job.experiment else 1,
        )

    def _samples(self, experiment: Experiment, cell: Cell) -> tuple[Sequence[Sample], str | None]:
        if experiment in self._earlier:
            return self._earlier[experiment]
        samples = self._from_round.pop(experiment, None) if self._from_round else None
        samples = samples or list(self._machine.measure(experiment, sampling_for(experiment, self._options)))
        if samples[0].error:
            raise samples[0].error
        if isinstance(experiment, Copies) and experiment.transfers[0].engine is Engine.PEAK:
            samples = self._at_least_plain(experiment, samples, cell)
        self.nccl = samples[0].nccl or self.nccl
        if self._options.quick or isinstance(experiment, CollectiveCall):  # whose three figures are one timing
            note = f"Shares its samples with {cell.probe} from {cell.src} to {cell.dst}, the same experiment."
            self._earlier[experiment] = samples, note
        return samples, None

    def _at_least_plain(self, peak: Copies, samples: Sequence[Sample], cell: Cell) -> Sequence[Sample]:
        """The plain copies compete too. In a quick run they are the very samples that their own probes report."""
        candidates = [samples]
        for engine in (Engine.CE, Engine.SM):
            plain = replace(peak, transfers=(replace(peak.transfers[0], engine=engine),))
            note = f"The plain copy by the {ENGINE_WORDS[engine]} was the fastest."
            candidates.append([replace(sample, note=note) for sample in self._samples(plain, cell)[0]])
        return max(candidates, key=lambda each: self._statistic([sample.figures[0] for sample in each]))
