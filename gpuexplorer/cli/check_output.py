"""Where the verdict of `check` goes, and in which format."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import typer

from gpuexplorer.cli.output import Output, require_output
from gpuexplorer.cli.signals import received
from gpuexplorer.cli.streams import OutputError, write_bytes
from gpuexplorer.cli.terminal import show, show_message, stderr, stdout
from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.core.files import write_atomically

if TYPE_CHECKING:
    from gpuexplorer.analysis.diagnosis import Diagnosis
    from gpuexplorer.core.snapshot import Snapshot

_MONITORING = ("line", "junit", "prometheus")  # the modules of views/monitoring
FORMATS = ("text", "json", *_MONITORING)
_REPORT_SUFFIXES = {".xml": "junit", ".prom": "prometheus"}


class CheckOutput:
    """`-o` gets the verdict if its name or `--format` says so, and otherwise the snapshot."""

    def __init__(
        self, path: Path | None, format: str | None, inputs: Iterable[object], *, strict: bool, verbose: bool
    ) -> None:
        self.scope = ""
        self.target: Output | None = None
        self.status = 2  # until everything is written
        self._strict, self._verbose = strict, verbose
        self._started_s = time.monotonic()
        self._unreported = threading.Lock()  # taken for good by whoever reports
        self._verdict: str | None = None
        self._error: str | None = None
        self._printed = format or "text"
        self._file: tuple[Path, str] | None = None
        if path and (filed := _report_format(path, format)):
            if str(path) != "-":
                require_output(path, inputs)
                self._file = path, filed
                self._printed = "text" if format == filed != "line" else self._printed
        elif path:
            self.target = Output(path, inputs)

    def validate(self, format: str | None, *, as_json: bool) -> None:
        """Apart from the constructor, so that a wrong flag too replaces an earlier report."""
        if format is not None and format not in FORMATS:
            raise unknown_name("format", format, FORMATS)
        if as_json and format not in (None, "json"):
            raise ExplorerError(f"--json and --format {format} ask for different formats. Give one of them.")
        if self._file and self._printed in _REPORT_SUFFIXES.values():
            raise ExplorerError(f"The format {format} does not belong in a {self._file[0].suffix} file.")
        self._printed = "json" if as_json else self._printed
        if self.target and self.target.is_stdout and self._printed == "json":
            raise ExplorerError("--json and `-o -` both want standard output. Give -o a file.")

    @property
    def wants_rates(self) -> bool:
        return self._printed in ("json", "prometheus") or bool(self._file and self._file[1] == "prometheus")

    def report(self, diagnosis: "Diagnosis", snapshots: Sequence["Snapshot"]) -> bool:
        """Only the first report counts: the time limit's thread may make one too."""
        if not self._unreported.acquire(blocking=False):
            return False
        self._verdict = diagnosis.verdict
        try:
            if self._file:
                write_atomically(self._file[0], self._rendered(self._file[1], diagnosis))
        finally:
            self._print(diagnosis, snapshots)
        return True

    def conclude(self) -> None:
        excused = bool(received) and self._verdict == "unknown"  # the signal's status says more than 1 would
        self.status = int(self._verdict == "fail" or (self._strict and self._verdict != "pass" and not excused))

    def last_report(self, diagnosis: "Diagnosis") -> int:
        """Just before the time limit ends the process. It returns the exit status."""
        if self.report(diagnosis, ()):
            self.conclude()
        elif self.status == 2:
            show_message(
                f"gpuexplorer: {self._error or 'The time limit ran out before all output was written.'}", "red"
            )
        stderr().show_cursor()  # a progress bar may have hidden it
        sys.stdout.flush()
        return self.status

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """A check that ends without a verdict must not leave an earlier pass in place, nor an empty drain reason."""
        try:
            yield
        except typer.Exit:
            raise
        except (Exception, KeyboardInterrupt) as error:
            self._error = str(error) if isinstance(error, ExplorerError) else f"The check was stopped by {error!r}."
            if self._unreported.acquire(blocking=False):
                self._report_error(self._error)
            raise

    def _report_error(self, message: str) -> None:
        duration_s = time.monotonic() - self._started_s
        with suppress(ExplorerError):  # the first error is the one to show
            if self._file:
                write_atomically(self._file[0], _renderer(self._file[1]).render_error(message, duration_s))
            if self._printed in _MONITORING:
                write_bytes(_renderer(self._printed).render_error(message, duration_s))

    def _rendered(self, format: str, diagnosis: "Diagnosis") -> bytes:
        if format == "json":
            return diagnosis.to_json() + b"\n"
        return bytes(_renderer(format).render(diagnosis, time.monotonic() - self._started_s, self.scope))

    def _print(self, diagnosis: "Diagnosis", snapshots: Sequence["Snapshot"]) -> None:
        from gpuexplorer.views.text.verdicts import diagnosis_lines, verdict_lines

        console = stdout(taken=bool(self.target and self.target.is_stdout))
        try:
            if self._printed == "text":
                show(
                    console,
                    diagnosis_lines(diagnosis, snapshots, console.width, verbose=self._verbose, scope=self.scope),
                )
            else:
                write_bytes(self._rendered(self._printed, diagnosis))
        except OutputError:
            show(stderr(), verdict_lines(diagnosis, console.width, self.scope))
            raise


def _report_format(path: Path, asked: str | None) -> str | None:
    named = _REPORT_SUFFIXES.get(path.suffix.lower())
    return named or (asked if asked in _MONITORING and not Output.names_a_format(path) else None)


def _renderer(format: str) -> ModuleType:
    return import_module(f"gpuexplorer.views.monitoring.{format}")
