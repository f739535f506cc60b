"""Members for real MPI ranks on a machine with no GPU. These are built inside the ranks."""

import os
import platform
import signal
import sys
import time
from contextlib import ExitStack
from functools import partial

import psutil

from gpuexplorer.drivers.errors import CudaError, UnavailableError
from gpuexplorer.drivers.mpi import open_mpi
from gpuexplorer.engine.connection import Connection
from gpuexplorer.engine.ranks.launcher import launch_command, launch_settings
from gpuexplorer.engine.ranks.machine import MpiJobMachine
from gpuexplorer.machines.nccl import processes
from gpuexplorer.machines.ranks import endpoints, messages, participant
from gpuexplorer.machines.ranks.rank_machine import RankMachine
from tests.fakes.cuda import FakeCuda, fake_gpus
from tests.fakes.machines import topology_of
from tests.fakes.nccl import FakeNcclOverMpi, NcclError

TAG = "GPUEXPLORER_TEST_JOB"
_FOR_LIFE = ExitStack()  # of a rank


def connect(count, factory=None, **options):
    factory = partial(factory or fake_rank_machine, **options)
    return Connection(MpiJobMachine(factory, launch_command(count, None), count, launch_settings(None)))


def tagged_processes(mark):
    """Those still running that a test started, which it marked through their environment."""
    found = psutil.process_iter(["environ"])
    return [each for each in found if (each.info["environ"] or {}).get(TAG) == mark and each.pid != os.getpid()]


def fake_rank_machine(world, progress, gpus=8, failure=None, failing_rank=1, protocol="host", marker=None, others=None):
    """A rank with a fake GPU, whose messages go through the buffer libraries' host forms.

    The failing_rank meets its failure in an exchange by the protocol of over 64 KiB, unless the marker exists already.
    `others` is a failure for the other ranks, at the same step.
    """
    messages.MessageBench.device_of = lambda *_: endpoints.HOST_DEVICE
    if own := failure if world.rank == failing_rank else others:
        _inject(own, protocol, marker)
    print("a library that prints must not disturb the replies", flush=True)
    cuda = FakeCuda(gpus).cuda if gpus else UnavailableError("No GPU.")
    return RankMachine(world, progress, platform.node(), topology_of(cuda), cuda, {})


def rank_machine_with_nccl(world, progress, mishap=None):
    """Rank 1 alone finds a NIC too few, and meets the mishap."""
    cuda = FakeCuda(8)
    nccl = FakeNcclOverMpi(cuda, open_mpi().COMM_WORLD).install()
    nccl.log = ["NET/IB : Using [0]mlx5_0:1/IB" + " [1]mlx5_1:1/IB" * (world.rank != 1), "Using network IB"]
    processes._ERROR_WAIT_S = 0.5

    def refuse(*_):
        nccl.last_error = "No space left in /dev/shm"
        raise NcclError(2)

    if world.rank == 1 and mishap == "refuses":
        nccl.join = refuse
    elif world.rank == 1 and mishap == "stops":
        nccl.all_reduce = lambda *_: FAILURES["stop"](None)
    elif world.rank == 1 and mishap == "lacks NCCL":
        sys.modules["nccl.bindings"] = None
    return RankMachine(world, progress, platform.node(), topology_of(cuda.cuda), cuda.cuda, {})


def rank_machine_on_its_own_node(world, progress):
    """Its NCCL can be joined only by all ranks together."""
    cuda = _FOR_LIFE.enter_context(fake_gpus(1))
    cuda.process, cuda.node = f"rank{world.rank}", f"node{world.rank}"
    FakeNcclOverMpi(cuda, open_mpi().COMM_WORLD).install()
    return RankMachine(world, progress, cuda.node, topology_of(cuda.cuda), cuda.cuda, {})


def _inject(failure, protocol, marker):
    step = "verify" if failure in ("hang", "fault", "corrupt") else "run_s"
    original = getattr(participant.Participant, step)

    def failing(group, *arguments):
        sent = group._config.messages
        if sent.protocol == protocol and sent.size_bytes > 1 << 16 and not (marker and marker.exists()):
            if marker:
                marker.touch()
            FAILURES[failure](group)
        return original(group, *arguments)

    setattr(participant.Participant, step, failing)


def _fault(_):
    raise CudaError("cuStreamSynchronize", "CUDA_ERROR_ILLEGAL_ADDRESS")


def _corrupt(group):
    group._endpoint.recv_arrays[-1].view("u1")[4099] ^= 0x40


def _kill_launched_process(_):
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)


FAILURES = {
    "segfault": lambda _: (signal.signal(signal.SIGSEGV, signal.SIG_DFL), os.kill(os.getpid(), signal.SIGSEGV)),
    "kill": lambda _: os.kill(os.getpid(), signal.SIGKILL),
    "kill the launched process": _kill_launched_process,
    "die slowly": lambda _: (time.sleep(0.3), os.kill(os.getpid(), signal.SIGKILL)),
    "MPI error": lambda _: open_mpi().COMM_WORLD.Send(b"x", 99),
    "exit": lambda _: os._exit(3),
    "bug": lambda _: {}["oops"],
    "stop": lambda _: os.kill(os.getpid(), signal.SIGSTOP),
    "hang": lambda _: time.sleep(600),
    "fault": _fault,
    "corrupt": _corrupt,
}
