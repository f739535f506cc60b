"""Timing a library's call against the same work written by hand, on two ranks."""

import statistics
import sys
import time
from collections.abc import Callable

from gpuexplorer.drivers.mpi import library_name, open_mpi

WORLD = open_mpi().COMM_WORLD
PEER = 1 - WORLD.rank
SAMPLES = 21
Call = Callable[[], object]


class RatioTable:
    """Prints a row for each comparison. `finish` waits for the work that a call has queued."""

    def __init__(self, place: str, finish: Call = lambda: None) -> None:
        if WORLD.size != 2:
            sys.exit("Run this with mpiexec -n 2.")
        self._finish, self.missed = finish, False
        self._print(f"Measured on {place}, {library_name()}. Microseconds a call: ours, by hand, and their ratio.")

    def compare(self, name: str, ours: Call, by_hand: Call, target: float, calls: int, *, alone: bool = False) -> None:
        """Medians of interleaved samples of `calls` calls, after one that is not timed. `alone` is on rank 0 only."""
        if not (alone and WORLD.rank):
            samples = [[self._call_us(each, calls, alone) for each in (ours, by_hand)] for _ in range(SAMPLES + 1)]
            ours_us, by_hand_us = map(statistics.median, zip(*samples[1:], strict=True))
            met = ours_us <= target * by_hand_us
            self.missed |= not (met or WORLD.rank)
            figures = f"{ours_us:9.2f} {by_hand_us:9.2f} {ours_us / by_hand_us:6.2f}"
            self._print(f"{name:58} {figures}  target {target}: {'met' if met else 'MISSED'}")
        WORLD.Barrier()

    def _call_us(self, call: Call, calls: int, alone: bool) -> float:
        if not alone:
            WORLD.Barrier()
        start_s = time.perf_counter()
        for _ in range(calls):
            call()
        self._finish()
        return (time.perf_counter() - start_s) / calls * 1e6

    def _print(self, line: str) -> None:
        if WORLD.rank == 0:
            print(line, flush=True)


def gpu_table() -> RatioTable:
    """Makes this rank's GPU current."""
    import cupy

    device = cupy.cuda.Device(WORLD.rank % cupy.cuda.runtime.getDeviceCount())
    device.use()
    name = cupy.cuda.runtime.getDeviceProperties(device.id)["name"].decode()
    shared = len(set(WORLD.allgather(device.pci_bus_id))) == 1
    return RatioTable(f"{name}{', both ranks on one GPU' if shared else ''}", device.synchronize)
