"""The rounds in which pairs of ranks exchange messages."""

from collections import Counter
from itertools import permutations

import pytest

import gpuexplorer as gx
from gpuexplorer.core.ranks import Rank
from gpuexplorer.core.topology import Topology
from gpuexplorer.probes.lookup import PROBES
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.planning import plan

NODE_PAIRS = "node_pair_bandwidth"


def hosts_only(*sizes):
    hosts = [f"node{at}" for at, size in enumerate(sizes) for _ in range(size)]
    return Topology(ranks=tuple(Rank(index, host) for index, host in enumerate(hosts)))


def rounds(topology, probe=NODE_PAIRS, protocol="host", **options):
    jobs = plan([PROBES[probe]], topology, RunOptions(**options))
    planned = ([each.experiment for each in job.members or [job]] for job in jobs)
    return [[messages.ranks for messages in each] for each in planned if each[0].protocol == protocol]


@pytest.mark.parametrize("nodes", [2, 3, 4, 7, 18])
def test_every_two_nodes_meet_both_ways_with_every_node_busy(nodes):
    planned = rounds(hosts_only(*[1] * nodes))
    assert sorted(pair for each in planned for pair in each) == list(permutations(range(nodes), 2))
    assert {len({rank for pair in each for rank in pair}) for each in planned} == {nodes - nodes % 2}


@pytest.mark.parametrize("nodes", [3, 4, 5, 18, 129])
def test_a_screen_gives_each_node_two_or_three_partners_in_six_rounds(nodes):
    planned = rounds(hosts_only(*[1] * nodes), preset="screen")
    pairs = [pair for each in planned for pair in each]
    partners = Counter(src for src, _ in pairs)
    assert (len(planned), len(partners)) == (6, nodes)
    assert set(partners.values()) <= {2, 3}
    assert {pair[::-1] for pair in pairs} == set(pairs)


def test_ranks_that_may_share_a_nic_take_turns_and_none_is_left_out():
    assert rounds(hosts_only(3, 2)) == [[(0, 3)], [(3, 0)], [(1, 4)], [(4, 1)], [(2, 3)], [(3, 2)]]


def test_gpus_with_a_nic_each_all_run_at_once_rail_by_rail():
    topology = gx.connect("dgx-h100", hosts=4).topology
    planned = rounds(topology, protocol="nccl")
    assert [len(each) for each in planned] == [16] * 6
    assert all(src % 8 == dst % 8 for each in planned for src, dst in each)
    assert {src % 8 for each in rounds(topology) for src, _ in each} == {0}


def test_a_gpu_that_borrows_a_nic_takes_its_turn():
    snapshot = gx.connect("dgx-h100", hosts=2, faults=["nic-down:nic2"]).run(NODE_PAIRS)
    assert [len(each) for each in rounds(snapshot.topology, protocol="nccl")] == [7, 7, 1, 1]


def test_nodes_on_one_nvlink_fabric_use_only_host_memory_which_crosses_their_nics():
    cells = gx.connect("gb200-nvl72").run(NODE_PAIRS, preset="screen").measurements
    assert Counter(cell.series for cell in cells) == {"host": 72 * 3}


def test_a_slow_nic_shows_on_its_rail_of_its_node_alone():
    cells = gx.connect("dgx-h100", hosts=4, faults=["nic-rate:nic10:100"]).run(NODE_PAIRS).measurements
    slow = {(cell.src, cell.dst) for cell in cells if cell.value < 20}
    assert slow == {way for other in (2, 18, 26) for way in permutations(("rank10", f"rank{other}"))}


def test_one_node_has_no_pairs():
    (cell,) = gx.connect("dgx-h100").run(NODE_PAIRS).measurements
    assert (cell.status, cell.reason) == ("unsupported", "It needs ranks on two or more nodes.")


@pytest.mark.parametrize("probe", ["rank_bandwidth_matrix", "rank_latency_matrix"])
def test_a_quick_matrix_has_each_node_in_one_pair_at_a_time(probe):
    topology = hosts_only(2, 2, 2, 2)
    planned = rounds(topology, probe)
    assert sorted(pair for each in planned for pair in each) == list(permutations(range(8), 2))
    assert len(planned) == 2 + 3 * 8
    for each in planned:
        assert set(Counter(node for pair in each for node in {rank // 2 for rank in pair}).values()) == {1}
    cells = [cell for job in plan([PROBES[probe]], topology, RunOptions()) for cell, _ in job.cells]
    assert Counter(cell.placement for cell in cells if cell.series == "host") == {"one_node": 8, "several_nodes": 48}


def test_full_one_host_and_measuring_again_take_one_pair_at_a_time():
    one_by_one = [[pair] for pair in permutations(range(4), 2)]
    assert rounds(hosts_only(1, 1, 1, 1), "rank_bandwidth_matrix", preset="full") == one_by_one
    assert rounds(hosts_only(4), "rank_bandwidth_matrix") == one_by_one
    assert sorted(rounds(hosts_only(1, 1, 1, 1), budget_ms=300)) == one_by_one
