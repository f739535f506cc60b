"""The command opens the drivers while it loads, if its arguments suggest that it will measure."""

import subprocess
import sys

import psutil
import pytest

from gpuexplorer.__main__ import measures_this_machine
from gpuexplorer.engine.worker import spawning
from gpuexplorer.engine.worker.machine import open_this_machine


@pytest.mark.parametrize("line", ["run", "run -o new.json --preset full", "check", "check --strict --time-limit 30"])
def test_these_measure_this_machine(line):
    assert measures_this_machine(line.split())


@pytest.mark.parametrize(
    "line",
    [
        "",
        "list",
        "run -m host",
        "run --machine=dgx-h100",
        "run -n4",
        "run --launcher srun",
        "run -h",
        "check -",
        "check .",
    ],
)
def test_these_leave_its_gpus_alone(line):
    assert not measures_this_machine(line.split())


@pytest.mark.slow
def test_the_early_worker_is_taken_once(monkeypatch):
    monkeypatch.setattr(spawning, "_early", [])
    spawning.spawn_early()
    (early,) = spawning._early
    machines = [open_this_machine(use_gpus=True) for _ in range(2)]
    assert machines[0].identity.no_gpu_reason == machines[1].identity.no_gpu_reason
    machines[1].close()
    assert early.process.poll() is None
    machines[0].close()
    assert early.process.poll() is not None


@pytest.mark.slow
def test_an_early_worker_that_nothing_takes_ends_with_the_command():
    code = (
        "from gpuexplorer.engine.worker import spawning as s; s.spawn_early(); print(s._early[0].process.pid); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as command:
        worker = psutil.Process(int(command.stdout.readline()))
        command.communicate(b"\n", timeout=60)
    _, alive = psutil.wait_procs([worker], timeout=10)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


def test_the_worker_starts_before_the_command_line_loads():
    code = "import sys, gpuexplorer.__main__, gpuexplorer.engine.worker.spawning; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"typer", "rich", "numpy"}.isdisjoint(loaded)
