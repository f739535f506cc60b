"""The shipped scripts, run by Slurm."""

import re
import shlex
from pathlib import Path

import pytest

import gpuexplorer as gx
from tests.slurm.cluster import COMMAND, MARKS, SCRATCH, output, throttle, wait_for_jobs, wait_until

pytestmark = MARKS

RECIPES = Path(gx.__file__).with_name("recipes")


def sweep(folder, *options):
    """The job's exit code and output. sbatch --wait polls too seldom."""
    log = folder.with_name("log")
    job = output("sbatch", "--parsable", f"--output={log}", *options, RECIPES / "sweep.sbatch", folder, "--network=1x1")
    wait_for_jobs()
    print(log.read_text())
    return int(re.search("ExitCode=([0-9]+)", output("scontrol", "show", "job", job))[1]), log.read_text()


def test_the_sweep_names_a_throttled_node_and_one_that_gave_no_result(tmp_path):
    throttle("node2")
    output("scontrol", "update", "nodename=node4", "state=drain", "reason=repair")
    status, log = sweep(folder := tmp_path / "two words", "--nodes=3", "--export=ALL,MACHINE=host")
    assert (status, "nodes/node4.json" in log) == (1, True)
    assert (folder / "fleet.html").stat().st_size
    fleet = gx.fleet(folder / "nodes", folder / "pairs", network="1x1")
    assert [(each.code, each.subjects) for each in fleet.findings if each.pairs] == [("node-slow", ("node2",))]
    assert [Path(each.file).name for each in fleet.unreadable] == ["node4.json"]


def test_the_sweep_deals_the_nodes_into_blocks(tmp_path):
    status, _ = sweep(folder := tmp_path / "results", "--nodes=4", "--export=ALL,MACHINE=host,BLOCK_NODES=2")
    fleet = gx.fleet(folder / "nodes", folder / "pairs", network="1x1")
    assert sorted(pair.nodes for pair in fleet.pairs) == [("node1", "node3"), ("node2", "node4")]
    assert (status, fleet.unreadable) == (0, ())


def write_script(path, body):
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def after_a_job(tmp_path):
    """Runs a job on node2 with the recipe as the epilog. It gives what was logged, and the node's state and reason."""
    (tmp_path / "gpuexplorer").symlink_to(COMMAND)
    write_script(tmp_path / "logger", f'echo "${{@: -1}}" >{tmp_path}/log')

    def run_job(*arguments):
        settings = f"GPUEXPLORER_BIN={tmp_path} GPUEXPLORER_TIME_LIMIT=100s"
        write_script(Path(SCRATCH, "epilog"), f"{settings} exec bash {RECIPES}/epilog.sh {shlex.join(arguments)}")
        job = output("srun", "--oversubscribe", "--nodelist=node2", "printenv", "SLURM_JOB_ID")
        wait_until(lambda: job not in output("squeue", "--noheader", "--format=%A").split())
        state = output("sinfo", "--noheader", "--nodes=node2", "--format=%T %E")
        return (tmp_path / "log").read_text().strip(), *state.split(" ", 1)

    return run_job


FAULTY = ("-m", "dgx-h100", "--fault", "nvlink-down:gpu4:6")


def test_the_epilog_drains_a_node_that_fails(after_a_job):
    logged, state, reason = after_a_job(*FAULTY)
    assert (state, logged) == ("drained", f"Drained: {reason}")
    assert reason.startswith("FAIL gpu4 [nvlink-down]")


@pytest.mark.parametrize(("arguments", "verdict"), [(("-m", "dgx-h100"), "PASS"), (("-m", "no-such-model"), "ERROR")])
def test_the_epilog_leaves_a_node_that_does_not_fail(after_a_job, arguments, verdict):
    logged, *state = after_a_job(*arguments)
    assert (logged.split()[0], state) == (verdict, ["idle", "none"])


def test_an_installation_that_is_broken_drains_nothing(after_a_job, tmp_path):
    write_script(tmp_path / "gpuexplorer", "echo ModuleNotFoundError >&2; exit 1")
    assert after_a_job() == ("gpuexplorer gave no verdict, and exited with 1.", "idle", "none")


def test_the_reason_stays_text(after_a_job, tmp_path):
    line = f"""FAIL "a" 'b' $(touch {tmp_path}/ran); * state=down"""
    write_script(tmp_path / "gpuexplorer", f"echo {shlex.quote(line)}; exit 1")
    assert after_a_job()[1:] == ("drained", line)
    assert not (tmp_path / "ran").exists()


def test_a_node_with_another_job_is_not_checked(after_a_job):
    output("sbatch", "--oversubscribe", "--nodelist=node2", "--output=/dev/null", "--wrap=sleep 300")
    wait_until(lambda: output("squeue", "--noheader", "--states=running"))
    assert after_a_job(*FAULTY)[::2] == ("Not checked: the node is in use.", "none")


def test_a_gpu_with_a_process_outside_slurm_is_not_checked(after_a_job, tmp_path):
    write_script(tmp_path / "nvidia-smi", "echo 4242")
    assert after_a_job(*FAULTY) == ("Not checked: the node is in use.", "idle", "none")
