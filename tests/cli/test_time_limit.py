"""Whatever hangs here hangs for ever, so a test that ends has shown that the limit ended it."""

import json
import subprocess
import sys

import pytest

import gpuexplorer as gx
from gpuexplorer.cli.time_limit import parse_seconds

PROGRAM = """
import threading
import gpuexplorer.analysis.live_check, gpuexplorer.analysis.out_of_time
from gpuexplorer.cli.app import main
from gpuexplorer.engine import connection
from gpuexplorer.model.opening import open_model
from tools.gated_model import gated

hang = lambda *_, **__: threading.Event().wait()
gate, opened = gated(allowed=20)
connection.open_connection = lambda *_: opened
{}
main()
"""
LINKS_DOWN = "gate.identity = open_model('dgx-h100', ['nvlink-down:gpu4:6']).identity"


def check(setup, *flags):
    command = [sys.executable, "-c", PROGRAM.format(setup), "check", "--time-limit", "8s", *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(("text", "seconds"), [("45", 45), ("90s", 90), ("2m", 120), (" 1.5 min", 90), ("1H", 3600)])
def test_units(text, seconds):
    assert parse_seconds(text) == seconds


def test_a_limit_that_is_not_reached_changes_nothing(command):
    status, out, _ = command("check", "-m", "desktop-2x4090", "--time-limit", "1h", "--json")
    assert (status, json.loads(out)["verdict"], json.loads(out)["timed_out"]) == (0, "pass", False)


@pytest.mark.slow
def test_a_measurement_that_hangs_keeps_the_finished_cells(tmp_path):
    ended = check("", "--json", "--strict", "-o", tmp_path / "run.json")
    result = json.loads(ended.stdout)
    assert (ended.returncode, result["verdict"], result["timed_out"]) == (1, "unknown", True)
    assert result["judged_cells"] > 0
    assert gx.diagnose(gx.load(tmp_path / "run.json")).verdict == "unknown"


@pytest.mark.slow
@pytest.mark.parametrize(
    "stuck", ["gate.abort = gate.close = hang", "gate.close = hang", "connection.Connection.start = hang"]
)
def test_a_known_fault_fails_although_the_machine_cannot_be_stopped(stuck):
    ended = check(f"{LINKS_DOWN}; {stuck}", "--format", "line")
    assert (ended.returncode, ended.stderr) == (1, "")
    assert ended.stdout == "FAIL gpu4 [nvlink-down]: gpu4 has 12 of 18 NVLinks up (modelled, time ran out)\n"


@pytest.mark.slow
def test_ranks_that_never_start_are_ended_and_leave_no_pass(tmp_path, job_tag):
    (path := tmp_path / "gpu.prom").write_text('gpuexplorer_check_verdict{verdict="pass"} 1.0\n')
    flags = ["--launcher", "sh -c 'sleep 600'", "--time-limit", "4", "--format", "line", "-o", path]
    ended = subprocess.run(
        [sys.executable, "-m", "gpuexplorer", "check", *flags], capture_output=True, text=True, timeout=60
    )
    assert (ended.returncode, ended.stdout[:20]) == (0, "UNKNOWN Time ran out")
    assert 'verdict="unknown"} 1.0' in path.read_text()
