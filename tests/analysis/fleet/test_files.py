"""Which node or pair a file is about, and files that stop or cannot be read."""

import gzip
import json

import pytest

import gpuexplorer as gx
from gpuexplorer.analysis.fleet import workers
from gpuexplorer.formats.bundle import bundle_bytes
from gpuexplorer.formats.redaction import redacted
from tests.analysis.machines import healthy
from tests.formats import state_samples as state
from tests.formats.samples import OSU
from tools.fleets import NETWORK, all_pairs, bad_nodes, nccl_tests_log, node_names, node_snapshot, ring, write_logs

NAMES = node_names(5)
PAIR = {"node02": range(8), "node04": range(8)}
WHOLE = nccl_tests_log(PAIR, 46)
LINES = WHOLE.splitlines(keepends=True)
COPIES = "host_to_device_memcpy_ce", "device_to_device_memcpy_write_ce"


def verdicts(fleet):
    return {node.name: node.verdict for node in fleet.nodes}


def failed_pairs(fleet):
    return [pair.nodes for pair in fleet.pairs if pair.verdict == "fail"]


@pytest.mark.parametrize(
    "log",
    [
        nccl_tests_log(PAIR, None),
        "".join(LINES[:-5]),
        "".join(LINES[:20]),
        "".join(LINES[:7]),
        "".join(LINES[:2]),
        WHOLE + "".join(LINES[:2]),
        WHOLE + "".join(LINES[:7]),
        "".join(LINES[:-2]),
        "".join(LINES[1:20]),
        WHOLE + "mpirun noticed that process rank 3 with PID 0 on node node02 exited on signal 9 (Killed).\n",
        "",
        "srun: error: Unable to allocate resources\n",
        "node02:71:71 [0] NCCL INFO NCCL version 2.21.5+cuda12.4\n",
        "node04: Test NCCL failure common.cu:1005 'unhandled system error'\n",
    ],
    ids=range(14),
)
def test_a_log_that_stops_is_a_failed_pair(tmp_path, log):
    write_logs(tmp_path, all_pairs(NAMES))
    (tmp_path / "sendrecv_G8_node02_node04.log").write_text(log)
    fleet = gx.fleet(tmp_path, network=NETWORK)
    assert (fleet.verdict, failed_pairs(fleet)) == ("fail", [("node02", "node04")])
    assert [each.code for each in fleet.findings] == ["pairs-failed"]
    assert verdicts(fleet) == {name: "unknown" if name in PAIR else "pass" for name in NAMES}


def test_a_log_that_stops_between_two_tests_is_a_failed_pair(tmp_path):
    for pair in all_pairs(NAMES):
        job = dict.fromkeys(pair, range(8))
        second = nccl_tests_log(job, 85, "alltoall") * (job != PAIR)
        (tmp_path / f"{'_'.join(pair)}.log").write_text(nccl_tests_log(job, 46) + second)
    assert failed_pairs(gx.fleet(tmp_path)) == [("node02", "node04")]
    write_logs(tmp_path, [tuple(PAIR)], gbps=85, collective="alltoall")
    assert failed_pairs(gx.fleet(tmp_path)) == []


def test_a_damaged_row_in_a_log_that_ends_is_no_failure(tmp_path):
    write_logs(tmp_path, all_pairs(NAMES))
    damaged = [*LINES[:22], LINES[22][:40] + "\n", *LINES[23:]]
    (tmp_path / "sendrecv_G8_node02_node04.log").write_text("".join(damaged))
    fleet = gx.fleet(tmp_path, network=NETWORK)
    assert (fleet.verdict, fleet.findings) == ("unknown", ())


def test_a_missing_file_and_an_empty_folder_are_listed(tmp_path):
    write_logs(tmp_path / "runs", all_pairs(NAMES))
    (tmp_path / "runs/node06").mkdir()
    fleet = gx.fleet([tmp_path / "runs", tmp_path / "gone.json"], network=NETWORK)
    assert (fleet.verdict, [each.file for each in fleet.unreadable]) == ("unknown", ["runs/node06", "gone.json"])


def test_an_archive_of_one_nodes_outputs_is_one_node(tmp_path):
    members = {"q.txt": state.query().encode(), "dmesg.txt": (state.LOADED + state.xid(79)).encode()}
    (tmp_path / "node01.tar.gz").write_bytes(bundle_bytes(members))
    (tmp_path / "rack.tar.gz").write_bytes(bundle_bytes({f"{name}.txt": members["q.txt"] for name in "ab"}))
    assert list(verdicts(gx.fleet(tmp_path)).values()) == ["fail", "unknown", "unknown"]


def test_a_node_that_is_in_no_log_is_known_by_the_files_names(tmp_path):
    write_logs(tmp_path, all_pairs(NAMES[:4]))
    for name in NAMES[:4]:
        (tmp_path / f"sendrecv_G8_{name}_node05.log").touch()
    fleet = gx.fleet(tmp_path, network=NETWORK)
    assert verdicts(fleet) == dict.fromkeys(NAMES[:4], "pass") | {"node05": "fail"}
    assert len(fleet.unreadable) == 4


def test_other_files_of_a_pair_are_no_failures(tmp_path):
    write_logs(tmp_path, all_pairs(NAMES))
    (tmp_path / "sendrecv_G8_node01_node02.err").touch()
    (tmp_path / ".DS_Store").write_bytes(b"\0\1")
    assert gx.fleet(tmp_path, network=NETWORK).verdict == "pass"
    (tmp_path / "plot_node01_node02.png").write_bytes(b"\x89PNG")
    fleet = gx.fleet(tmp_path, network=NETWORK)
    assert (failed_pairs(fleet), [each.file for each in fleet.unreadable]) == ([], ["plot_node01_node02.png"])


@pytest.mark.parametrize("content", [b"", b'{"format":"gpuexplorer-snapshot","version":1,"topo', b"\x1f\x8b\x08"])
def test_an_unreadable_file_is_listed_and_rules_out_a_pass(tmp_path, content):
    for name in NAMES[:3]:
        healthy("dgx-h100", *COPIES).save(tmp_path / f"{name}.json")
    (tmp_path / "node04.json").write_bytes(content)
    fleet = gx.fleet(tmp_path)
    assert (fleet.verdict, verdicts(fleet)) == ("unknown", dict.fromkeys(NAMES[:3], "pass"))
    assert [each.file for each in fleet.unreadable] == ["node04.json"]
    assert "node04.json" in fleet.undecided[0].why


def test_snapshots_reports_and_bundles_are_named_by_host_or_else_by_file(tmp_path):
    (tmp_path / "rack").mkdir()
    (tmp_path / "rack/a.json.gz").write_bytes(gzip.compress(node_snapshot("gpu-a.example.org").to_json()))
    gx.report(healthy("dgx-h100", *COPIES), tmp_path / "b.html")
    for name in ("c", "d"):
        content = redacted(node_snapshot(name)).to_json()
        (tmp_path / f"{name}.tar.gz").write_bytes(bundle_bytes({"snapshot.json": content}))
    assert verdicts(gx.fleet(tmp_path, tmp_path / "b.html")) == dict.fromkeys(["b", "c", "d", "gpu-a"], "pass")


def test_several_files_of_a_node_are_one_node_and_the_worst_decides(tmp_path):
    node_snapshot("node01.cluster", "nvlink-down:gpu4:6").save(tmp_path / "first.json")
    node_snapshot("node01.cluster").save(tmp_path / "second.json")
    write_logs(tmp_path, [["node01"]], gbps=480, collective="all_reduce")
    (node,) = gx.fleet(tmp_path).nodes
    assert (node.name, node.verdict, len(node.files)) == ("node01", "fail", 3)
    assert (node.findings[0].subjects[0], node.findings[0].run) == ("gpu4", "first.json")
    assert node.findings[0].devices[0].host == "node01.cluster"


def test_a_folder_for_each_node(tmp_path):
    for name in NAMES[:3]:
        (tmp_path / name).mkdir()
        healthy("dgx-h100", *COPIES).save(tmp_path / name / "run.json")
        (tmp_path / name / "dmesg.txt").write_text(state.LOADED + state.xid(79) * (name == "node02"))
    assert verdicts(gx.fleet(tmp_path)) == {"node01": "pass", "node02": "fail", "node03": "pass"}


def test_one_paste_holds_many_nodes(tmp_path):
    outputs = {name: state.query() for name in NAMES[:3]}
    text = "".join(f"{name}: {line}\n" for name, output in outputs.items() for line in output.splitlines())
    (tmp_path / "pdsh.txt").write_text(text)
    fleet = gx.fleet(tmp_path)
    assert verdicts(fleet) == dict.fromkeys(NAMES[:3], "unknown")
    assert fleet.nodes[0].state["driver"] == "550.90.07"


def test_perftest_is_placed_by_its_files_names(tmp_path):
    for pair in all_pairs(NAMES):
        rate = 95 if "node03" in pair else 390
        (tmp_path / f"ib_{'-'.join(pair)}.txt").write_text(state.perftest((8388608, rate)))
    fleet = gx.fleet(tmp_path, network=NETWORK)
    assert verdicts(fleet) == dict.fromkeys(NAMES, "pass") | {"node03": "fail"}


def test_osu_is_placed_by_its_files_names(tmp_path):
    write_logs(tmp_path, all_pairs(NAMES[:3]))
    (tmp_path / "osu_node01_node03.txt").write_text(OSU)
    fleet = gx.fleet(tmp_path)
    assert [len(pair.figures) for pair in fleet.pairs] == [1, 2, 1]
    assert len(fleet.nodes) == 3


def test_several_processes_give_the_same_result(tmp_path, monkeypatch):
    write_logs(tmp_path, ring(node_names(12)), bad_nodes("node07"))
    alone = gx.fleet(tmp_path)
    monkeypatch.setattr(workers, "_FILES_A_WORKER", 2)
    monkeypatch.setattr(workers.os, "sched_getaffinity", lambda _: {0, 1})
    assert gx.fleet(tmp_path) == alone
    assert json.loads(alone.to_json())["findings"][0]["subjects"] == ["node07"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (lambda _: [], "Give a folder"),
        (lambda folder: [folder], "with no file"),
        (lambda folder: [folder / "typo"], "No such file"),
        (lambda _: [3], "not int"),
        (lambda _: ["/dev/null"], "It is empty"),
    ],
)
def test_bad_input_is_named(tmp_path, arguments, words):
    with pytest.raises(gx.ExplorerError, match=words):
        gx.fleet(*arguments(tmp_path))
