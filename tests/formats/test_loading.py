import io
import json

import pytest

import gpuexplorer as gx
from gpuexplorer.formats import loading
from tests.formats import samples


@pytest.fixture
def snapshot():
    return gx.parse(samples.TWO_SOCKETS + samples.NVBANDWIDTH.replace("node7", "node</script>"))


def test_a_saved_snapshot_comes_back_equal(snapshot, tmp_path):
    snapshot.save(tmp_path / "run.txt")
    assert gx.load(tmp_path / "run.txt") == snapshot


@pytest.mark.parametrize("options", [{"indent": 2}, {"sort_keys": True}])
def test_a_reformatted_or_pasted_snapshot(snapshot, options):
    text = json.dumps(json.loads(snapshot.to_json()), **options)
    assert gx.parse(text) == gx.parse(f"```json\n{text}\n```") == gx.parse("\ufeff" + text) == snapshot


def test_a_snapshot_whose_keys_were_reordered(snapshot):
    assert gx.parse(json.dumps(dict(reversed(json.loads(snapshot.to_json()).items())))) == snapshot


def test_a_report_gives_back_its_snapshot(snapshot, tmp_path, monkeypatch):
    gx.report(snapshot, tmp_path / "run.html")
    monkeypatch.setattr(loading, "MAX_OUTPUT_BYTES", 1 << 16)
    assert gx.load(tmp_path / "run.html") == snapshot


def test_only_our_own_files_may_pass_the_limit_for_output(snapshot, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "MAX_OUTPUT_BYTES", 1024)
    snapshot.save(tmp_path / "run.json")
    assert gx.load(tmp_path / "run.json") == snapshot
    with pytest.raises(gx.ExplorerError, match="larger than 1 KiB"):
        gx.parse(samples.NVBANDWIDTH)


def test_a_huge_file_is_refused_by_its_size(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(loading.MAX_OUTPUT_BYTES + 1)
    with pytest.raises(gx.ExplorerError, match="64 MiB"):
        gx.load(tmp_path / "huge")


@pytest.mark.parametrize(
    "text",
    [
        " ".join(f"GPU{index}" for index in range(1025)) + "\nGPU0 X",
        "Running device_local_copy.\n" + " ".join(map(str, range(1025))),
        "Device: 1024, Tesla T4, pciBusID: 1, pciDeviceID: 0, pciDomainID:0",
        "# Using devices\n# Rank 1024 Pid 1 on a device 0 [0x1] T4",
        samples.nvb_json({"name": "device_local_copy", "bandwidth_matrix": [["1"] * 1025]}),
        "<system><cpu>" + '<pci class="0x0302"/>' * 1025 + "</cpu></system>",
    ],
    ids=["topo", "nvbandwidth", "p2p_test", "nccl_tests", "json", "xml"],
)
def test_too_many_gpus_are_refused(text):
    with pytest.raises(gx.ExplorerError, match="1,024 GPUs"):
        gx.parse(text)


def test_a_dash_is_standard_input_only_on_a_command_line(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(samples.OSU.encode())))
    assert loading.load_arguments(["-"]).sources[0].label == "standard input"
    with pytest.raises(gx.ExplorerError, match="No such file"):
        gx.load("-")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (gx.load, "at least one"),
        (lambda: gx.load("."), "directory"),
        (lambda: gx.load(["a", "b"]), "Unpack"),
        (lambda: gx.load(samples.OSU), "parse"),
        (lambda: gx.load("a\0b"), "null"),
        (lambda: gx.parse(b"text"), "takes text"),
        (lambda: gx.parse(" \n"), "empty"),
        (lambda: gx.parse("GPU0 is slow, and P2P is off."), "no output that gpuexplorer knows"),
        (lambda: gx.parse(samples.NVBANDWIDTH_JSON[:-20]), "cut off"),
        (lambda: gx.parse('{"format": "gpuexplorer-snapshot", "version": 99}'), "Upgrade"),
        (lambda: loading.load_arguments(["-", "-"]), "only once"),
    ],
)
def test_unusable_input_names_the_cause(call, message):
    with pytest.raises(gx.ExplorerError, match=message):
        call()
