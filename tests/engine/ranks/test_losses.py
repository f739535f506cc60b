"""Ranks that die or hang, under a real mpiexec."""

import platform
import signal
import subprocess
import sys

import pytest

from gpuexplorer.engine import supervised_machine
from tests.fakes.ranks import connect, tagged_processes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("job_tag")]

SHORT = {"samples": 1, "loops": 1}
LOSSES = {
    "segfault": "was killed by signal 11",
    "kill": "was killed by signal 9",
    "kill the launched process": "was killed.",
    "exit": "exited with status 3.",
    "bug": "failed: KeyError('oops')",
    "stop": "did not respond for 6 s.",
    "hang": "did not respond for 6 s.",
}


@pytest.mark.parametrize(("failure", "failing_rank"), [*((failure, 2) for failure in LOSSES), ("kill", 0), ("hang", 0)])
def test_a_lost_rank_ends_the_run_with_its_name(failure, failing_rank, job_tag, monkeypatch, tmp_path):
    monkeypatch.setattr(supervised_machine, "_SLOWEST_MESSAGE_GBPS", 1e9)
    with connect(3, gpus=0, failure=failure, failing_rank=failing_rank, marker=tmp_path / "met") as machine:
        monkeypatch.setattr(supervised_machine, "SAMPLE_DEADLINE_S", 6.0)
        snapshot = machine.run("rank_halo", **SHORT)
        cells = [cell for cell in snapshot.measurements if cell.series == "host"]
        assert [cell.status for cell in cells] == ["ok"] * 7 + ["failed"] + ["cancelled"] * 4
        assert cells[7].reason.startswith(f"Rank {failing_rank} on {platform.node()} {LOSSES[failure]}")
        assert cells[7].lost_ranks == (() if failure == "bug" else (failing_rank,))
        assert cells[7].reason in snapshot.notes
        assert not tagged_processes(job_tag)

        again = machine.run("rank_halo", size_bytes=1 << 20, **SHORT)
        assert again.measurements[0].status == "ok"


def _cause_of_failure(**failures):
    with connect(2, gpus=0, failing_rank=1, **failures) as machine:
        return machine.run("rank_halo", size_bytes=1 << 20, **SHORT).measurements[0].reason


@pytest.mark.parametrize("consequence", ["MPI error", "bug"])
def test_a_death_is_named_though_a_peer_notices_it_first(consequence):
    cause = _cause_of_failure(failure="die slowly", others=consequence)
    assert cause == f"Rank 1 on {platform.node()} was killed by signal 9 (Killed)."


def test_an_mpi_error_is_told_in_words_on_one_line():
    cause = _cause_of_failure(failure="MPI error")
    assert cause.startswith(f"Rank 1 on {platform.node()} failed: MPI error: ")
    assert ("invalid rank" in cause.lower(), "\n" in cause) == (True, False)


def test_a_cuda_fault_costs_one_cell(tmp_path):
    with connect(2, gpus=0, failure="fault", marker=tmp_path / "met") as machine:
        cells = [cell for cell in machine.run("rank_halo", **SHORT).measurements if cell.series == "host"]
    assert [cell.status for cell in cells] == ["ok"] * 7 + ["failed"] + ["ok"] * 4
    assert cells[7].reason.startswith("Rank 1: cuStreamSynchronize failed")


def test_cancelling_frees_a_job_that_hangs(job_tag, tmp_path):
    with connect(2, gpus=0, failure="hang", marker=tmp_path / "met") as machine:
        run = machine.start("rank_halo", **SHORT)
        while not (tmp_path / "met").exists():
            assert not run.wait(0.05)
        run.cancel()
        assert [cell.status for cell in run.result().measurements[6:8]] == ["ok", "cancelled"]
        assert not tagged_processes(job_tag)
        assert machine.run("rank_halo", size_bytes=1024, **SHORT).measurements[0].status == "ok"


@pytest.mark.parametrize("then", ["", "machine.start('rank_halo', samples=1, loops=1).wait(2)"], ids=["idle", "stuck"])
def test_ranks_end_with_an_owner_that_is_killed(then):
    script = f"""
import os, signal
from tests.fakes.ranks import connect
machine = connect(2, gpus=0, failure="hang")
{then}
os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == -signal.SIGKILL
