"""A real machine's state, held to what its own nvidia-smi says; and the commands that gather it."""

import subprocess
import sys

import pytest
from msgspec.structs import asdict

import gpuexplorer as gx

pytestmark = pytest.mark.gpu


def run(*words):
    return subprocess.run(
        [sys.executable, "-m", "gpuexplorer", *map(str, words)], capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize("flags", [["-q"], ["-q", "-x"]])
def test_discovery_agrees_with_nvidia_smi(flags):
    with gx.connect("cuda") as machine:
        found = machine.topology.gpus
    told = {gpu.uuid: gpu for gpu in gx.parse(subprocess.check_output(["nvidia-smi", *flags], text=True)).topology.gpus}
    for gpu in found:
        other = told[gpu.uuid]
        for field in ("name", "bus_id", "serial", "bar1_bytes", "virtualisation"):
            assert getattr(gpu, field) == getattr(other, field), field
        stated = {field: value for field, value in asdict(other.health).items() if value is not None}
        assert stated
        assert stated.items() <= asdict(gpu.health).items()


@pytest.mark.parametrize("flags", [[], ["--redact"]])
def test_a_bundle_passes_as_its_machine_does(flags, tmp_path):
    result = run("collect", "-o", tmp_path / "node.tar.gz", *flags)
    assert (result.returncode, result.stdout[:4]) == (0, "PASS"), run("check", tmp_path / "node.tar.gz").stdout
    snapshot = gx.load(tmp_path / "node.tar.gz")
    assert "nvidia-smi -q" in [source.tool for source in snapshot.sources]
    assert gx.diagnose(snapshot).verdict == "pass"
    assert bool(snapshot.topology.gpus[0].uuid) != bool(flags)


@pytest.mark.usefixtures("job_tag")
def test_selftest_agrees(tmp_path):
    result = run("selftest", "-o", tmp_path / "selftest.tar.gz")
    assert result.returncode == 0, result.stdout + result.stderr
    for what in ("Host copies", "Discovery"):
        assert f"AGREED    {what}" in result.stdout
