"""Runs on some of a node's GPUs, and runs that name no host of their own."""

import pytest

import gpuexplorer as gx
from tools.fleets import nccl_tests_log


def log_of(folder, gpu_count):
    path = folder / f"G{gpu_count}.log"
    path.write_text(nccl_tests_log({"node01": range(gpu_count)}, {4: 360, 8: 480}[gpu_count], "all_reduce"))
    return path


@pytest.mark.parametrize(("gpu_counts", "verdict"), [([4], "unknown"), ([8], "pass"), ([4, 8], "pass")])
def test_a_run_on_all_gpus_makes_up_for_one_on_some(gpu_counts, verdict, tmp_path):
    logs = [log_of(tmp_path, count) for count in gpu_counts]
    assert gx.fleet(logs, expected="dgx-h100").verdict == verdict
    assert gx.diagnose(gx.load(*logs), expected="dgx-h100").verdict == verdict


def test_redacted_snapshots_are_a_node_each():
    assert len(gx.fleet([gx.sample("h100"), gx.sample("h100"), gx.sample("h200")]).nodes) == 3
