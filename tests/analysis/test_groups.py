import random
from itertools import combinations

import pytest

import gpuexplorer as gx
from gpuexplorer.analysis.partition import disjoint_groups
from gpuexplorer.analysis.placement import best_groups
from tests.analysis.machines import healthy, topo
from tools.fault_trials import RACK_PROBES, modelled


def gpus(groups):
    return [each.gpus for each in groups]


@pytest.mark.parametrize("seed", range(60))
def test_no_other_division_is_better(seed):
    rng = random.Random(seed)
    size, cut = rng.randint(1, 4), rng.choice([0, 3, 4])
    hosts = [list(range(cut)), list(range(cut, 9))]
    count = rng.randint(1, sum(len(host) // size for host in hosts))
    scores = {group: (rng.randint(0, 9),) for host in hosts for group in combinations(host, size)}
    found = disjoint_groups(hosts, size, count, scores.get, None)
    divisions = [each for each in combinations(scores, count) if len(set().union(*each)) == size * count]
    assert tuple(sorted(found)) in divisions
    assert sorted(map(scores.get, found)) == max(sorted(map(scores.get, each)) for each in divisions)


@pytest.mark.parametrize("count", [4, 24])  # searched, and improved by swaps
def test_the_best_pair_is_split_if_it_would_leave_a_bad_one(count):
    def link(a, b):
        return {(0, 1): "PXB", (1, 2): "PIX", (2, 3): "PXB"}.get((a % 4, b % 4), "SYS") if a // 4 == b // 4 else "SYS"

    snapshot = gx.parse(topo(count, link))
    assert gx.best_gpus(snapshot, 2).gpus == (1, 2)
    assert sorted(gpus(best_groups(snapshot, size=2))) == [(at, at + 1) for at in range(0, count, 2)]
    assert gpus(best_groups(snapshot, size=2, count=1)) == [(1, 2)]


def test_each_group_has_its_own_cpus_and_nics():
    first, second = best_groups(snapshot := healthy("dgx-h100"), size=4)
    assert first == gx.best_gpus(snapshot, 4)
    assert (second.gpus, second.numa_nodes, set(first.nics) & set(second.nics)) == ((4, 5, 6, 7), (1,), set())


def test_a_faulty_gpu_is_left_out():
    snapshot = modelled("dgx-h100", faults=["pcie-width:gpu1:4"])
    groups = gpus(best_groups(snapshot, size=2))
    assert (len(groups), any(1 in group for group in groups)) == (3, False)
    with pytest.raises(gx.ExplorerError, match=r"4 groups of 2 GPUs requested, 3 available\. Left out: gpu1"):
        best_groups(snapshot, size=2, count=4)


def test_the_groups_of_a_rack_stay_within_its_hosts():
    groups = best_groups(modelled("gb200-nvl72", *RACK_PROBES, faults=["nvlink-down:gpu2:6"]), size=4)
    assert sorted(gpus(groups)) == [tuple(range(at, at + 4)) for at in range(4, 72, 4)]


@pytest.mark.parametrize(
    "arguments", [{"size": 0}, {"size": 9}, {"size": "2"}, {"count": 0}, {"count": 1.0}, {"count": 5}]
)
def test_what_cannot_be_met(arguments):
    with pytest.raises(gx.ExplorerError, match=r"whole number|available"):
        best_groups(healthy("dgx-h100"), **arguments)
