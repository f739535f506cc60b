"""The launch command, what passes through its pipes, and the signs of life."""

import io
import os
import queue
import socket
import subprocess
import sys

import pytest

import gpuexplorer as gx
from gpuexplorer.drivers.launch_environment import launched_as
from gpuexplorer.engine.ranks import machine as ranks_machine
from gpuexplorer.engine.ranks.heartbeats import HeartbeatListener, HeartbeatLog, HeartbeatSender, ListenerAddress
from gpuexplorer.engine.ranks.launcher import launch_command
from gpuexplorer.engine.wire import Heartbeat, State, read_stream, write_pickle


@pytest.mark.parametrize(
    ("ranks", "launcher", "words"),
    [
        (4, "env -i", ["env", "-i", "-n", "4"]),
        (4, "env --ntasks={ranks} 'a b'", ["env", "--ntasks=4", "a b"]),
        (None, ["env", "$HOME; x"], ["env", "$HOME; x"]),
    ],
)
def test_the_command(ranks, launcher, words):
    assert launch_command(ranks, launcher) == words


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"ranks": count}, "from 1 to 1024") for count in (0, -1, 1025, 2.0, True, "2")),
        ({"ranks": 2, "launcher": "no-such-launcher -x"}, "'no-such-launcher' is not a program"),
        ({"ranks": 2, "launcher": " "}, "is empty"),
        ({"ranks": 2, "launcher": "env 'open"}, "No closing quotation"),
        ({"ranks": 2, "launcher": 7}, "is not a command"),
        ({"launcher": "env {ranks}"}, "must be given too"),
        ({"target": "dgx-h100", "ranks": 2}, "A model needs no ranks"),
    ],
    ids=str,
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(gx.ExplorerError, match=message):
        gx.connect(**options)


@pytest.mark.usefixtures("job_tag")
def test_a_launcher_that_fails_is_quoted():
    launcher = [sys.executable, "-c", "import sys; sys.exit('error: invalid partition')"]
    with pytest.raises(gx.ExplorerError, match=r"did not start.*status 1\. error: invalid partition"):
        gx.connect("host", ranks=2, launcher=launcher)


@pytest.mark.usefixtures("job_tag")
def test_a_launcher_that_never_gets_its_nodes_is_ended(monkeypatch):
    monkeypatch.setattr(ranks_machine, "LAUNCH_DEADLINE_S", 2.0)
    with pytest.raises(gx.ExplorerError, match=r"started no rank in 2 s\. job 7 queued"):
        gx.connect("host", ranks=2, launcher=["sh", "-c", "echo job 7 queued; sleep 600"])


@pytest.mark.usefixtures("job_tag")
def test_a_launcher_of_another_mpi_is_found_out():
    with pytest.raises(gx.ExplorerError, match="MPI counts 1 of the 2 ranks"):
        gx.connect("host", ranks=2, launcher="env RANKS={ranks}")


@pytest.mark.parametrize(
    ("environment", "found"),
    [
        ({"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "8"}, (3, 8)),
        ({"PMI_RANK": "1", "PMI_SIZE": "4", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}, (1, 4)),
        ({"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8"}, (5, 8)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, None),  # a batch script
        ({}, None),
    ],
)
def test_knowing_when_a_launcher_started_us(environment, found):
    assert launched_as(environment) == found


SHELL = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "8", "SLURM_PTY_PORT": "1"}
PMI = {"PMI_RANK": "0", "PMI_SIZE": "8"}


@pytest.mark.parametrize(
    ("environment", "terminal", "found"),
    [
        (SHELL, True, None),
        (SHELL | PMI, True, None),
        (SHELL, False, (0, 8)),  # srun, typed in that shell
        (SHELL | {"SLURM_PROCID": "5"}, False, (5, 8)),
        (SHELL | {"PMI_RANK": "0", "PMI_SIZE": "2", "MPI_LOCALNRANKS": "2"}, True, (0, 2)),  # mpiexec, typed there
        (SHELL | {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}, True, (0, 2)),
    ],
)
def test_an_interactive_slurm_shell_is_no_job(environment, terminal, found):
    code = f"from gpuexplorer.drivers.launch_environment import launched_as; print(launched_as({environment!r}))"
    ours, theirs = os.openpty()
    with os.fdopen(ours), os.fdopen(theirs) as tty:
        options = {"stdin": tty if terminal else subprocess.DEVNULL, "capture_output": True, "start_new_session": True}
        assert subprocess.run([sys.executable, "-c", code], text=True, check=True, **options).stdout == f"{found}\n"


def test_a_long_reply_survives_labels_and_other_output():
    reply, stream = ("returned", list(range(5000))), io.BytesIO()
    write_pickle(stream, reply)
    lines = stream.getvalue().splitlines(keepends=True)
    assert max(map(len, lines)) < 1000
    mixed = io.BytesIO(b"".join(b"[1] \xff noise\n[0] " + line for line in lines))
    assert [item for item in read_stream(mixed) if not isinstance(item, str)] == [reply]


def test_only_signed_datagrams_are_heard():
    heard = queue.SimpleQueue()
    listener = HeartbeatListener(heard.put, host=None)
    route = listener.address
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as stranger:
            other_job = ListenerAddress(route.host, route.port, b"another key").sign(Heartbeat(State.LOST, 0, "n1"))
            for datagram in (b"", b"noise", other_job):
                stranger.sendto(datagram, (route.host, route.port))
        assert HeartbeatSender(3, uses_stderr=False, listener=route).send(State.WAITING)
        heartbeat = heard.get(timeout=30)
    finally:
        listener.close()
    assert (route.host, heartbeat.state, heartbeat.rank, heard.empty()) == ("127.0.0.1", State.WAITING, 3, True)


@pytest.mark.parametrize(
    ("alive", "waiting", "named"),
    [
        ([0, 1, 2], [0, 2], "Rank 1 on n1"),
        ([0, 1], [0], "Rank 2 on n2"),  # rank 1 is stuck only because its partner has gone
        ([0, 1, 2], [1], "Rank 0 on n0 and rank 2 on n2"),
        ([], [], "Rank 0 on n0, rank 1 on n1 and rank 2 on n2"),
    ],
)
def test_who_is_named_for_a_silence(alive, waiting, named):
    now_s = 0.0
    log = HeartbeatLog(lambda: now_s)
    for rank in range(3):
        log.add(Heartbeat(State.ALIVE, rank, f"n{rank}"))
    now_s = 60.0
    for state, ranks in ((State.ALIVE, alive), (State.WAITING, waiting)):
        for rank in ranks:
            log.add(Heartbeat(state, rank, f"n{rank}"))
    assert log.names(log.suspects(3)) == named
