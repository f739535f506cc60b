"""CPU lists, and running near a NUMA node."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby


def parse_cpus(cpu_list: str) -> set[int]:
    spans = (span.partition("-") for span in cpu_list.split(",") if span.strip())
    return {cpu for first, _, last in spans for cpu in range(int(first), int(last or first) + 1)}


def format_cpus(cpus: Iterable[int]) -> str:
    runs = ([cpu for _, cpu in run] for _, run in groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def allowed_cpus(cpu_list: str | None) -> set[int]:
    """Those of the list on which this process may run; None stands for every CPU."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    return allowed if cpu_list is None else allowed & parse_cpus(cpu_list)


@contextmanager
def running_on(cpus: set[int]) -> Iterator[None]:
    """Keep this thread on the CPUs. Linux puts a page on the node of the thread that first touches it."""
    if not cpus or not hasattr(os, "sched_setaffinity"):
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
