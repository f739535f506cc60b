"""Reading many files on several cores."""

import gc
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Protocol, TypeVar

from gpuexplorer.analysis.fleet.inputs import FleetInput
from gpuexplorer.core.errors import ExplorerError

T = TypeVar("T")

_MOST_WORKERS = 4  # each takes about 60 MB
_FILES_A_WORKER = 50  # fewer do not repay its start
_FILES_AT_ONCE = 20

_work: Callable[[int], Any]  # set in each worker


class Progress(Protocol):
    def __call__(self, items: Iterable[T], total: int, noun: str) -> Iterable[T]: ...


def quietly(items: Iterable[T], total: int, noun: str) -> Iterable[T]:
    return items


def read_each(inputs: Sequence[FleetInput], reduce: Callable[[FleetInput], T], progress: Progress) -> Iterable[T]:
    """`reduce` of each input, in order."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    workers = min(cores, _MOST_WORKERS, len(inputs) // _FILES_A_WORKER)
    if workers < 2 or multiprocessing.current_process().daemon or any(each.source == "-" for each in inputs):
        return progress(map(reduce, inputs), len(inputs), "files")
    return _in_workers(lambda at: reduce(inputs[at]), len(inputs), workers, progress)


def _in_workers(work: Callable[[int], T], count: int, workers: int, progress: Progress) -> Iterator[T]:
    # Forked, since a spawned process would run the user's script again. The workers only parse and compute.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (work,))
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            results = pool.map(_do, range(count), chunksize=_FILES_AT_ONCE)
        yield from progress(results, count, "files")
    except BrokenProcessPool as error:
        raise ExplorerError("A process that was reading the files died, perhaps for lack of memory.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work: Callable[[int], object]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller stops the pool
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # so that collecting neither visits nor copies what the caller had
    threading.Thread(target=_end_with_caller, daemon=True).start()


def _end_with_caller() -> None:
    caller = multiprocessing.parent_process()
    assert caller
    caller.join()
    os._exit(1)


def _do(at: int) -> Any:
    return _work(at)
