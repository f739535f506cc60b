"""A screen is linear, reaches every link, and runs at once only what shares nothing."""

from collections import Counter
from itertools import combinations

import pytest
from msgspec.structs import replace

import gpuexplorer as gx
from gpuexplorer.core.parts import LinkKind
from gpuexplorer.model.opening import model_names
from gpuexplorer.probes import planning
from gpuexplorer.probes.lookup import find_probes
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.screen import LINK_PROBE

MACHINES = [*((name, None) for name in model_names()), ("dgx-h100", 4), ("pcie-8gpu", 3), ("dgx1-v100", 2)]
HOST_PROBE = "host_to_device_memcpy_ce"


def rounds(topology, probe, preset="screen", **options):
    jobs = planning.plan(find_probes([probe]), topology, RunOptions(preset, **options))
    return [[(cell.src, cell.dst) for cell, _ in job.cells] for job in jobs if not job.unsupported]


@pytest.mark.parametrize(("name", "hosts"), MACHINES)
def test_a_healthy_screen_is_linear_whole_and_passes(name, hosts, tmp_path):
    gx.connect(name, hosts=hosts).run(preset="screen").save(tmp_path / "screen.json")
    snapshot = gx.load(tmp_path / "screen.json")
    gpus = [gpu.id for gpu in snapshot.topology.gpus]
    assert len(snapshot.measurements) <= 40 * len(gpus)
    paths = {(cell.src, cell.dst) for cell in snapshot.measurements if cell.value}
    assert all({("host", gpu), (gpu, "host"), (gpu, gpu)} <= paths for gpu in gpus)
    for axis in (0, 1):
        assert {path[axis] for path in paths if len({*path} & {*gpus}) == 2} == set(gpus)
    wired = [(link.a, link.b) for link in snapshot.topology.links if link.kind is LinkKind.NVLINK]
    assert all({(a, b), (b, a)} <= paths for a, b in wired if {a, b} <= set(gpus))
    diagnosis = gx.diagnose(snapshot)
    assert (diagnosis.verdict, diagnosis.is_screen) == ("pass", True)
    assert "of a screen" in diagnosis.headline


@pytest.mark.parametrize(
    ("name", "hosts", "preset"),
    [*((*each, "screen") for each in MACHINES), ("dgx1-v100", 2, "quick"), ("pcie-8gpu", 2, "quick")],
)
def test_figures_in_rounds_are_those_measured_alone(name, hosts, preset, monkeypatch):
    machine = gx.connect(name, hosts=hosts)
    together = machine.run(preset=preset).measurements
    monkeypatch.setattr(planning, "_can_run_in_rounds", lambda _: False)
    alone = machine.run(preset=preset).measurements
    assert (
        max(cell.round_size for cell in together)
        > 1
        == max(cell.round_size for cell in alone if cell.engine in ("ce", "sm"))
    )
    assert {cell.key: cell.value for cell in together} == pytest.approx({cell.key: cell.value for cell in alone})


@pytest.mark.parametrize(("name", "sizes", "count"), [("dgx-h100", (2, 4, 8), 38), ("gb200-nvl72", (None,), 16)])
def test_the_rounds_do_not_grow_with_the_machine(name, sizes, count):
    runs = [gx.connect(name, hosts=hosts).start(preset="screen") for hosts in sizes]
    assert all(run.wait() for run in runs)
    assert max(run.experiment_count for run in runs) == runs[-1].experiment_count == count


@pytest.mark.parametrize("gpus", [(0, 1), (0, 1, 2), tuple(range(5)), tuple(range(71))])
def test_any_number_of_gpus_all_have_partners(gpus):
    topology = gx.connect("gb200-nvl72").topology
    for probe in (LINK_PROBE, "device_to_device_memcpy_read_sm"):
        senders = Counter(src for each in rounds(topology, probe, gpus=gpus) for src, _ in each)
        assert set(senders) == {f"gpu{index}" for index in gpus}
        links = {pair for each in rounds(topology, LINK_PROBE, gpus=gpus) for pair in each}
        assert all(links.issuperset(each) for each in rounds(topology, probe, gpus=gpus))
        assert probe != LINK_PROBE or min(senders.values()) >= min(len(gpus) - 1, 4)


def test_copies_that_share_a_numa_node_or_a_host_bridge_take_turns():
    topology = gx.connect("pcie-8gpu").topology
    for each in rounds(topology, HOST_PROBE):
        assert sorted(topology.parts[gpu].numa_node for _, gpu in each) == [0, 1]
    for each in rounds(topology, LINK_PROBE):
        for one, other in combinations(each, 2):
            if {topology.relation(*one), topology.relation(*other)}.isdisjoint({"PIX", "PXB"}):
                assert {topology.parts[gpu].numa_node for gpu in one}.isdisjoint(
                    topology.parts[gpu].numa_node for gpu in other
                )


def test_unknown_routes_count_as_shared():
    topology = gx.connect("pcie-8gpu").topology
    guests = tuple(replace(gpu, virtualisation="passthrough") for gpu in topology.gpus)
    for unknown in (replace(topology, links=()), replace(topology, gpus=guests)):
        assert {len(each) for probe in (HOST_PROBE, LINK_PROBE) for each in rounds(unknown, probe)} == {1}
        assert [len(each) for each in rounds(unknown, "device_local_copy")] == [8]


def test_quick_takes_rounds_only_beyond_one_host_and_full_never():
    rack = gx.connect("gb200-nvl72").topology
    assert [len(each) for each in rounds(rack, LINK_PROBE, "quick")] == [36] * 142
    assert [len(each) for each in rounds(rack, LINK_PROBE, "quick", gpus=(0, 1, 2, 3))] == [1] * 12
    assert [len(each) for each in rounds(rack, LINK_PROBE, "full", gpus=(0, 1, 4, 5))] == [1] * 12


def test_the_estimate_follows_the_rounds_the_bytes_and_the_links():
    def estimated_s(name, *probes, **options):
        with gx.connect(name) as machine:
            return machine.start(*probes, **options).estimated_s

    assert estimated_s("gb200-nvl72", LINK_PROBE, preset="screen") * 5 < estimated_s("gb200-nvl72", LINK_PROBE)
    large = {"size_bytes": 8 << 30, "loops": 100, "samples": 10, "gpus": [0, 1]}
    # Two directions of 1,010 copies, at about 395 GB/s.
    assert estimated_s("dgx-h100", LINK_PROBE, **large) == pytest.approx(2 * 1010 * 8.59 / 395, rel=0.25)
    assert estimated_s("dgx-a100", LINK_PROBE, **large) > 1.4 * estimated_s("dgx-h100", LINK_PROBE, **large)


@pytest.mark.parametrize(
    ("words", "hint"), [(["--preset", "screen"], False), (["-t", LINK_PROBE, "--preset", "full"], True)]
)
def test_the_command_says_how_long_it_expects_to_take(words, hint, capfd):
    from gpuexplorer.cli.progress import wait_for

    wait_for(gx.connect("gb200-nvl72").start(*words[1:-2], preset=words[-1]))
    out, err = capfd.readouterr()
    assert (out, "on real hardware an estimated" in err, "--preset screen" in err) == ("", True, hint)
