"""Nothing is lost, and exit status 1 means only a bad machine."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import gpuexplorer as gx
from tests.analysis.machines import healthy

pytestmark = pytest.mark.slow

MODEL = ("-m", "desktop-2x4090")
PROBE = "host_to_device_memcpy_ce"
WRITERS = [("run", *MODEL, "-t", PROBE), ("check", *MODEL), ("import", "run.json"), ("report", "run.json")]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    healthy("desktop-2x4090", PROBE).save("run.json")
    shutil.copy(Path(gx.__file__).parent / "model/reference/desktop-2x4090.toml", "m.toml")
    Path("link").symlink_to("m.toml")


def process(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run([sys.executable, "-m", "gpuexplorer", *arguments], check=False, **pipes | options)


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "-m", "m.toml", "-o", "m.toml"),
        ("run", "-m", "m.toml", "-o", "link"),
        ("check", "-m", "m.toml", "-o", "link"),
        ("check", "run.json", "--expect", "m.toml", "-o", "m.toml"),
        ("check", "run.json", "--expect", "m.toml", "-o", "link"),
        ("check", *MODEL, "--baseline", "run.json", "-o", "./run.json"),
        ("import", "run.json", "-o", "run.json"),
        ("report", "run.json", "-o", "run.json"),
    ],
)
def test_an_output_never_replaces_an_input(command, arguments):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert command(*arguments)[:2] == (2, "")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_nor_the_file_behind_standard_input():
    with Path("run.json").open() as stdin:
        assert b"also an input" in process("check", "-", "-o", "run.json", stdin=stdin).stderr


@pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer[0])
def test_an_extension_gets_its_own_format_or_an_error(command, writer):
    for name, start in {"a.json": '{"format"', "a.CSV": "probe,", "a.html": "<!doctype html", "a.md": "### "}.items():
        assert command(*writer, "-o", name)[0] == 0
        assert Path(name).read_text().lower().startswith(start)
    for name in ("a.pdf", "a.xlsx", "a.json.gz"):
        assert (command(*writer, "-o", name)[0], Path(name).exists()) == (2, False)
    assert command(*writer, "-o", "node7.example")[0] == 0
    status, out, _ = command(*writer, "-o", "-")
    assert (status, Path("-").exists()) == (0, False)
    assert gx.parse(out).probes == gx.load("node7.example").probes


def test_a_format_that_contradicts_the_extension(command):
    assert command("import", "run.json", "--format", "csv", "-o", "a.json")[0] == 2
    assert command("import", "run.json", "--format", "nvbandwidth", "-o", "a.json")[0] == 0


@pytest.mark.parametrize(
    "arguments", [("check", *MODEL), WRITERS[0], ("diff", "run.json", "run.json"), ("topo", *MODEL)]
)
def test_an_ascii_locale(arguments):
    result = process(*arguments, env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert (result.returncode, result.stderr, result.stdout.isascii(), b" ? " in result.stdout) == (0, b"", True, False)


@pytest.mark.parametrize("flags", [(), ("--json",)])
@pytest.mark.parametrize("broken", ["closed pipe", "full disk"])
def test_a_broken_standard_output_is_status_2_and_the_run_is_saved(broken, flags):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe, Path("/dev/full").open("wb") as full:
        result = process("check", *MODEL, "-o", "new.json", *flags, stdout=full if broken == "full disk" else pipe)
    verdict, error = result.stderr.decode().splitlines()
    assert (result.returncode, verdict[:4], "Cannot write to standard output" in error) == (2, "PASS", True)
    assert gx.load("new.json").measurements


def test_a_file_that_cannot_be_written_is_status_2_after_the_verdict(command):
    status, out, err = command("check", *MODEL, "-o", "/dev/full")
    assert (status, out.splitlines()[-1][:4], "No space left" in err) == (2, "PASS", True)


def test_a_bug_is_not_a_bad_machine(command, monkeypatch):
    monkeypatch.setattr("gpuexplorer.analysis.diagnosis.verdict.check_run", lambda *_: {}["oops"])
    status, _, err = command("check", "run.json")
    assert (status, "Internal error" in err, "oops" in err) == (2, True, True)


def test_a_probe_that_the_machine_lacks_is_not_a_bad_machine(command):
    assert command("run", *MODEL, "-t", "one_to_all_multicast_sm")[0] == 2


SLOW_MODEL = """
import pathlib, time
from gpuexplorer.model.machine import ModelMachine
measure, calls = ModelMachine.measure, []
def slow(self, *arguments):
    calls.append(1)
    if len(calls) > 4:
        pathlib.Path("started").touch()
        time.sleep(0.2)
    return measure(self, *arguments)
ModelMachine.measure = slow
from gpuexplorer.__main__ import main
main()
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT], ids=lambda each: each.name)
@pytest.mark.parametrize("words", [["run"], ["check", "--strict", "--json"]], ids=["run", "check"])
def test_a_signal_keeps_the_finished_cells(words, number):
    line = [sys.executable, "-c", SLOW_MODEL, *words, "-m", "dgx-h100", "-o", "new.json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(line, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL), **pipes) as running:
        while not Path("started").exists() and running.poll() is None:
            time.sleep(0.02)
        running.send_signal(number)
        out, err = running.communicate(timeout=120)
    statuses = [cell.status for cell in gx.load("new.json").measurements]
    assert (running.returncode, err, statuses[:4], statuses[-1]) == (128 + number, b"", ["ok"] * 4, "cancelled")
    assert words == ["run"] or json.loads(out)["verdict"] == "unknown"
