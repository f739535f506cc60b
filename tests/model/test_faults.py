import pytest

import gpuexplorer as gx
from gpuexplorer.model.faults import FAULTS, Fault, possible_faults
from gpuexplorer.model.opening import model_names
from tests.model.machines import as_topo_matrix, cells, named, run, topology_of, values
from tests.model.names import DUPLEX, EIGHT_GPUS_OR_FEWER, H100, MULTICAST, STAGED, TO_GPU, WRITE


def changes(target, probe, *faults, series=""):
    """Each changed cell's value over its healthy one."""
    healthy, faulty = values(target, probe, series), values(target, probe, series, faults=faults)
    return {ends: faulty[ends] / value for ends, value in healthy.items() if faulty[ends] != pytest.approx(value)}


@pytest.mark.parametrize("fault", ["pcie-width:gpu2:4", "pcie-generation:gpu2:3"])
def test_a_slow_pcie_link_spares_nvlink_and_other_gpus(fault):
    assert changes("dgx-h100", TO_GPU, fault) == {("host", "gpu2"): pytest.approx(0.24, abs=0.02)}
    assert changes("dgx-h100", WRITE, fault) == {}


def test_discovery_sees_the_trained_link_beside_its_best():
    link = topology_of("dgx-h100", "pcie-width:gpu2:4", "pcie-generation:gpu2:3").links_of("gpu2")[0]
    assert (link.generation, link.max_generation, link.width, link.max_width) == (3, 5, 4, 16)


def test_a_run_that_loads_the_link_tells_a_stuck_generation_from_an_idle_one():
    def generations(target, probe, *faults):
        return [link.generation for link in run(target, probe, faults=faults).conditions[2].pcie_path]

    assert generations("dgx-h100", TO_GPU, "pcie-generation:gpu2:3") == [3, 5]
    assert generations(topology_of("dgx-h100", "pcie-generation:gpu2:3"), TO_GPU) == [5, 5]
    assert generations("dgx-h100", WRITE, "pcie-generation:gpu2:3") == []


def test_a_run_reads_the_fabrics_state():
    cases = [("dgx-h100", []), ("dgx-h100", ["no-fabric-manager"]), ("pcie-8gpu", [])]
    states = [run(name, TO_GPU, faults=faults).conditions[0].fabric for name, faults in cases]
    assert states == ["completed", "not started", None]


def test_a_slow_uplink_strikes_everything_behind_the_switch():
    assert set(changes("pcie-8gpu", TO_GPU, "pcie-width:switch1:8")) == {("host", "gpu2"), ("host", "gpu3")}
    assert ("gpu2", "gpu3") not in changes("pcie-8gpu", WRITE, "pcie-width:switch1:8")


def test_a_lost_nvlink_lowers_one_row_and_column():
    changed = changes("dgx-h100", WRITE, "nvlink-down:gpu5:1")
    assert len(changed) == 14
    assert all("gpu5" in ends and ratio == pytest.approx(17 / 18, abs=0.001) for ends, ratio in changed.items())
    topology = topology_of("dgx-h100", "nvlink-down:gpu5:1")
    assert (topology.relation(0, 5), topology.gpu(5).nvlinks_up, topology.gpu(5).nvlinks_down) == ("NV17", 17, 1)


def test_in_a_mesh_it_lowers_one_pair():
    assert set(changes("dgx1-v100", WRITE, "nvlink-down:gpu3-gpu0:1")) == {("gpu0", "gpu3"), ("gpu3", "gpu0")}


def test_with_every_nvlink_down_a_gpu_falls_back_on_pcie():
    pairs = cells("dgx-h100", WRITE, faults=["nvlink-down:gpu0:18"])
    assert pairs["gpu0", "gpu1"].value < 63
    assert "no NVLink" in pairs["gpu0", "gpu4"].reason
    assert topology_of("dgx-h100", "nvlink-down:gpu0:18").relation(0, 1) == "NODE"


def test_an_imported_matrix_shows_the_fault_in_its_words():
    matrix = as_topo_matrix(topology_of("dgx-a100"), names=True)
    assert topology_of(matrix, "nvlink-down:gpu1:4").relation(0, 1) == "NV8"


def test_acs_halves_the_nearest_pairs_duplex():
    changed = changes("pcie-8gpu", DUPLEX, "acs-redirect:switch0", series="total")
    assert changed == dict.fromkeys([("gpu0", "gpu1"), ("gpu1", "gpu0")], pytest.approx(0.5, abs=0.02))


def test_remote_memory_slows_host_copies_and_loads():
    assert changes("dgx-h100", TO_GPU, "remote-numa:gpu1") == {("host", "gpu1"): pytest.approx(0.6, abs=0.01)}
    assert changes("dgx-h100", "host_device_latency_sm", "remote-numa:gpu1")["host", "gpu1"] > 1.05
    assert len(changes("dgx-h100", TO_GPU, "remote-numa")) == 8


@pytest.mark.parametrize(("fault", "status"), [("p2p-off:gpu1", "unsupported"), ("p2p-corrupt:gpu1", "corrupt")])
def test_broken_peer_access_spares_staging(fault, status):
    for ends, cell in cells("pcie-8gpu", WRITE, faults=[fault]).items():
        assert cell.status == (status if "gpu1" in ends else "ok")
    assert changes("pcie-8gpu", STAGED, fault) == changes("pcie-8gpu", TO_GPU, fault) == {}


def test_without_a_fabric_manager_no_gpu_starts():
    with gx.connect("dgx-h100", faults=["no-fabric-manager"]) as machine:
        assert "802" in machine.no_gpu_reason
        assert all("fabric manager" in cell.reason for cell in machine.run(TO_GPU, WRITE).measurements)


def test_a_stale_fabric_manager_breaks_only_multicast():
    assert {cell.status for cell in cells("dgx-h100", MULTICAST, faults=["stale-fabric-manager"]).values()} == {
        "failed"
    }
    assert changes("dgx-h100", WRITE, "stale-fabric-manager") == {}


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("pcie-8gpu", "acs-redirect"),
        ("dgx-h100", "remote-numa"),
        ("dgx-h100", "p2p-corrupt"),
        ("dgx-h100", "stale-fabric-manager"),
    ],
)
def test_what_discovery_cannot_see_leaves_no_trace(name, fault):
    assert topology_of(name, fault) == topology_of(name)


@pytest.mark.parametrize("name", EIGHT_GPUS_OR_FEWER)
def test_every_listed_fault_reads_back_and_changes_a_figure(name):
    probes = (TO_GPU, WRITE, MULTICAST)
    healthy = run(name, *probes).measurements
    for fault in possible_faults(topology_of(name)):
        assert Fault.parse(str(fault)) == fault
        assert "{" not in fault.description
        changed = run(name, *probes, faults=[fault]).measurements != healthy
        assert changed == FAULTS[fault.kind].changes_figures, fault


def test_every_kind_has_a_reference_machine_and_a_bare_topology_has_faults_too():
    topologies = [*map(topology_of, model_names()), gx.connect("dgx-h100", hosts=2).topology]
    assert {fault.kind for topology in topologies for fault in possible_faults(topology)} == set(FAULTS)
    assert all(topology_of(named(H100, 8), fault).gpus for fault in possible_faults(named(H100, 8)))


def test_spelling_is_forgiving():
    assert Fault.parse(" PCIe_width : GPU2 : x4") == Fault("pcie-width", "gpu2", 4)
    assert gx.connect("dgx-h100", faults="p2p-off").topology.can_access(0, 1) is False


@pytest.mark.parametrize(
    ("name", "fault", "words"),
    [
        ("dgx-h100", "pcie-widht:gpu2:4", "Did you mean pcie-width"),
        ("dgx-h100", "pcie-width:gpu2", "like pcie-width:gpu2:4"),
        ("dgx-h100", "pcie-width:gpu2:four", "like pcie-width:gpu2:4"),
        ("dgx-h100", "p2p-off:gpu2:1", "like p2p-off:gpu2"),
        ("dgx-h100", "p2p-off:", "choose from gpu0"),
        ("dgx-h100", "no-fabric-manager:gpu0", "like no-fabric-manager"),
        ("dgx-h100", "pcie-width:gpu9:4", "choose from gpu0"),
        ("dgx-h100", "pcie-width:gpu2:3", "choose from 1, 2, 4, 8"),
        ("dgx-h100", "pcie-generation:gpu2:5", "choose from 1, 2, 3, 4"),
        ("dgx-h100", "nvlink-down:gpu2:19", "from 1 to 18"),
        ("dgx-h100", "acs-redirect", "which this machine lacks"),
        ("desktop-2x4090", "remote-numa", "two or more sockets"),
        ("dgx1-v100", "no-fabric-manager", "NVSwitches"),
        ("dgx-h100", 4, "is written like"),
    ],
)
def test_an_impossible_fault_says_what_is_possible(name, fault, words):
    with pytest.raises(gx.ExplorerError, match=words):
        gx.connect(name, faults=[fault])
