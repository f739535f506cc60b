"""Ending a command within `--time-limit`, whatever hangs."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import NoReturn, TypeVar

from gpuexplorer.cli import FIRST_IMPORT_S
from gpuexplorer.core.errors import ExplorerError

T = TypeVar("T")

# The age of the process would be wrong after a script's `exec`, or in a program that calls `main` later. So the
# start-up is taken from the imports, of which about half are done by now.
_START_UP_S = 2 * (time.monotonic() - FIRST_IMPORT_S)
_UNITS_S = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_LONGEST_S = 7 * 24 * 3600
_JUDGING_SHARE = 0.15  # of the limit, kept for the verdict and for closing
_LEAST_JUDGING_S, _MOST_JUDGING_S = 2.0, 15.0
_LEAST_EXITING_S = 1.0  # for Python's own start, the last report and the exit
_LAST_REPORT_S = 3.0  # a limit shorter than the imports is overrun, so that there is still a report
_TERMINATE_WAIT_S = 0.1
_BRIEF_TURN_S = 1e-4


class TimeRanOutError(Exception):
    """The work has not returned, and may still be running."""


def parse_seconds(text: str) -> float:
    match = re.fullmatch(r"\s*([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)\s*(s|m|min|h|)\s*", text.lower())
    seconds = float(match[1]) * _UNITS_S[match[2]] if match else 0
    if not 0 < seconds <= _LONGEST_S:
        raise ExplorerError(
            f"--time-limit takes a time above zero and up to a week, such as 45, 90s or 2m; not {text!r}."
        )
    return seconds


class TimeLimit:
    """First the work is asked to stop, then it is no longer waited for, and at last the process exits."""

    def __init__(self, limit_s: float) -> None:
        self.limit_s = limit_s
        self.ran_out = False  # while there was work to stop
        end_s = time.monotonic() - _START_UP_S + limit_s
        judging_s = min(max(_JUDGING_SHARE * limit_s, _LEAST_JUDGING_S), _MOST_JUDGING_S, limit_s / 2)
        self._exit_s = end_s - max(judging_s / 3, min(_LEAST_EXITING_S, judging_s / 2))
        self._stop_s = end_s - judging_s
        self._abandon_s = self._stop_s + (self._exit_s - self._stop_s) / 4
        self._abandoned = False

    def call(self, work: Callable[[], T], stop: Callable[[], object] = lambda: None) -> T:
        outcome = _in_thread(work)
        with suppress(TimeoutError):
            outcome.exception(_until(self._stop_s))
            return outcome.result()
        self.ran_out = True
        _in_thread(stop)
        with suppress(TimeoutError):
            return outcome.result(_until(self._abandon_s))
        self._abandoned = True
        raise TimeRanOutError

    @contextmanager
    def enforced(self, last_report: Callable[[], int]) -> Iterator[None]:
        """`last_report` says whatever is still unsaid, and returns the exit status."""
        finished, ending = threading.Event(), threading.Lock()

        def watch() -> None:
            if not finished.wait(_until(self._exit_s)) and ending.acquire(blocking=False):
                _exit(last_report)

        _in_thread(watch)
        try:
            yield
        finally:
            ending.acquire()  # for ever, if the other thread is ending the process
            if self._abandoned:  # Python's own exit would wait for what hangs
                _exit(last_report)
            finished.set()


def _until(moment_s: float) -> float:
    return max(moment_s - time.monotonic(), 0)


def _in_thread(work: Callable[[], T]) -> "Future[T]":
    """An executor's threads would be joined at exit."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="gpuexplorer-time-limit", daemon=True).start()
    return outcome


def _exit(last_report: Callable[[], int]) -> NoReturn:
    sys.setswitchinterval(_BRIEF_TURN_S)  # busy threads would otherwise delay every system call by their 5 ms
    status = 2
    try:
        status = _in_thread(last_report).result(_LAST_REPORT_S)
    finally:
        try:
            _end_children()
        finally:
            os._exit(status)


def _end_children() -> None:
    """SIGTERM first, which a launcher passes on to its ranks on other hosts."""
    import psutil

    children = psutil.Process().children(recursive=True)
    for child in children:
        with suppress(psutil.Error):
            child.terminate()
    for child in psutil.wait_procs(children, _TERMINATE_WAIT_S)[1]:
        with suppress(psutil.Error):
            child.kill()
