import os
import subprocess
import sys

import pytest

import gpuexplorer as gx
from gpuexplorer.cli.lab import copy_notebooks
from gpuexplorer.probes.lookup import PROBES
from tools.cuda_extra import extra_for


def test_run_prints_a_matrix_and_saves(command, tmp_path):
    probe = "device_to_device_memcpy_write_ce"
    status, out, _ = command("run", "-m", "dgx1-v100", "-t", probe, "--gpus", "0,3,5", "-o", tmp_path / "r.json")
    value = gx.load(tmp_path / "r.json").measurements[0].value
    assert status == 0
    assert ["gpu0", "-", f"{value:.2f}", "n/a"] in [line.split() for line in out.splitlines()]
    assert "modelled" in out
    assert "gpu0 has no peer access to gpu5" in out


def test_a_corrupt_cell_is_exit_status_1(command):
    status, out, _ = command(
        "run", "-m", "dgx-h100", "--fault", "p2p-corrupt:gpu1", "-p", "device_to_device_memcpy_read"
    )
    assert (status, "corrupt" in out) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-t", "device_locl_copy"], "Did you mean device_local_copy"),
        (["-p", "nothing"], "no probe that starts with"),
        (["--size", "64MB"], "Write 64MiB"),
        (["--gpus", "3-0"], "such as 0-3 or 0,2"),
        (["-o", "/no/such/folder/run.json"], "folder is missing"),
        (["-m", "dgx-h10"], "Did you mean dgx-h100"),
        (["-t", "[red]x"], "[red]x"),
    ],
)
def test_unusable_input_is_exit_status_2(command, arguments, message):
    status, out, err = command("run", *arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_topo_and_list(command):
    lines = [line.split() for line in command("topo", "-m", "dgx1-v100")[1].splitlines()]
    assert ["gpu0", "X", "NV1", "NV1", "NV2", "NV2", "SYS", "SYS", "SYS"] in [line[:9] for line in lines]
    assert set(PROBES) <= set(command("list")[1].split())


def test_a_headless_run_loads_no_heavy_library():
    code = (
        "import sys, atexit; atexit.register(lambda: print(*sys.modules)); import gpuexplorer.__main__ as m; m.main()"
    )
    arguments = ["run", "-m", "host", "-t", "host_latency_cpu", "--size", "4KiB", "-o", os.devnull]
    loaded = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True).stdout
    assert "gpuexplorer.engine.run" in loaded.split()
    assert not {"pandas", "numpy", "cupy", "plotly", "ipywidgets", "numba", "cuda", "mpi4py"} & set(loaded.split())
    assert not {"gpuexplorer.analysis.diagnosis", "gpuexplorer.model", "gpuexplorer.machines.local"} & set(
        loaded.split()
    )


def test_lab_never_overwrites_a_users_notebook(tmp_path):
    copy_notebooks(tmp_path)
    assert "gx.explore()" in (tmp_path / "explorer.ipynb").read_text()
    (tmp_path / "explorer.ipynb").write_text("my edits")
    copy_notebooks(tmp_path)
    assert (tmp_path / "explorer.ipynb").read_text() == "my edits"


@pytest.mark.parametrize(
    ("listing", "extra"),
    [
        ("580.65.06, 9.0\n580.65.06, 12.0\n", "cuda13"),
        ("580.65.06, 9.0\n580.65.06, 7.0\n", "cuda12"),
        ("Unable to determine the device handle\n535.104, 8.0\n", "cuda12"),
        ("470.82, 7.0\n", ""),
        ("NVIDIA-SMI has failed", ""),
    ],
)
def test_the_extra_matches_the_driver(listing, extra):
    assert extra_for(listing) == extra
