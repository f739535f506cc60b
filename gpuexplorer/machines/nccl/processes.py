"""The processes that drive a collective's GPUs: one for all of them, or a rank for each."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from gpuexplorer.machines.machine import ProgressReporter
from gpuexplorer.runtime.group import Group

T = TypeVar("T")

_ERROR_WAIT_S = 20.0


class OneProcess:
    def run(self, work: Callable[[], T]) -> list[T]:
        """Each process's result, or in all of them the same error."""
        return [work()]

    def clock_s(self) -> float:
        return time.monotonic()


class RankProcesses:
    def __init__(self, group: Group, progress: ProgressReporter) -> None:
        self._group, self._progress = group, progress

    def run(self, work: Callable[[], T]) -> list[T]:
        """The others may block in NCCL for a rank that has failed. It then ends the job, or they would be blamed."""
        timers = []

        def watched() -> T:
            try:
                return work()
            except Exception as error:
                timers.append(threading.Timer(_ERROR_WAIT_S, self._progress.abort, [error]))
                timers[0].start()
                raise

        try:
            return list(self._group.run(watched).values())
        finally:
            for timer in timers:
                timer.cancel()

    def clock_s(self) -> float:
        return self._group.clock_s()


Processes = OneProcess | RankProcesses
