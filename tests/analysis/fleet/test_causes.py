"""Slow and failed pairs go to the fewest causes, and to none where the runs do not decide."""

import pytest
from msgspec.structs import replace

import gpuexplorer as gx
from tools.fleets import NETWORK, all_pairs, bad_nodes, bad_position, node_names, ring, rounds, split, write_logs

NAMES = node_names(10)


@pytest.fixture
def judge(tmp_path):
    def judged(jobs, *faults, network=NETWORK, **options):
        return gx.fleet(write_logs(tmp_path, jobs, *faults, **options), network=network)

    return judged


def codes(fleet):
    return sorted({each.code for each in fleet.findings})


def nodes_that(fleet, *verdicts):
    return [node.name for node in fleet.nodes if node.verdict in verdicts]


@pytest.mark.parametrize("jobs", [all_pairs(NAMES), all_pairs(NAMES[:3]), ring(NAMES), rounds(NAMES, 1)])
def test_a_healthy_fleet_passes(judge, jobs):
    fleet = judge(jobs, noise=0.04)
    assert (fleet.verdict, fleet.findings, len(fleet.pairs)) == ("pass", (), len(jobs))


@pytest.mark.parametrize(
    ("jobs", "bad"),
    [
        (all_pairs(NAMES), NAMES[2:3]),
        (all_pairs(NAMES), NAMES[:5]),
        (all_pairs(NAMES), NAMES[:7]),
        (all_pairs(NAMES[:3]), NAMES[:1]),
        (ring(NAMES), NAMES[3:5]),
        (rounds(node_names(24), 4, size=4), NAMES[4:5]),
    ],
)
def test_bad_nodes_are_named_and_their_partners_pass(judge, jobs, bad):
    fleet = judge(jobs, bad_nodes(*bad))
    assert (codes(fleet), nodes_that(fleet, "fail", "warn", "unknown")) == (["node-slow"], bad)
    assert all((pair.verdict == "pass") == set(bad).isdisjoint(pair.nodes) for pair in (*fleet.pairs, *fleet.jobs))


def test_nodes_that_are_slow_by_any_amount_are_all_named(judge):
    faults = (bad_nodes(name, share=share) for name, share in zip(NAMES, (0.1, 0.25, 0.4, 0.6, 0.72), strict=False))
    fleet = judge(all_pairs(NAMES), *faults)
    assert (nodes_that(fleet, "fail"), nodes_that(fleet, "warn")) == (NAMES[:3], NAMES[3:5])


def test_a_node_that_stalls_at_zero_fails(judge):
    fleet = judge(all_pairs(NAMES[:4]), bad_nodes("node02", share=1e-5), network=None)
    assert (nodes_that(fleet, "fail", "warn"), fleet.nodes[1].verdict, fleet.pairs[0].figures[0].gbps) == (
        ["node02"],
        "fail",
        0,
    )


def test_a_node_between_two_bad_ones_is_neither_blamed_nor_passed(judge):
    fleet = judge(ring(NAMES), bad_nodes("node02", "node04"))
    assert (nodes_that(fleet, "fail"), nodes_that(fleet, "unknown")) == (["node02", "node04"], ["node03"])


@pytest.mark.parametrize("jobs", [[("node01", "node02")], rounds(NAMES, 1), [NAMES[:2], NAMES[1:3]]])
def test_a_node_with_one_partner_is_not_blamed(judge, jobs):
    fleet = judge(jobs, bad_nodes("node01", share=0.2))
    assert (codes(fleet), nodes_that(fleet, "fail", "warn")) == (["pairs-slow"], [])
    assert fleet.verdict in ("warn", "fail")
    assert "node01" in nodes_that(fleet, "unknown")


def test_one_slow_pair_of_sound_nodes_has_no_cause(judge):
    fleet = judge(all_pairs(NAMES), lambda job: 0.4 if job.keys() == {"node02", "node07"} else 1)
    (finding,) = fleet.findings
    assert (finding.code, finding.subjects, finding.pairs) == ("pairs-slow", (), (("node02", "node07"),))


@pytest.mark.parametrize(
    "groups", [[NAMES[::2], NAMES[1::2]], [NAMES[:4], NAMES[4:7], NAMES[7:]], [NAMES[2:], NAMES[:2]]]
)
def test_groups_are_found_and_no_node_is_blamed(judge, groups):
    fleet = judge(all_pairs(NAMES), split(*groups))
    (finding,) = fleet.findings
    assert (finding.code, list(map(list, finding.groups))) == ("fabric-split", groups)
    assert (nodes_that(fleet, "unknown"), fleet.node_order) == (NAMES, [name for group in groups for name in group])


def test_one_fast_pair_does_not_join_two_groups(judge):
    fault = split(NAMES[:5], NAMES[5:])
    fleet = judge(all_pairs(NAMES), lambda job: 1 if job.keys() == {"node01", "node10"} else fault(job))
    assert [len(group) for each in fleet.findings for group in each.groups] == [5, 5]


@pytest.mark.parametrize("share", [0.2, 0.55])
def test_a_bad_node_shows_beside_a_split(judge, share):
    fleet = judge(all_pairs(NAMES), split(NAMES[::2], NAMES[1::2], share=0.55), bad_nodes("node05", share=share))
    assert (codes(fleet), nodes_that(fleet, "fail", "warn")) == (["fabric-split", "node-slow"], ["node05"])


def test_nodes_that_never_met_their_own_group_are_not_blamed(judge):
    names = node_names(40)
    jobs = [*rounds(names[:32], 3), *all_pairs(names[32:35]), *zip(names[32:] * 2, names, strict=False)]
    fleet = judge(jobs, split(names[:32], names[32:]))
    assert (codes(fleet), nodes_that(fleet, "fail", "warn")) == (["fabric-split"], [])


@pytest.mark.parametrize("gpus", [1, 2])
def test_a_rail_is_named_by_its_bus_id(judge, gpus):
    fleet = judge(all_pairs(node_names(12)), bad_position(3), gpus=gpus)
    (finding,) = fleet.findings
    assert (finding.code, finding.position, finding.subjects) == ("position-slow", "GPU 0000:5d:00.0", ())


def test_a_fleet_that_is_slow_throughout_does_not_pass(judge):
    fleet = judge(all_pairs(NAMES[:5]), gbps=14)
    assert (fleet.verdict, codes(fleet), nodes_that(fleet, "unknown")) == ("warn", ["fleet-slow"], NAMES[:5])


def test_a_node_that_is_slower_still_is_named(judge):
    fleet = judge(all_pairs(NAMES[:6]), bad_nodes("node03"), gbps=14)
    assert (codes(fleet), nodes_that(fleet, "fail", "warn")) == (["fleet-slow", "node-slow"], ["node03"])


def test_without_an_expectation_it_says_what_would_decide(judge):
    fleet = judge(all_pairs(NAMES[:4]), gbps=22, network=None)
    assert (fleet.verdict, fleet.findings, {pair.verdict for pair in fleet.pairs}) == ("unknown", (), {"unknown"})
    assert "--network" in fleet.undecided[0].why


def test_other_hardware_and_other_tests_are_not_compared(tmp_path):
    write_logs(tmp_path, all_pairs(NAMES[:5]))
    write_logs(tmp_path, all_pairs(NAMES[:5]), gbps=80, collective="alltoall")
    write_logs(tmp_path, all_pairs(NAMES[5:]), gbps=22, gpu_name="NVIDIA A100-SXM4-80GB")
    assert gx.fleet(tmp_path).findings == ()


def test_a_better_run_does_not_outvote_a_slow_one(tmp_path):
    write_logs(tmp_path / "monday", all_pairs(NAMES[:5]), bad_nodes("node02"))
    for day in ("tuesday", "wednesday"):
        write_logs(tmp_path / day, all_pairs(NAMES[:5]))
    fleet = gx.fleet(tmp_path, network=NETWORK)
    assert (nodes_that(fleet, "fail"), len(fleet.pairs)) == (["node02"], 10)


@pytest.mark.parametrize("probe", ["node_pair_bandwidth", "rank_bandwidth_matrix"])
def test_one_snapshot_holds_many_nodes_and_pairs(probe):
    with gx.connect("dgx-h100", hosts=4) as machine:
        snapshot = machine.run(probe)
    healthy = gx.fleet(snapshot)
    assert (healthy.verdict, len(healthy.nodes), len(healthy.pairs)) == ("pass", 4, 6)
    host = snapshot.topology.gpus[19].host

    def throttled(ranks):
        def slowed(cell):
            is_hit = cell.value and cell.placement == "several_nodes" and {cell.src, cell.dst} & ranks
            return replace(cell, value=cell.value / 8, samples=()) if is_hit else cell

        return gx.fleet(replace(snapshot, measurements=tuple(map(slowed, snapshot.measurements))))

    for ranks in ({"rank19"}, {f"rank{each}" for each in range(16, 24)}):
        fleet = throttled(ranks)
        assert nodes_that(fleet, "fail", "warn", "unknown") == [host]
        assert [each.subjects for each in fleet.findings] == [(host,)]
    rail = throttled({f"rank{each}" for each in range(3, 32, 8)})
    assert ([each.position for each in rail.findings], nodes_that(rail, "fail", "warn")) == (["position 3"], [])


def test_a_fault_in_a_rack_is_its_trays():
    with gx.connect("gb200-nvl72", faults=["nvlink-down:gpu9:9"]) as machine:
        snapshot = machine.run("device_to_device_memcpy_write_ce", "host_to_device_memcpy_ce")
    fleet = gx.fleet(snapshot)
    assert (codes(fleet), len(fleet.nodes)) == (["nvlink-down"], 18)
    assert nodes_that(fleet, "fail", "warn", "unknown") == [snapshot.topology.gpus[9].host]
