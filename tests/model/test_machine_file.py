import re
from pathlib import Path

import pytest

import gpuexplorer as gx
from tests.model.machines import cells, topology_of, values
from tests.model.names import TO_GPU, WRITE

PAIR = 'gpu = "L40S"\nsockets = [{ pcie = ["gpu0", "gpu1"] }]\n'


@pytest.fixture
def save(tmp_path):
    def write(text):
        (path := tmp_path / "mine.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def test_the_manuals_example_is_what_it_says(save):
    manual = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")
    path = save(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    assert [topology_of(path).relation(0, other) for other in (1, 2, 3, "NIC0")] == ["NV4", "SYS", "SYS", "PIX"]
    to_gpu = values(str(path), TO_GPU)
    assert to_gpu["host", "gpu3"] == pytest.approx(to_gpu["host", "gpu2"] / 2, rel=0.01)
    assert gx.connect(path).label == "mine"


def test_a_file_from_notepad_reads_like_a_clean_one(save):
    assert topology_of(save("\ufeff" + PAIR.replace("\n", "\r\n"))) == topology_of(save(PAIR))


def test_nested_lists_are_nested_switches(save):
    topology = topology_of(save('gpu = "L4"\nsockets = [{ pcie = [[["gpu0", "gpu1"], ["gpu2"]], "gpu3"] }]'))
    assert [topology.relation(0, other) for other in (1, 2, 3)] == ["PIX", "PXB", "NODE"]


def test_mixed_gpus_and_an_older_slot(save):
    text = PAIR.replace('"L40S"', '["RTX 5090", "RTX 5060 Ti"]') + "cpu.pcie_generation = 4"
    assert list(values(save(text), TO_GPU).values()) == pytest.approx([26.1, 13.1], abs=0.1)


def test_a_gpu_of_ones_own(save):
    text = PAIR.replace("L40S", "Z9") + "gpu_memory_gbps = 20000\ncpu.pcie_generation = 6\n"
    path = save(text + "nvlink = { generation = 5, each_pair = 36 }")
    assert values(path, WRITE)["gpu0", "gpu1"] == pytest.approx(1800 * 0.89, rel=0.02)


def test_peer_access_can_be_set(save):
    assert cells(save(PAIR + 'peer_access = "none"'), WRITE)["gpu0", "gpu1"].status == "unsupported"
    assert cells(save(PAIR.replace("L40S", "RTX 4090") + 'peer_access = "all"'), WRITE)["gpu0", "gpu1"].status == "ok"


def test_hosts_with_switches_of_their_own_are_apart(save):
    topology = topology_of(save(PAIR.replace("L40S", "H100") + "hosts = 2\nnvlink.switches = [18]"))
    assert (topology.can_access(2, 3), topology.can_access(1, 2)) == (True, False)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "missing required field `gpu`"),
        ("gpu = ", "not TOML"),
        (PAIR.encode("utf-16"), "UTF-8"),
        pytest.param("#" * (2 << 20), "larger than 1 MiB", id="huge"),
        pytest.param("gpu = " + "[" * 5000, "not TOML", id="deep"),
        (PAIR + "hots = 2", "unknown field `hots`"),
        (PAIR + "hosts = 0", "hosts"),
        (PAIR + "hosts = 1000", "1,024 GPUs"),
        (PAIR + "cpu.memory_gbps = nan", "cpu.memory_gbps"),
        (PAIR + "nvlink.each_pair = 2", "has no NVLink"),
        (PAIR + "nvlink = { generation = 3, pairs = { 0-2 = 1 } }", "two different GPUs"),
        (PAIR + "nvlink = { each_pair = 1, switches = [1], generation = 3 }", "only one of"),
        (PAIR.replace("L40S", "L400S"), "Did you mean l40s"),
        (PAIR.replace('"L40S"', '["L40S"]'), "1 names"),
        (PAIR.replace("gpu1", "gpu0"), "each once"),
        (PAIR.replace("gpu1", "gpu1 x3"), "x1, x2, x4"),
        (PAIR.replace('"gpu1"', "1"), "Cannot read the device 1"),
        (PAIR.replace('"gpu1"', "[]"), "A switch is a list"),
        (PAIR.replace("pcie", "c2c"), "no C2C link"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(save, text, words):
    with pytest.raises(gx.ExplorerError, match=rf"mine\.toml.*{words}"):
        gx.connect(save(text))


def test_a_missing_file_and_one_of_another_kind(tmp_path):
    with pytest.raises(gx.ExplorerError, match="No such file"):
        gx.connect(tmp_path / "absent.toml")
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(gx.ExplorerError, match=r"gx\.load"):
        gx.connect(tmp_path / "run.json")
