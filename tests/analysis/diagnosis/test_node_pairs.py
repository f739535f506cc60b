"""Naming the node behind slow pairs, from figures that a test gives to the planned cells."""

import random
from statistics import median

import pytest
from msgspec.structs import asdict, replace

import gpuexplorer as gx
from gpuexplorer.core.causes import Cause
from gpuexplorer.core.measurement import Measurement, Origin, Status
from gpuexplorer.core.ranks import Rank
from gpuexplorer.core.snapshot import Snapshot, Source
from gpuexplorer.core.topology import Topology
from gpuexplorer.probes.lookup import PROBES
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.planning import plan

NODE_PAIRS = "node_pair_bandwidth"
FULL_GBPS = 11.5  # of 100 Gbit/s


def measured(nodes, share_of=lambda src, dst: 1, *, per_node=1, probe=NODE_PAIRS, noise=None, **options):
    """`share_of` is given the two ranks' numbers. `noise` draws a factor for each sample."""
    topology = Topology(ranks=tuple(Rank(at, f"n{at // per_node}") for at in range(nodes * per_node)))
    cells = []
    for job in plan([PROBES[probe]], topology, RunOptions(**options)):
        for cell, _ in job.cells if not job.unsupported else ():
            gbps = FULL_GBPS * share_of(int(cell.src[4:]), int(cell.dst[4:]))
            samples = tuple(gbps * factor for factor in (noise() if noise else [1] * 5))
            figure = {"status": Status.OK, "origin": Origin.MEASURED, "value": median(samples), "samples": samples}
            cells.append(Measurement(**asdict(cell), **figure))
    return Snapshot(
        topology, tuple(cells), (PROBES[probe].info,), (Source(origin=Origin.MEASURED, label="job", tool="test"),)
    )


def slow(*ranks, share=0.1):
    return lambda src, dst: share if {src, dst} & set(ranks) else 1


def alarms(snapshot, **given):
    return [(each.severity, each.code, *each.subjects) for each in gx.diagnose(snapshot, **given).alarms]


@pytest.mark.parametrize("network", [None, "1x100"])
@pytest.mark.parametrize("preset", ["screen", "quick"])
@pytest.mark.parametrize("nodes", [3, 4, 5, 9])
def test_any_one_slow_node_is_named_and_its_partners_are_not(nodes, preset, network):
    for bad in range(nodes):
        snapshot = measured(nodes, slow(bad), preset=preset)
        assert alarms(snapshot, network=network) == [("fail", "node-slow", f"n{bad}")]


def test_a_screen_never_names_a_sound_node_among_several_slow_ones():
    draw = random.Random(0)
    for _ in range(60):
        bad = draw.sample(range(nodes := draw.randint(5, 16)), draw.randint(2, 3))
        found = alarms(measured(nodes, slow(*bad), preset="screen"), network="1x100")
        assert found
        assert {host for _, _, *hosts in found for host in hosts} <= {f"n{each}" for each in bad}


def test_a_node_at_half_its_rate_is_a_warning():
    assert alarms(measured(4, slow(2, share=0.5))) == [("warn", "node-slow", "n2")]


def test_a_node_that_is_slow_one_way_says_which():
    (finding,) = gx.diagnose(measured(4, lambda src, dst: 0.1 if dst == 2 else 1)).alarms
    assert finding.title == "n2 receives at 10% of the other nodes' rate"


def test_the_matrix_names_a_node_too():
    snapshot = measured(3, slow(2, 3), per_node=2, probe="rank_bandwidth_matrix")
    assert alarms(snapshot) == [("fail", "node-slow", "n1")]


def test_one_rail_of_one_node_is_named_with_its_position():
    (finding,) = gx.diagnose(measured(4, slow(6), per_node=4)).alarms
    assert (finding.subjects, finding.title[-18:]) == (("n1",), "at rank position 2")


def test_a_rail_that_is_slow_on_every_node_blames_no_node():
    (finding,) = gx.diagnose(measured(4, slow(1, 3, 5, 7), per_node=2)).alarms
    assert (finding.subjects, finding.title) == ((), "Rank position 1 of every node gets 10% of the others' rate")


@pytest.mark.parametrize(
    ("per_node", "share_of"), [(1, slow(1)), (4, slow(6)), (1, lambda src, dst: 0.1 if dst else 1)]
)
def test_two_nodes_alone_cannot_decide(per_node, share_of):
    snapshot = measured(2, share_of, per_node=per_node)
    (finding,) = gx.diagnose(snapshot, network="1x100").alarms
    assert (finding.code, finding.subjects) == ("network-slow", ())
    assert any("Two nodes alone cannot tell" in line for line in finding.evidence)
    unstated = gx.diagnose(snapshot)
    assert unstated.verdict == "unknown"
    assert "Two nodes alone cannot tell" in unstated.undecided[0].why


def test_one_slow_pair_blames_neither_node():
    snapshot = measured(4, lambda src, dst: 0.2 if {src, dst} == {1, 3} else 1)
    (finding,) = gx.diagnose(snapshot, network="1x100").alarms
    assert (finding.subjects, finding.title) == ((), "Messages between n1 and n3 get 20% of the usual rate")


def test_equal_figures_pass_only_against_a_stated_rate():
    snapshot = measured(4)
    verdicts = [
        gx.diagnose(snapshot, network=network).verdict for network in (None, "1x100", "1x140", "1x400", "1x800")
    ]
    assert verdicts == ["unknown", "pass", "unknown", "warn", "fail"]
    assert "--network" in gx.diagnose(snapshot).undecided[0].why
    assert gx.diagnose(snapshot, baseline=measured(4)).verdict == "pass"


def test_small_messages_show_a_slow_node_but_never_pass():
    assert alarms(measured(4, slow(0), size_bytes=1 << 20)) == [("fail", "node-slow", "n0")]
    assert gx.diagnose(measured(4, size_bytes=1 << 20), network="1x100").verdict == "unknown"


@pytest.mark.parametrize("nodes", [3, 4, 12])
def test_noise_as_of_tcp_on_busy_hosts_raises_no_alarm_and_hides_no_throttled_node(nodes):
    draw = random.Random(nodes)

    def noise():
        of_the_cell = draw.uniform(0.4, 1)
        return [of_the_cell * draw.uniform(0.35, 1) for _ in range(5)]

    for _ in range(40):
        assert alarms(measured(nodes, noise=noise, preset="screen")) == []
        throttled = measured(nodes, slow(1, share=0.05), noise=noise, preset="screen")
        assert alarms(throttled) == [("fail", "node-slow", "n1")]


def test_a_lost_rank_is_named_with_its_host():
    snapshot = measured(4)
    first, *others = snapshot.measurements
    outcome = {"status": Status.FAILED, "value": None, "reason": "Killed.", "cause": Cause.PROCESS_LOST}
    lost = replace(snapshot, measurements=(replace(first, **outcome, lost_ranks=(2,)), *others))
    (finding,) = gx.diagnose(lost).alarms
    assert (finding.code, finding.subjects, finding.title) == ("rank-lost", ("n2",), "rank2 on n2 was lost")


def test_wrong_bytes_between_hosts_without_gpus_name_the_host():
    snapshot = measured(4)
    outcome = {"status": Status.CORRUPT, "value": None, "reason": "Wrong bytes."}
    cells = tuple(replace(cell, **outcome) if cell.dst == "rank2" else cell for cell in snapshot.measurements)
    assert alarms(replace(snapshot, measurements=cells)) == [("fail", "data-corrupt", "n2")]


def modelled(*faults):
    return gx.connect("dgx-h100", hosts=4, faults=faults).run(NODE_PAIRS, preset="screen")


def test_a_model_passes_by_its_own_nics():
    assert gx.diagnose(modelled()).verdict == "pass"
    assert alarms(modelled("sockets")) == [("fail", "network-slow")]


def test_a_port_that_reports_its_low_rate_is_one_finding():
    assert [code for _, code, *_ in alarms(modelled("nic-rate:nic10:100"))] == ["nic-slow"]


def test_a_port_that_hides_its_low_rate_is_found_by_its_figures():
    hidden = replace(modelled("nic-rate:nic10:100"), topology=modelled().topology)
    assert alarms(hidden) == [("fail", "node-slow", "host1", "gpu10")]


def test_host_memory_alone_does_not_pass_each_gpus_nic():
    snapshot = modelled()
    outcome = {"status": Status.UNSUPPORTED, "value": None, "reason": "There is no NCCL."}
    cells = tuple(cell if cell.series == "host" else replace(cell, **outcome) for cell in snapshot.measurements)
    assert [gap.what for gap in gx.diagnose(replace(snapshot, measurements=cells)).undecided] == ["Each GPU's own NIC"]
