"""A run in progress."""

import threading
import time
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from gpuexplorer._version import __version__
from gpuexplorer.core.causes import Cause
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.display import Displayable
from gpuexplorer.core.ends import gpu_index
from gpuexplorer.core.errors import ExplorerError, MachineLostError
from gpuexplorer.core.measurement import Cell, Measurement, Origin, Status
from gpuexplorer.core.snapshot import Snapshot, Source
from gpuexplorer.engine.outcomes import JobMeasurer
from gpuexplorer.machines.machine import Machine
from gpuexplorer.probes.footprint import footprint_bytes
from gpuexplorer.probes.job import Job, PlannedProbe
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.planning import plan
from gpuexplorer.probes.probe import Probe
from gpuexplorer.probes.wording import describe

UNFINISHED = "This was taken before the run had ended."
_NO_RANKS = "It runs across MPI ranks, and this machine is one process."


class Run(Displayable):
    """Measures in a background thread. Iterate for measurements as they arrive; display it for a live heatmap."""

    def __init__(
        self,
        machine: Machine,
        probes: Sequence[Probe | PlannedProbe],
        options: RunOptions,
        only: Collection[Cell] | None = None,
        *,
        is_first: bool = True,
    ) -> None:
        """`only` keeps the jobs that fill one of these cells; one without a size stands for any size."""
        self.is_first = is_first
        """Whether it is its connection's first."""
        self._machine = machine
        self.options = options
        self._probes = tuple(map(describe, probes))
        self._jobs = self._plan(probes, only)
        self.cells: tuple[Cell, ...] = tuple(cell for job in self._jobs for cell, _ in job.cells)
        """Every cell of the run, in the order in which they are filled."""
        self._measurements: list[Measurement] = []
        self._round_failures: list[Measurement] = []
        self._conditions: tuple[Conditions, ...] = ()
        self._measurer = JobMeasurer(machine, options)
        self._changed = threading.Condition()
        self._stop_reason: str | None = None
        self._created = datetime.now(UTC).isoformat(timespec="seconds")
        self._started_s = time.monotonic()
        self._duration_s: float | None = None
        self._machine.begin_run(self._peak_bytes())
        threading.Thread(target=self._measure_all, name="gpuexplorer-run", daemon=True).start()

    @property
    def origin(self) -> Origin:
        return self._machine.identity.origin

    @property
    def done(self) -> bool:
        return self._duration_s is not None

    @property
    def estimated_s(self) -> float:
        """About how long it takes on real hardware."""
        from gpuexplorer.probes.duration import estimated_s  # most runs need no routes

        return estimated_s(self._jobs, self._machine.identity.topology, self.options, cold=self.is_first)

    @property
    def experiment_count(self) -> int:
        """How many experiments or rounds of them it runs, one after another."""
        return sum(not job.unsupported for job in self._jobs)

    def cancel(self) -> None:
        """Stop now. Finished cells stay, and the rest are `cancelled`."""
        self._stop("The run was cancelled.")

    def interrupt(self) -> None:
        self._stop("The run was interrupted.")

    def wait(self, timeout_s: float | None = None) -> bool:
        """Whether the run ended within the time."""
        with self._changed:
            return self._changed.wait_for(lambda: self.done, timeout_s)

    def result(self) -> Snapshot:
        """Wait for the end. An interrupt stops the run, warns, and returns the finished cells."""
        try:
            self.wait()
        except KeyboardInterrupt:
            self.interrupt()
            warnings.warn("The run was interrupted; the snapshot holds the cells that had finished.", stacklevel=2)
        return self.snapshot()

    def snapshot(self) -> Snapshot:
        """What is finished so far."""
        identity, measurements = self._machine.identity, tuple(self._measurements)
        gaps = (UNFINISHED,) if len(measurements) < len(self.cells) else ()
        measurements += tuple(self._round_failures)
        source = Source(
            origin=identity.origin,
            label=identity.label,
            tool=f"gpuexplorer {__version__}",
            created=self._created,
            duration_s=self._duration_s,
            options=self.options.as_arguments(),
            gaps=gaps,
            nccl=self._measurer.nccl,
        )
        notes = tuple(filter(None, [identity.no_gpu_reason, self._stop_reason, *gaps]))
        return Snapshot(identity.topology, measurements, self._probes, (source,), notes, self._conditions)

    def __iter__(self) -> Iterator[Measurement]:
        for position in range(len(self.cells)):
            with self._changed:
                while len(self._measurements) <= position:
                    self._changed.wait()
            yield self._measurements[position]

    def __repr__(self) -> str:
        return f"<Run ({self._machine.identity.origin}): {len(self._measurements)} of {len(self.cells)} cells>"

    def _plan(self, probes: Sequence[Probe | PlannedProbe], only: Collection[Cell] | None) -> list[Job]:
        identity = self._machine.identity
        pairs = None if only is None else {frozenset(map(gpu_index, (cell.src, cell.dst))) for cell in only}
        jobs = plan(probes, identity.topology, self.options, pairs)
        if only is not None:
            keys = {cell.key for cell in only}
            jobs = [
                job
                for job in jobs
                if any(cell.key in keys or (*cell.key[:4], None, None) in keys for cell, _ in job.cells)
            ]
        if refused := {probe.name for probe in probes if probe.ranks and not identity.runs_ranks}:
            return [
                replace(job, unsupported=_NO_RANKS, members=()) if job.cells[0][0].probe in refused else job
                for job in jobs
            ]
        return jobs

    def _peak_bytes(self) -> Counter[str]:
        peak: Counter[str] = Counter()
        for job in self._jobs:
            if job.experiment and not job.unsupported:
                for place, size_bytes in footprint_bytes(self._machine.identity.topology, job.experiment).items():
                    peak[place] = max(peak[place], size_bytes)
        return peak

    def _stop(self, reason: str) -> None:
        with self._changed:
            if not self.done and not self._stop_reason:
                self._stop_reason = reason
                self._machine.abort()
        self.wait()

    def _measure_all(self) -> None:
        try:
            for job in self._jobs:
                measurements = self._measure(job)
                with self._changed:
                    self._measurements += measurements
                    self._changed.notify_all()
            self._conditions = self._machine.end_run()
        finally:
            with self._changed:
                self._duration_s = time.monotonic() - self._started_s
                self._changed.notify_all()

    def _measure(self, job: Job) -> list[Measurement]:
        measurer = self._measurer
        if self._stop_reason and not job.unsupported:
            return measurer.without_value(job, Status.CANCELLED, self._stop_reason)
        lost = None
        try:
            measurements = measurer.measure(job)
        except Exception as error:  # an error in this thread would go unseen, and every cell needs a status
            internal = ExplorerError(f"Internal error: {error!r}", cause=Cause.SOFTWARE)
            measurements = measurer.failed(job, error if isinstance(error, ExplorerError) else internal)
            lost = str(error) if isinstance(error, MachineLostError) else None
        with self._changed:
            if self._stop_reason:  # stopping is what made any fail
                cancelled = measurer.without_value(job, Status.CANCELLED, self._stop_reason)
                pairs = zip(measurements, cancelled, strict=True)
                return [instead if each.status is Status.FAILED else each for each, instead in pairs]
            self._round_failures = list(measurer.round_failures)
            self._stop_reason = lost
        return measurements
