"""Staged sends between two ranks on a GPU, against their stages alone and against hand-written mpi4py and CuPy.

Run `mpiexec -n 2 python benchmarks/staging.py`. It needs CuPy, and exits with 1 if a target is missed.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import cupy
import cupyx
import numpy as np

from gpuexplorer.buffers import CommunicationBuffer
from gpuexplorer.buffers.pipeline import RING_CHUNKS
from gpuexplorer.buffers.rules import DEFAULT_CHUNK_BYTES
from gpuexplorer.core.units import MIB, format_bytes
from gpuexplorer.drivers.mpi import library_name, open_mpi

WORLD = open_mpi().COMM_WORLD
PEER = 1 - WORLD.rank
SIZES = (MIB, 4 * MIB, 16 * MIB, 64 * MIB, 256 * MIB)
ALLOCATIONS = 4  # of each way's buffers, so that no figure rests on where one of them happens to lie
Way = tuple[Callable[[], object], Callable[[], object]]  # how to send, and how to receive


def copies_through(pinned: np.ndarray, data: cupy.ndarray, out: cupy.ndarray) -> Way:
    stream = cupy.cuda.get_current_stream()

    def download() -> None:
        data.data.copy_to_host_async(pinned.ctypes.data, data.nbytes, stream)
        stream.synchronize()

    def upload() -> None:
        out.data.copy_from_host_async(pinned.ctypes.data, data.nbytes, stream)
        stream.synchronize()

    return download, upload


def by_hand(data: cupy.ndarray, out: cupy.ndarray) -> Way:
    """It has its own pinned buffer, as the library does, which no other way keeps warm in the CPU's cache."""
    pinned = cupyx.empty_pinned(data.size, "uint8")
    download, upload = copies_through(pinned, data, out)
    return lambda: (download(), WORLD.Send(pinned, PEER)), lambda: (WORLD.Recv(pinned, PEER), upload())


def ways_to_send(data: cupy.ndarray, out: cupy.ndarray) -> dict[str, Way]:
    ways = {"by hand": by_hand(data, out)}
    for protocol in ("copy_to_host", "pipelined"):
        buffer = CommunicationBuffer(data.nbytes, protocol)
        ways[protocol] = partial(buffer.send, PEER, data=data), partial(buffer.recv, PEER, out=out)
    for way in ways.values():
        out.fill(0)
        round_trip_s(way)
        if not (out == contents(PEER, data.size)).all():
            WORLD.Abort(2)
    pinned = cupyx.empty_pinned(data.size, "uint8")
    download, upload = copies_through(pinned, data, out)
    # A copy alone is followed by an empty message, which hands the turn to the other rank.
    send_nothing, recv_nothing = partial(WORLD.Send, pinned[:0], PEER), partial(WORLD.Recv, pinned[:0], PEER)
    stages: dict[str, Way] = {
        "to host": (lambda: (download(), send_nothing()), recv_nothing),
        "MPI": (partial(WORLD.Send, pinned, PEER), partial(WORLD.Recv, pinned, PEER)),
        "to GPU": (lambda: (upload(), send_nothing()), recv_nothing),
    }
    return ways | stages | (mpi_as_in_a_pipeline(data, pinned) if data.nbytes == SIZES[-1] else {})


def mpi_as_in_a_pipeline(data: cupy.ndarray, pinned: np.ndarray) -> dict[str, Way]:
    """Why a pipeline differs from MPI alone: its ring may stay in cache, and its copies compete for memory."""
    starts = (at % (RING_CHUNKS * DEFAULT_CHUNK_BYTES) for at in range(0, data.size, DEFAULT_CHUNK_BYTES))
    chunks = [pinned[start : start + DEFAULT_CHUNK_BYTES] for start in starts]
    unrelated, scratch = cupyx.empty_pinned(data.size, "uint8"), data.copy()
    stream = cupy.cuda.get_current_stream()

    def beside(copy: Callable[..., object], move: Callable[..., object]) -> None:
        copy(unrelated.ctypes.data, scratch.nbytes, stream)
        move(pinned, PEER)
        stream.synchronize()

    return {
        "MPI in chunks": (
            lambda: [WORLD.Send(chunk, PEER) for chunk in chunks],
            lambda: [WORLD.Recv(chunk, PEER) for chunk in chunks],
        ),
        "MPI beside copies": (
            partial(beside, scratch.data.copy_to_host_async, WORLD.Send),
            partial(beside, scratch.data.copy_from_host_async, WORLD.Recv),
        ),
    }


def contents(rank: int, size_bytes: int) -> cupy.ndarray:
    return ((cupy.arange(size_bytes, dtype="uint32") + rank) % 251 + 1).astype("uint8")


def round_trip_s(way: Way) -> float:
    WORLD.Barrier()
    start_s = time.perf_counter()
    for step in way[::-1] if WORLD.rank else way:
        step()
    return time.perf_counter() - start_s


def rates_gbps(size_bytes: int) -> dict[str, float]:
    """The median of interleaved round trips, each after one that is not timed."""
    data, out = contents(WORLD.rank, size_bytes), cupy.empty(size_bytes, "uint8")
    allocations = [ways_to_send(data, out) for _ in range(ALLOCATIONS)]
    times_s: dict[str, list[float]] = {name: [] for name in allocations[0]}
    for ways in allocations * max(3, 256 * MIB // size_bytes):
        for name, way in ways.items():
            round_trip_s(way)
            times_s[name].append(round_trip_s(way))
    return {name: 2 * size_bytes / statistics.median(samples) / 1e9 for name, samples in times_s.items()}


def main() -> int:
    if WORLD.size != 2:
        sys.exit("Run this with mpiexec -n 2.")
    cupy.cuda.Device(WORLD.rank % cupy.cuda.runtime.getDeviceCount()).use()
    shared = len(set(WORLD.allgather(cupy.cuda.Device().pci_bus_id))) == 1
    rates = {size_bytes: rates_gbps(size_bytes) for size_bytes in SIZES}
    if WORLD.rank:
        return 0
    gpu = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    print(f"Measured GB/s on {gpu}, {library_name()}{', both ranks on one GPU' if shared else ''}")
    for size_bytes, row in rates.items():
        print(f"{format_bytes(size_bytes):>8}", *(f"{name} {rate:5.2f}" for name, rate in row.items()), sep="   ")
    largest = rates[SIZES[-1]]
    slowest_stage = min(largest[stage] for stage in ("to host", "MPI", "to GPU"))
    targets = [
        ("pipelined / slowest stage, 256 MiB", largest["pipelined"] / slowest_stage, 0.95),
        ("pipelined / copy_to_host, 256 MiB", largest["pipelined"] / largest["copy_to_host"], 1.15),
    ]
    for size_bytes, row in rates.items():
        targets.append(
            (f"copy_to_host / by hand, {format_bytes(size_bytes)}", row["copy_to_host"] / row["by hand"], 0.95)
        )
    for name, ratio, least in targets:
        print(f"{name}: {ratio:.3f}, target {least}: {'met' if ratio >= least else 'MISSED'}")
    return int(any(ratio < least for _, ratio, least in targets))


if __name__ == "__main__":
    sys.exit(main())
