"""Many runs on one connection, mixed with cancels and killed workers: does anything grow?

Usage: python benchmarks/soak.py [RUNS]
"""

import random
import sys
import threading
import time
from collections import Counter

import psutil
import pynvml

import gpuexplorer as gx
from gpuexplorer.core.units import MIB

PROBES = "host_to_device_bidirectional_*", "device_to_host_memcpy_sm", "device_local_copy*", "host_device_latency_sm"
OPTIONS = {"size_bytes": 8 * MIB, "samples": 2, "gpus": [0]}
# What allocators may keep between runs. One leaked buffer in each run would be over 1,000 MiB.
ALLOWANCES = {"GPU MiB": 16, "worker MiB, pinned included": 32, "own MiB": 32}


def usage(machine: gx.Connection) -> dict[str, int]:
    """Read after a clean run, when a worker is there."""
    assert {cell.status for cell in machine.run(*PROBES, **OPTIONS).measurements} == {"ok"}
    time.sleep(0.05)  # the run's thread is on its way out
    us, gpu = psutil.Process(), pynvml.nvmlDeviceGetHandleByUUID(machine.topology.gpus[0].uuid)
    workers = us.children(recursive=True)
    return {
        "GPU MiB": pynvml.nvmlDeviceGetMemoryInfo(gpu).used // MIB,
        "worker MiB, pinned included": sum(worker.memory_info().rss for worker in workers) // MIB,
        "own MiB": us.memory_info().rss // MIB,
        "threads": threading.active_count() + sum(worker.num_threads() for worker in workers),
        "processes": len(workers),
        "open files": us.num_fds() + sum(worker.num_fds() for worker in workers),
    }


def one_run(machine: gx.Connection, fate: str) -> None:
    run = machine.start(*PROBES, **OPTIONS)
    next(iter(run))
    if fate == "cancelled":
        run.cancel()
    elif fate == "killed":
        psutil.Process().children()[0].kill()
    statuses = Counter(cell.status for cell in run.result().measurements)
    assert statuses["ok"] >= {"clean": len(run.cells), "killed": len(run.cells) - 1, "cancelled": 1}[fate], statuses


def main(runs: int) -> int:
    pynvml.nvmlInit()
    # The second half is all clean, so that a leak has time to show in one worker.
    fates = random.Random(0).choices(["clean", "cancelled", "killed"], [7, 2, 1], k=runs // 2)
    fates += ["clean"] * (runs - len(fates))
    with gx.connect("cuda") as machine:
        usage(machine)
        before = usage(machine)
        for fate in fates:
            one_run(machine, fate)
        after = usage(machine)
    print(f"{machine.topology.gpus[0].name}; measured; {dict(Counter(fates))}")
    for name in before:
        print(f"{name}: {before[name]} before, {after[name]} after")
    grown = [name for name in before if after[name] > before[name] + ALLOWANCES.get(name, 0)]
    print(f"Grown: {', '.join(grown) or 'nothing'}. Processes left: {len(psutil.Process().children())}.")
    return int(bool(grown or psutil.Process().children()))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 200))
