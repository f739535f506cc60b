"""Machines on the fake driver, in this process or in a worker."""

import os
import signal
import time
from pathlib import Path

from gpuexplorer.drivers.errors import UnavailableError
from gpuexplorer.engine.connection import Connection
from gpuexplorer.machines.discovery.assembly import discover
from gpuexplorer.machines.discovery.sysfs import Sysfs
from gpuexplorer.machines.local import LocalMachine
from gpuexplorer.machines.nccl import timing
from tests.fakes.cuda import FakeCuda
from tests.fakes.nccl import FakeNcclInOneProcess
from tests.fakes.status import RefusedError

SIZE = 9 << 10  # no multiple of a block, or of the multicast granularity
SMALL = {"size_bytes": SIZE, "samples": 1, "loops": 1}


def topology_of(cuda):
    return discover(cuda, UnavailableError("No NVML."), Sysfs(Path("/nonexistent")))


def machine_on(cuda):
    return LocalMachine(topology_of(cuda), cuda)


def connect_to(fake):
    return Connection(machine_on(fake.cuda))


def machine_with_mishap(failure, marker):
    """Three GPUs, where a copy from the host to gpu1 goes wrong until `marker` exists."""
    cuda = FakeCuda(2 if failure == "lose" and marker.exists() else 3)

    def tamper(moved, dst, src):
        dst[...] = src
        if moved.dst != "gpu1" or marker.exists():
            return
        marker.write_text(str(os.getpid()))
        if failure == "fault":
            raise RefusedError("ILLEGAL_ADDRESS")
        if failure == "hang":
            time.sleep(600)
        if failure == "bug":
            raise KeyError("oops")
        os.kill(os.getpid(), signal.SIGKILL)

    cuda.tamper = tamper
    print("a library that prints must not disturb the replies")
    return machine_on(cuda.cuda)


def machine_with_nccl(mishap=None):
    """Two GPUs. As the real one does, NCCL turns peer access on and never off."""
    cuda = FakeCuda(2)
    nccl = FakeNcclInOneProcess(cuda).install()
    join = nccl.join

    def join_and_enable_peers(size, rank):
        cuda.peers.add((rank, 1 - rank))
        if mishap == "blocks":
            time.sleep(600)
        return join(size, rank)

    nccl.join = join_and_enable_peers
    if mishap == "stuck":
        nccl.stuck, timing.HANG_S = [1], 0.01
    return machine_on(cuda.cuda)
