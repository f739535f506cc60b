"""The work of `check`: reading or measuring, then judging, within the time limit if there is one."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from gpuexplorer.cli.check_output import CheckOutput
from gpuexplorer.cli.progress import wait_for, working
from gpuexplorer.cli.signals import stop_on_signal
from gpuexplorer.cli.time_limit import TimeLimit, TimeRanOutError
from gpuexplorer.core.errors import ExplorerError

if TYPE_CHECKING:
    from gpuexplorer.analysis.diagnosis import Diagnosis
    from gpuexplorer.analysis.diagnosis.references import References
    from gpuexplorer.core.snapshot import Snapshot
    from gpuexplorer.engine.connection import Connection
    from gpuexplorer.engine.run import Run

T = TypeVar("T")


class Judging:
    def __init__(self, output: CheckOutput, limit: TimeLimit | None) -> None:
        self._output, self._limit = output, limit
        self._activity = "starting"
        self._known: Diagnosis | None = None

    def last_report(self) -> int:
        from gpuexplorer.analysis.out_of_time import no_figures_judged

        return self._output.last_report(no_figures_judged(self._known, self._why_unfinished()))

    def files(self, files: list[str], references: "References") -> None:
        from gpuexplorer.analysis.diagnosis.verdict import diagnose_readings
        from gpuexplorer.formats.loading import read_arguments
        from gpuexplorer.formats.merging import can_merge
        from gpuexplorer.formats.runs import combined

        readings = self._step("reading", partial(read_arguments, files))
        if can_merge(readings):
            self._judge(combined(readings), references)
            return
        diagnosis = self._step(
            "checking", partial(diagnose_readings, readings, references, with_rates=self._output.wants_rates)
        )
        self._output.report(diagnosis, [reading.snapshot for reading in readings])
        if target := self._output.target:
            raise ExplorerError(
                f"{target.path} was not written: a snapshot holds one machine, and these files have several."
            )
        self._output.conclude()

    def machine(
        self, opener: Callable[[], "Connection"], references: "References", preset: str, opened: ExitStack
    ) -> None:
        """The verdict comes before closing, which can hang, and in which a launcher may kill this process."""
        from gpuexplorer.analysis.live_check import measure_for_check
        from gpuexplorer.analysis.out_of_time import diagnose_before_measuring

        connection = opened.enter_context(self._step("opening the machine", opener))
        stop_on_signal(connection.interrupt)
        if self._limit and connection.topology.gpus:
            self._known = diagnose_before_measuring(connection, references)
        runs: list[Run] = []

        def wait(run: "Run") -> "Snapshot":
            runs.append(run)
            return wait_for(run)

        measure = partial(measure_for_check, connection, references, wait, preset=preset)
        self._activity = "measuring"
        try:
            snapshot = self._limit.call(measure, connection.interrupt) if self._limit else measure()
        except TimeRanOutError:  # as when a worker that is stuck in the driver cannot be killed
            if runs:
                self._judge_unfinished([runs[0].snapshot()], None, references)
            return
        if self._limit and self._limit.ran_out:
            self._judge_unfinished([run.snapshot() for run in runs], snapshot, references)
        else:
            self._judge(snapshot, references)

    def _judge(self, snapshot: "Snapshot", references: "References") -> None:
        from gpuexplorer.analysis.diagnosis.verdict import diagnose_snapshot

        # Saved first, so that nothing that follows can lose it. Against a time limit the verdict is more urgent.
        unsaved = None if self._limit else self._save(snapshot)
        try:
            diagnosis = self._step(
                "checking", partial(diagnose_snapshot, snapshot, references, with_rates=self._output.wants_rates)
            )
            self._output.report(diagnosis, [snapshot])
        finally:
            unsaved = self._save(snapshot) if self._limit else unsaved
        if unsaved:
            raise unsaved
        self._output.conclude()

    def _judge_unfinished(
        self, runs: Sequence["Snapshot"], snapshot: "Snapshot | None", references: "References"
    ) -> None:
        from gpuexplorer.analysis.out_of_time import diagnose_unfinished

        snapshot, diagnosis = diagnose_unfinished(
            snapshot or runs[0], runs, references, self._why_unfinished(), with_rates=self._output.wants_rates
        )
        self._output.report(diagnosis, [snapshot])
        if unsaved := self._save(snapshot):
            raise unsaved
        self._output.conclude()

    def _save(self, snapshot: "Snapshot") -> ExplorerError | None:
        try:
            if self._output.target:
                self._output.target.write(snapshot)
        except ExplorerError as error:
            return error
        return None

    def _step(self, activity: str, work: Callable[[], T]) -> T:
        """If it hangs, the time limit ends the process."""
        self._activity = activity
        with working(activity.capitalize()):
            return work()

    def _why_unfinished(self) -> str:
        assert self._limit
        return f"Time ran out while {self._activity}: the time limit was {self._limit.limit_s:g} s."
