"""Showing on standard error that long work goes on: live in a terminal, and by an occasional line in a log."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, TypeVar

from gpuexplorer.cli.terminal import show_message, stderr
from gpuexplorer.views.text.tables import plain

if TYPE_CHECKING:
    from gpuexplorer.core.snapshot import Snapshot
    from gpuexplorer.engine.run import Run

T = TypeVar("T")

LOG_INTERVAL_S = 30.0
_FIRST_NOTICED_S, _LATER_NOTICED_S = 1.0, 5.0
_LONG_S = 120.0


def working(activity: str) -> AbstractContextManager[object]:
    """For work that cannot be counted."""
    console = stderr()
    return console.status(plain(f"{activity}...")) if console.is_terminal else nullcontext()


def counting(items: Iterable[T], total: int, noun: str) -> Iterator[T]:
    console = stderr()
    if console.is_terminal:
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

        columns = BarColumn(), MofNCompleteColumn(), noun, TimeElapsedColumn()
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
            yield from progress.track(items, total)
        return
    started_s = logged_s = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now_s := time.monotonic()) - logged_s >= LOG_INTERVAL_S:
            show_message(f"gpuexplorer: {done:,} of {total:,} {noun} after {now_s - started_s:.0f} s")
            logged_s = now_s


def _announce(run: "Run") -> None:
    """A model keeps nobody waiting, but its time on hardware tells what a screen would save."""
    from gpuexplorer.core.measurement import Origin
    from gpuexplorer.core.units import counted

    estimated_s = run.estimated_s
    is_model = run.origin is Origin.MODELLED
    is_long = estimated_s >= _LONG_S and run.is_first and not run.options.screen
    is_awaited = not is_model and estimated_s >= (_FIRST_NOTICED_S if run.is_first else _LATER_NOTICED_S)
    if not (is_awaited or is_long or (run.is_first and run.options.screen)):
        return
    work = f"{counted(len(run.cells), 'cell')}, {'on real hardware ' * is_model}an estimated {_duration(estimated_s)}."
    show_message(f"gpuexplorer: {work}{' --preset screen is far shorter.' * is_long}", "dim")


def _duration(seconds: float) -> str:
    if seconds < _LONG_S:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 2 * 3600 else f"{seconds / 3600:.1f} h"


def wait_for(run: "Run", after_cell: Callable[[], None] = lambda: None) -> "Snapshot":
    _announce(run)
    for _ in counting(run, len(run.cells), "cells"):
        after_cell()
    return run.result()
