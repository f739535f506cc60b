"""Single nodes, against their like and against what is expected."""

import pytest
from msgspec.structs import replace

import gpuexplorer as gx
from gpuexplorer.analysis.diagnosis.references import References
from gpuexplorer.analysis.fleet.stand_ins import diagnose_node
from gpuexplorer.formats.redaction import redacted
from tests.formats import state_samples as state
from tools.fleets import NETWORK, all_pairs, node_names, node_snapshot, write_logs

NAMES = node_names(6)


def alarms(fleet):
    return [(each.code, *each.subjects) for each in fleet.findings if each.severity != "info"]


def with_odd_one(odd, **references):
    return gx.fleet(*map(node_snapshot, NAMES[:5]), odd, **references)


def test_healthy_nodes_of_mixed_hardware_pass():
    models = ["dgx-h100"] * 3 + ["dgx1-v100"] * 3
    fleet = gx.fleet(*(node_snapshot(name, model=model, noise=0.02) for name, model in zip(NAMES, models, strict=True)))
    assert (fleet.verdict, fleet.findings) == ("pass", ())
    frame = fleet.to_frame()
    assert list(frame["name"]) == NAMES
    assert frame["device_to_device_memcpy_read_ce"][0] == pytest.approx(380, rel=0.05)


def test_a_nodes_own_fault_is_told_once():
    fleet = with_odd_one(node_snapshot("node06", "nvlink-down:gpu4:6"))
    assert alarms(fleet) == [("nvlink-down", "node06")]
    assert [node.verdict for node in fleet.nodes] == ["pass"] * 5 + ["fail"]


@pytest.mark.parametrize("slow", [1, 3])
def test_nodes_that_pass_alone_can_be_behind_their_like(slow):
    nodes = [node_snapshot(name, share=0.78 if at < slow else 1) for at, name in enumerate(NAMES)]
    assert gx.diagnose(nodes[0]).verdict == "pass"
    assert alarms(gx.fleet(*nodes)) == [("node-behind", name) for name in NAMES[:slow]]


def test_a_log_of_one_node_is_set_beside_the_others(tmp_path):
    write_logs(tmp_path, ([name] for name in NAMES[1:]), gbps=480, noise=0.005, collective="all_reduce")
    write_logs(tmp_path, [NAMES[:1]], gbps=400, noise=0, collective="all_reduce")
    assert alarms(gx.fleet(tmp_path)) == [("node-behind", "node01")]


def test_nodes_that_are_all_slow_do_not_pass():
    fleet = gx.fleet(*(node_snapshot(name, share=0.4) for name in NAMES[:3]))
    assert {node.verdict for node in fleet.nodes} == {"fail"}


def test_a_baseline_judges_the_runs_of_its_kind(tmp_path):
    write_logs(tmp_path, all_pairs(NAMES[:3]))
    nodes = [node_snapshot(name, share=0.8) for name in NAMES[:3]]
    fleet = gx.fleet(tmp_path, *nodes, baseline=node_snapshot("good"), network=NETWORK)
    assert (alarms(fleet), {pair.verdict for pair in fleet.pairs}) == ([("below-baseline", *NAMES[:3])], {"pass"})
    with pytest.raises(gx.ExplorerError, match="fits none"):
        gx.fleet(tmp_path, baseline=nodes[0])


def test_a_pairs_log_is_a_baseline_for_pairs(tmp_path):
    (good,) = write_logs(tmp_path / "good", [("a1", "a2")], gbps=24).iterdir()
    assert gx.fleet(write_logs(tmp_path / "same", all_pairs(NAMES[:4]), gbps=24), baseline=good).verdict == "pass"
    slower = gx.fleet(write_logs(tmp_path / "slower", all_pairs(NAMES[:4]), gbps=14), baseline=good)
    assert alarms(slower) == [("fleet-slow",)]


def test_the_expected_machine_is_that_of_each_node(tmp_path):
    write_logs(tmp_path, all_pairs(NAMES[:3]))
    fleet = gx.fleet(tmp_path, node_snapshot("node01"), node_snapshot("old", model="dgx1-v100"), expected="dgx-h100")
    assert alarms(fleet) == [("other-machine", "old")]
    assert {pair.verdict for pair in fleet.pairs} == {"pass"}


def test_an_odd_driver_is_named_and_an_upgrade_is_a_note():
    fleet = with_odd_one(node_snapshot("node06", driver="550.54.15"))
    assert alarms(fleet) == [("odd-version", "node06")]
    assert "550.54.15" in fleet.nodes[-1].reason
    halfway = gx.fleet(*(node_snapshot(name, driver=f"570.{at % 2}") for at, name in enumerate(NAMES)))
    assert (halfway.verdict, [each.code for each in halfway.findings]) == ("pass", ["odd-version"])


def state_of(vbios="92.00.45.00.03", firmware="28.39.1002", rate=400):
    query = state.query().replace("    MIG Mode\n", f"    VBIOS Version : {vbios}\n    MIG Mode\n")
    return query + state.ibstat(rate, rate).replace("\tNode GUID", f"\tFirmware version: {firmware}\n\tNode GUID")


@pytest.mark.parametrize(
    ("odd", "code", "words"),
    [
        ({"vbios": "92.00.19.00.01"}, "odd-version", "VBIOS is 92.00.19.00.01"),
        ({"firmware": "28.36.1010"}, "odd-version", "NIC firmware is 28.36.1010"),
        ({"rate": 200}, "odd-link", "Gbit/s in all is 400"),
    ],
)
def test_odd_firmware_and_links_are_named(tmp_path, odd, code, words):
    for name in NAMES[:4]:
        (tmp_path / f"{name}.txt").write_text(state_of(**odd) if name == "node03" else state_of())
    fleet = gx.fleet(tmp_path)
    assert alarms(fleet) == [(code, "node03")]
    assert words in fleet.findings[0].title


def test_firmware_survives_redaction():
    topology = redacted(gx.parse(state_of())).topology
    assert (topology.gpus[0].vbios_version, topology.nics[0].firmware_version) == ("92.00.45.00.03", "28.39.1002")


@pytest.mark.parametrize("faults", [(), ("pcie-width:gpu2:4",), ("nvlink-down:gpu1:1",)])
def test_a_stand_in_topology_changes_no_verdict(faults):
    snapshot = node_snapshot("node01", *faults)
    direct, by_stand_in = gx.diagnose(snapshot), diagnose_node(snapshot, References())
    assert (by_stand_in.verdict, by_stand_in.unchecked) == (direct.verdict, direct.unchecked)
    assert [replace(each, devices=()) for each in by_stand_in] == [replace(each, devices=()) for each in direct]
