"""Ranks that srun starts on four hosts, with TCP between them."""

import json
import signal
import subprocess
from itertools import permutations

import psutil
import pytest

import gpuexplorer as gx
from tests.slurm.cluster import COMMAND, HOSTS, MARKS, carried_bytes, output, run, throttle, wait_for_jobs, wait_until

pytestmark = MARKS

PAIRS = ("-m", "host", "-t", "node_pair_bandwidth")
BY_SRUN = ("--ranks", "4", "--launcher", "srun")
LONG = ("--samples", "200")  # seconds for each of six rounds
MIB = 1 << 20


def test_srun_as_the_launcher_puts_a_rank_on_each_host_and_its_messages_on_the_link():
    before_bytes = carried_bytes("node4")
    with gx.connect("host", ranks=4, launcher="srun") as machine:
        assert [rank.host for rank in machine.topology.ranks] == HOSTS
        snapshot = machine.run("node_pair_bandwidth", "rank_latency_matrix", size_bytes=MIB, samples=1, loops=4)
    cells = [cell for cell in snapshot.measurements if cell.series == "host"]
    assert sorted((cell.src, cell.dst) for cell in cells) == sorted(
        2 * [*permutations([f"rank{n}" for n in range(4)], 2)]
    )
    assert {(cell.status, cell.placement, cell.round_size) for cell in cells} == {("ok", "several_nodes", 2)}
    assert carried_bytes("node4") - before_bytes > 6 * 4 * MIB
    wait_for_jobs()


def test_a_run_under_srun_gives_one_table_and_one_file(tmp_path):
    done = run("srun", "-n", "4", COMMAND, "run", *PAIRS, "--size", "1MiB", "-o", tmp_path / "run.json")
    assert (done.returncode, done.stdout.count("node1 and 3 more: 4 ranks")) == (0, 1), done.stderr
    assert [cell.status for cell in gx.load(tmp_path / "run.json").measurements] == ["ok"] * 12


def test_srun_without_pmi_is_an_error_that_says_what_to_give():
    done = run(COMMAND, "run", *PAIRS, "--ranks", "4", "--launcher", "srun --mpi=none")
    assert (done.returncode, "--mpi=pmi2" in done.stderr) == (2, True), done.stderr


def check(*more):
    done = run(COMMAND, "check", "-m", "host", *BY_SRUN, "--json", *more)
    assert done.stdout, done.stderr
    verdict = json.loads(done.stdout)
    return verdict, [(each["code"], *each["subjects"]) for each in verdict["findings"] if each["severity"] != "info"]


def test_sound_hosts_raise_no_alarm_and_pass_only_against_a_stated_rate(tmp_path):
    verdict, alarms = check("-o", tmp_path / "run.json")
    assert (verdict["verdict"], alarms, verdict["judged_cells"]) == ("unknown", [], 12)
    assert gx.diagnose(gx.load(tmp_path / "run.json"), network="1x1").verdict == "pass"


def test_a_throttled_host_is_named_and_its_partners_are_not():
    throttle("node3")
    assert check()[1] == [("node-slow", "node3")]


def disturbed(command, disturb, path):
    """The diagnosis of a long run that is disturbed once its messages flow."""
    before_bytes = carried_bytes("node3")
    with subprocess.Popen([*command, *LONG, "-o", path], stdin=subprocess.DEVNULL) as job:
        try:
            wait_until(lambda: job.poll() is not None or carried_bytes("node3") - before_bytes > 64 * MIB)
            disturb()
            assert job.wait(120)
        finally:
            job.kill()
    wait_for_jobs()
    return gx.diagnose(gx.load(path))


def monitor_and_rank(host):
    (monitor,) = (
        each
        for each in map(psutil.Process, map(int, output("ip", "netns", "pids", host).split()))
        if each.parent().name() == "slurmstepd" != each.name()
    )
    return monitor, *monitor.children()


def kill_the_rank():
    monitor_and_rank("node3")[1].kill()


def kill_it_unheard():
    """As when its node goes down. Its partner then crashes or fails in MPI, and is the first to be reported."""
    processes = monitor_and_rank("node3")
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            process.send_signal(number)


@pytest.mark.parametrize(
    ("command", "kill"),
    [
        ((COMMAND, "run", *PAIRS, *BY_SRUN), kill_the_rank),
        (("srun", "-n", "4", COMMAND, "run", *PAIRS), kill_the_rank),
        ((COMMAND, "run", *PAIRS, *BY_SRUN), kill_it_unheard),
    ],
    ids=["launcher", "under srun", "unheard"],
)
def test_a_killed_rank_is_named_with_its_host(command, kill, tmp_path):
    (finding,) = disturbed(command, kill, tmp_path / "run.json").alarms
    assert (finding.code, finding.subjects) == ("rank-lost", ("node3",))
    assert "Rank 2 on node3" in finding.evidence[0]


def test_a_cancelled_job_is_no_fault(tmp_path):
    command = COMMAND, "run", *PAIRS, *BY_SRUN
    diagnosis = disturbed(command, lambda: output("scancel", "--partition=test"), tmp_path / "run.json")
    assert diagnosis.verdict == "unknown"
    assert any("ended from outside" in gap.why for gap in diagnosis.undecided)
