import json

from tests.analysis.machines import topo


def test_each_job_gets_one_line_of_the_visible_gpus(command, tmp_path, monkeypatch):
    (path := tmp_path / "topo.txt").write_text(topo(8, lambda a, b: "NV4" if b == a + 4 else "PHB"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2,3,5,6")
    lines = [line for line in command("pick", 2, path, "--groups", 2)[1].splitlines() if not line.startswith("# ")]
    assert lines == [f"CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES={pair}" for pair in ("1,5", "2,6")]
    assert [each["gpus"] for each in json.loads(command("pick", 2, path, "--groups", 2, "--json")[1])] == [
        [1, 5],
        [2, 6],
    ]
    status, out, errors = command("pick", 2, path, "--groups", 3)
    assert (status, out, "2 available within CUDA_VISIBLE_DEVICES" in errors) == (2, "", True)
