"""`collect` and `selftest`, with scripts in place of the tools, and reading what they write."""

import io
import json
import os
import shlex
import tarfile

import pytest
from msgspec.structs import replace

import gpuexplorer as gx
from gpuexplorer.analysis import selftest
from gpuexplorer.analysis.collecting import with_outputs
from gpuexplorer.cli import collect
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.units import MIB
from gpuexplorer.engine import outside_tools
from gpuexplorer.engine.outside_tools import Ending, ToolOutput, run_tool
from gpuexplorer.formats import loading
from gpuexplorer.formats.bundle import MAX_MEMBERS, bundle_bytes
from tests.analysis.machines import nvbandwidth, square
from tests.formats import state_samples as state
from tests.formats.samples import topo
from tools.fault_trials import alarms, modelled

SECRETS = (state.HOST, "someone", "rack9", "1122334455667788", "00-11-22-33", state.serial(2), state.uuid(2), "4242")
OUTPUTS = {
    "nvidia-smi": {
        "": state.summary(),
        "-q": state.query(pending="Yes"),
        "topo -m": state.MATRIX,
        "nvlink -s": state.nvlink(state.A100, *[["25 GB/s"]] * 4),
    },
    "lspci": {"-vvv": state.lspci({"14": 4}), "-tv": f"sudo: unable to resolve host {state.HOST}\n{state.TREE}"},
    "dmesg": {"": f"[ 1.000000] systemd: Hostname set to {state.HOST}\n" + state.xid(79, bus="84")},
    "ibstat": {"": state.ibstat(200, "Init")},
}


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Only these scripts are on the PATH. Each prints its text for known arguments, and otherwise runs `other`."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setattr(outside_tools, "_ADMINS_FOLDERS", ())
    monkeypatch.chdir(tmp_path)

    def write(name, texts, other="exit 3"):
        cases = "".join(f'"{words}") printf %s {shlex.quote(text)};;\n' for words, text in texts.items())
        (folder / name).write_text(f'#!/bin/sh\ncase "$*" in\n{cases}*) {other};;\nesac\n')
        (folder / name).chmod(0o755)
        return folder / name

    return write


@pytest.fixture
def broken_machine(monkeypatch, install):
    def measured(*_):
        raise ExplorerError(f"CUDA does not start on {state.HOST}.")

    monkeypatch.setattr(collect, "measured", measured)
    for name, texts in OUTPUTS.items():
        install(name, texts)


def members(path):
    with tarfile.open(path) as archive:
        return {each.name.partition("/")[2]: archive.extractfile(each).read().decode() for each in archive}


def faults(snapshot):
    return sorted((each.code, each.subjects) for each in alarms(gx.diagnose(snapshot)))


FAULTS = [("nic-down", ("NIC1",)), ("pcie-width", ("gpu1",)), ("remap-pending", ("gpu2",)), ("xid-bus", ("gpu3",))]


@pytest.mark.usefixtures("broken_machine")
def test_a_tool_that_is_missing_or_hangs_costs_a_line(command, install):
    install("nvidia-smi", OUTPUTS["nvidia-smi"], other="echo so far; /bin/sleep 600")
    status, out, errors = command("collect", "-o", "node.tar.gz", "--timeout", 2)
    assert (status, out[:4]) == (0, "FAIL")
    files = members("node.tar.gz")
    for line in ("nvidia-smi nvlink -e: stopped, since it did not finish", "ibv_devinfo: not installed"):
        assert line in errors
        assert line in files["contents.txt"]
    assert (files["raw/lspci-vvv.txt"], files["raw/nvidia-smi-nvlink-errors.txt"]) == (
        OUTPUTS["lspci"]["-vvv"],
        "so far\n",
    )
    assert faults(gx.load("node.tar.gz")) == faults(gx.parse(files["report.html"])) == FAULTS


@pytest.mark.usefixtures("broken_machine")
def test_a_tool_that_prints_nothing_leaves_no_empty_file(command, install):
    install("nvidia-smi", OUTPUTS["nvidia-smi"], other="exit 0")  # as `nvlink -e` does where a guest sees no NVLink
    command("collect", "-o", "node.tar.gz")
    files = members("node.tar.gz")
    assert "nvidia-smi nvlink -e: printed nothing" in files["contents.txt"]
    assert all(files.values())


@pytest.mark.usefixtures("broken_machine")
def test_redaction_covers_every_member_and_keeps_every_fault(command):
    command("collect", "-o", "whole.tar.gz")
    command("collect", "-o", "node.tar.gz", "--redact")
    whole, files = members("whole.tar.gz"), members("node.tar.gz")
    assert whole.keys() == files.keys()
    del files["report.html"]  # whose libraries hold any four digits
    for secret in SECRETS:
        assert secret in "".join(whole.values())
        assert [name for name, text in files.items() if secret in text] == []
    assert gx.parse(members("node.tar.gz")["report.html"]) == gx.load("node.tar.gz")
    raw = "".join(text for name, text in files.items() if name.startswith("raw/"))
    assert faults(gx.load("node.tar.gz")) == faults(gx.parse(raw)) == FAULTS


def test_a_job_is_not_judged_on_the_hosts_other_gpus():
    own = gx.parse(state.summary(only=[0]) + state.bandwidth_test(25, 26))
    own = replace(own, topology=replace(own.topology, gpus_hidden=True))
    outputs = [
        ToolOutput(("lspci", "-vvv"), Ending.DONE, state.lspci({"14": 4})),
        ToolOutput(("dmesg",), Ending.DONE, state.xid(79, bus="84") + state.xid(13, bus="13")),
    ]
    merged = with_outputs(own, outputs)
    assert (gx.diagnose(merged).verdict, [each.code for each in merged.topology.kernel_events]) == ("pass", [13])


@pytest.mark.usefixtures("install")
def test_every_command_takes_a_bundle(command):
    assert command("collect", "-m", "dgx-h100", "--fault", "remap-pending:gpu2", "-o", "node.tgz")[0] == 0
    for words in (["topo"], ["import"], ["pick", 2], ["advise"], ["report", "-o", "out.md"], ["diff", "node.tgz"]):
        assert command(*words, "node.tgz")[0] == 0, words
    status, out, _ = command("check", "node.tgz", "--json", "--baseline", "node.tgz")
    assert (status, json.loads(out)["findings"][0]["next_step"]) == (1, "reset")


def test_a_name_that_is_no_archives_is_refused_before_the_work(command):
    assert "must end in .tar.gz" in command("collect", "-o", "node.zip")[2]


def test_a_tool_that_never_stops_printing_is_stopped(install, monkeypatch):
    monkeypatch.setattr(outside_tools, "MAX_OUTPUT_BYTES", 1000)
    output = run_tool((str(install("dmesg", {}, other="while :; do echo more; done")),), 60)
    assert (output.ending, len(output.text)) == (Ending.TOO_LONG, 1000)


def test_an_archive_of_logs_is_read_too_and_its_unread_member_is_a_gap(tmp_path):
    files = {"topo.txt": state.MATRIX.encode(), "q.txt": state.query().encode(), "photo.png": b"\x89PNG"}
    (path := tmp_path / "logs.tar.gz").write_bytes(bundle_bytes(files))
    snapshot = gx.load(path)
    assert (snapshot.topology.relation(0, 1), snapshot.topology.gpu(2).serial) == ("PIX", state.serial(2))
    assert "photo.png" in snapshot.gaps[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (bundle_bytes(dict.fromkeys(map(str, range(MAX_MEMBERS + 1)), b"")), "more than 256 members"),
        (bundle_bytes({"a": bytes(3 * MIB)}), "larger than 2 MiB"),
        (bundle_bytes({"snapshot.json": os.urandom(9000)})[:4000], "cut off"),
        (bundle_bytes({"snapshot.json": b"{}", "topo.txt": state.MATRIX.encode()}), "snapshot.json was not read"),
    ],
    ids=["members", "size", "cut", "damaged"],
)
def test_an_archive_past_its_limits_is_refused(content, message, monkeypatch, tmp_path):
    monkeypatch.setattr(loading, "MAX_OUTPUT_BYTES", MIB)
    monkeypatch.setattr(loading, "MAX_LOG_BYTES", 2 * MIB)
    (path := tmp_path / "node.tar.gz").write_bytes(content)
    with pytest.raises(gx.ExplorerError, match=message):
        gx.load(path)


def test_a_link_in_an_archive_is_not_followed(tmp_path):
    (tmp_path / "topo.txt").write_text(state.MATRIX)
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "topo.txt")
    with tarfile.open(tmp_path / "node.tar.gz", "w:gz") as archive:
        archive.addfile(link, io.BytesIO())
    with pytest.raises(gx.ExplorerError, match="holds no file"):
        gx.load(tmp_path / "node.tar.gz")


def dgx_matrix(word_of):
    rows = [" ".join("X" if a == b else word_of(a, b) for b in range(8)) for a in range(8)]
    return topo(rows, [(gpu.cpu_affinity, str(gpu.numa_node)) for gpu in gx.connect("dgx-h100").topology.gpus])


def outcomes(text):
    return {
        line[10:].split(",")[0]: line[:10].strip() for line in text.splitlines() if line[:3] in ("AGR", "DIF", "NOT")
    }


def test_selftest_says_what_agreed_and_what_did_not_run(command, install):
    install("nvidia-smi", {"topo -m": dgx_matrix(lambda a, b: "NV18")})
    status, out, _ = command("selftest", "-m", "dgx-h100")
    agreed = dict.fromkeys(["Host copies", "Peer copies", "Multicast", "NCCL", "IPC", "Discovery"], "AGREED")
    assert (status, outcomes(out)) == (0, agreed | {"Figures": "NOT RUN"})
    assert outcomes(members("gpuexplorer-selftest.tar.gz")["results.txt"]) == outcomes(out)
    assert len(gx.load("gpuexplorer-selftest.tar.gz").topology.gpus) == 8


def test_each_part_of_selftest_can_fail(command, install):
    install("nvidia-smi", {"topo -m": dgx_matrix(lambda a, b: "NV17" if {a, b} == {2, 5} else "NV18")})
    figures = nvbandwidth("NVIDIA H100 80GB HBM3", 8, device_to_device_memcpy_write_ce=square(8, lambda a, b: 300))
    program = install("nvbandwidth", {" ".join(["-t", *selftest.SHARED_TESTS]): f"{state.HOST}\n{figures}"})
    status, out, _ = command(
        "selftest", "-m", "dgx-h100", "--fault", "p2p-corrupt:gpu1", "--nvbandwidth", program, "-o", "a.tgz"
    )
    assert (status, [name for name, word in outcomes(out).items() if word != "DIFFERED"]) == (1, ["Host copies"])
    assert "gpu2 to gpu5: we find NV18, and nvidia-smi says NV17." in out
    assert state.HOST not in "".join(members("a.tgz").values())


def test_selftest_pairs_gpus_by_bus_id():
    theirs = gx.parse(state.MATRIX + state.summary())
    ours = gx.parse(state.lspci()).topology
    order = {"gpu0": "gpu2", "gpu2": "gpu0"}
    gpus = (
        replace(gpu, index=(2, 1, 0, 3)[gpu.index], cpu_affinity=theirs.topology.gpu(gpu.index).cpu_affinity)
        for gpu in ours.gpus
    )
    ours = replace(
        ours, gpus=tuple(gpus), links=tuple(replace(link, b=order.get(link.b, link.b)) for link in ours.links)
    )
    copies = replace(modelled("pcie-8gpu", "host_to_device_memcpy_ce"), topology=ours)
    assert selftest.results(selftest.SelftestRuns(copies, "", theirs, ""))[-2].outcome == "agreed"
