"""NCCL in a worker and over real ranks, on fake GPUs."""

from functools import partial

import pytest

import gpuexplorer as gx
from gpuexplorer.engine import supervised_machine
from gpuexplorer.engine.worker.machine import WorkerMachine
from gpuexplorer.probes.catalogue import STAGED_PROBE
from tests.fakes import ranks
from tests.fakes.cuda import GBPS as COPY_GBPS
from tests.fakes.machines import SMALL, machine_with_nccl
from tests.fakes.nccl import GBPS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("job_tag")]
ALL_REDUCE = "nccl_all_reduce_busbw"


def in_a_worker(mishap=None):
    return gx.Connection(WorkerMachine(partial(machine_with_nccl, mishap)))


@pytest.fixture
def shorten_deadline(monkeypatch):
    return partial(monkeypatch.setattr, supervised_machine, "deadline_s", lambda _: 6)


def test_a_staged_copy_after_nccl_is_still_staged():
    with in_a_worker() as machine:
        snapshots = [machine.run("host_to_device_memcpy_ce", ALL_REDUCE, STAGED_PROBE, **SMALL)]
        machine.run(ALL_REDUCE, **SMALL)
        snapshots.append(machine.run(STAGED_PROBE, **SMALL))
    staged = [cell.value for each in snapshots for cell in each.measurements if cell.probe == STAGED_PROBE]
    assert staged == pytest.approx([COPY_GBPS["staged"]] * 4)
    assert [each.gpu for each in snapshots[0].conditions] == [0, 1]


@pytest.mark.parametrize(
    ("mishap", "words"),
    [("stuck", "waited 0 s for gpu1"), ("blocks", "for 6 s. It was in NCCL's all-reduce among gpu0 and gpu1.")],
)
def test_a_hang_costs_only_the_collectives(shorten_deadline, mishap, words):
    with in_a_worker(mishap) as machine:
        machine.run("device_local_copy", **SMALL)  # which compiles the kernels
        shorten_deadline()
        *collectives, first, second = machine.run("nccl_*", "device_local_copy", **SMALL).measurements
    assert all(cell.status == "failed" and words in cell.reason for cell in collectives)
    assert (first.status, second.status) == ("ok", "ok")


def test_ranks_time_a_collective_together_and_merge_their_logs():
    with ranks.connect(3, ranks.rank_machine_with_nccl) as machine:
        for _ in range(2):
            snapshot = machine.run(ALL_REDUCE, "nccl_sendrecv_busbw", **SMALL | {"loops": None, "samples": None})
            assert [cell.value for cell in snapshot.measurements][:3] == pytest.approx([GBPS * 4 / 3] * 2 + [GBPS])
    assert snapshot.measurements[0].placement == "one_node"
    assert (snapshot.sources[0].nccl.nics, snapshot.sources[0].nccl.sockets) == (1, False)


@pytest.mark.parametrize(
    ("mishap", "status", "words"),
    [
        ("stops", "failed", "did not respond for 6 s"),
        ("refuses", "failed", "failed: NCCL failed with SystemError (2): No space left in /dev/shm."),
        ("lacks NCCL", "unsupported", "NCCL does not load"),
    ],
)
def test_the_rank_at_fault_is_named_and_not_those_that_wait_for_it(shorten_deadline, mishap, status, words):
    with ranks.connect(3, ranks.rank_machine_with_nccl, mishap=mishap) as machine:
        machine.run("device_local_copy", **SMALL)
        shorten_deadline()
        cell = machine.run(ALL_REDUCE, **SMALL).measurements[0]
    assert (cell.status, cell.reason[:6], words in cell.reason) == (status, "Rank 1", True), cell.reason
