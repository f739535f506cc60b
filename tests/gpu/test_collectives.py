"""NCCL's collectives for real. One process can share a lone GPU among its ranks only from NCCL 2.30 on."""

import time
from functools import partial

import pytest

import gpuexplorer as gx
from gpuexplorer.analysis.diagnosis.references import References
from gpuexplorer.analysis.live_check import measure_for_check
from gpuexplorer.core.collectives import CollectiveCall
from gpuexplorer.core.errors import CorruptError
from gpuexplorer.drivers.nccl import Nccl
from gpuexplorer.engine.ranks.launcher import launch_command
from gpuexplorer.engine.ranks.machine import MpiJobMachine
from gpuexplorer.engine.worker.machine import WorkerMachine
from gpuexplorer.engine.worker.main import open_machine
from gpuexplorer.machines.nccl import member, timing
from gpuexplorer.machines.ranks.rank_machine import open_rank_machine
from gpuexplorer.probes.collectives import PROBED
from gpuexplorer.probes.requirements import NOT_IN_PLACE
from gpuexplorer.probes.stopping import Sampling
from tests.gpu.drivers import AliasedCuda, machine_with
from tools.shared_gpu import launcher_for

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def nccl():
    return pytest.importorskip("nccl.bindings.nccl")


@pytest.fixture
def one_process(topology, nccl, monkeypatch):
    """Opens the machine's GPUs, or three logical ones, in a worker that first calls `change`."""
    if len(topology.gpus) == 1 and nccl.get_version() < 23000:
        pytest.skip("This NCCL refuses several ranks on one GPU.")
    if len(topology.gpus) == 1:
        monkeypatch.setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1")
        monkeypatch.setenv("NCCL_MAX_NCHANNELS", "16")  # the ranks' kernels wait for each other, so all must fit
    factory = open_machine if len(topology.gpus) > 1 else partial(machine_with, AliasedCuda, 3)
    return lambda change=None: gx.Connection(WorkerMachine(partial(changed, change, factory)))


def changed(change, factory):
    if change:
        change()
    return factory()


def leave_out_the_last_elements():
    all_reduce = Nccl.all_reduce
    Nccl.all_reduce = lambda nccl, dst, src, count, *rest: all_reduce(nccl, dst, src, max(count - 2, 1), *rest)


def stall_gpu1_once_connected():
    timing.HANG_S, queue_call, calls = 2, member.Member.queue_call, []

    def queue_unless_stalled(self):
        calls.append(self.end)
        if self.end != "gpu1" or calls.count("gpu1") == 1:
            queue_call(self)

    member.Member.queue_call = queue_unless_stalled


def require_checked_figures(snapshot):
    assert len(snapshot.measurements) == 2 * 3 * len(PROBED)
    assert {cell.reason for cell in snapshot.measurements} == {None, NOT_IN_PLACE}
    assert sum(cell.status == "ok" for cell in snapshot.measurements) == 30
    assert not any(timing.STARTED_EARLY in (cell.note or "") for cell in snapshot.measurements)
    assert snapshot.sources[0].nccl.version


@pytest.mark.parametrize("size_bytes", [1 << 10, (9 << 20) + 1024])
def test_every_collective_over_ranks(topology, size_bytes):
    with gx.connect("cuda", ranks=2, launcher=launcher_for(len(topology.gpus))) as machine:
        machine.run("rank_latency", size_bytes=1 << 10, samples=1, loops=1)  # whose nccl protocol loads NCCL first
        require_checked_figures(snapshot := machine.run("nccl_*", size_bytes=size_bytes, samples=2))
    if len(topology.gpus) == 1:
        setup = snapshot.sources[0].nccl
        assert (setup.sockets, setup.gpudirect, setup.settings["NCCL_SOCKET_IFNAME"]) == (True, False, "lo")
        assert not any(finding.cells for finding in gx.diagnose(snapshot))


def test_ranks_that_nccl_refuses_are_no_fault(topology):
    with gx.connect("cuda", ranks=len(topology.gpus) + 1) as machine:
        for cell in machine.run("nccl_all_reduce_busbw").measurements:
            assert (cell.status, cell.reason[:22]) == ("unsupported", "The ranks share a GPU."), cell


def stalling_rank(world, progress):
    stall_gpu1_once_connected()
    return open_rank_machine(world, progress)


def test_a_hang_over_ranks_ends_at_its_deadline_and_new_ranks_go_on(topology):
    command = launch_command(2, launcher_for(len(topology.gpus)))
    with gx.Connection(MpiJobMachine(stalling_rank, command, 2)) as machine:
        snapshot = machine.run("nccl_all_reduce_busbw", "device_local_copy")
    assert "hung: waited 2 s for gpu0. The other GPUs finished." in snapshot.measurements[0].reason
    assert {(cell.probe[:4], cell.status) for cell in snapshot.measurements} == {("nccl", "failed"), ("devi", "ok")}


def test_a_wrong_result_is_found_with_one_rank():
    worker = WorkerMachine(partial(changed, leave_out_the_last_elements, open_machine))
    with pytest.raises(CorruptError, match=r"all-reduce left \d of 1,048,576 bytes wrong on gpu0, .* 1,048,5"):
        list(worker.measure(CollectiveCall(PROBED[0], (0,), 1 << 20), Sampling(1, 1)))
    worker.close()


def test_every_collective_in_one_process(one_process):
    with one_process() as machine:
        for size_bytes in (1 << 10, (65 << 20) + 1024):
            require_checked_figures(snapshot := machine.run("nccl_*", size_bytes=size_bytes))
    assert snapshot.sources[0].nccl.shm is not None


def test_a_hang_ends_at_its_deadline_and_is_waited_for_once(one_process):
    with one_process(stall_gpu1_once_connected) as machine:
        started_s = time.monotonic()
        snapshot = machine.run("nccl_all_reduce_busbw", "device_local_copy")
    assert time.monotonic() - started_s < 60
    assert "hung: waited 2 s for gpu0" in snapshot.measurements[0].reason
    assert {(cell.probe[:4], cell.status) for cell in snapshot.measurements} == {("nccl", "failed"), ("devi", "ok")}
    assert "nccl-failed" in [finding.code for finding in gx.diagnose(snapshot)]


def test_check_includes_an_all_reduce(one_process):
    with one_process() as machine:
        snapshot = measure_for_check(machine, References(gpus=(0, 1)))
    assert [cell.status for cell in snapshot.measurements if cell.engine == "nccl"] == ["ok", "ok"]
    assert "Whether NCCL's collectives finish" in gx.diagnose(snapshot).checked
