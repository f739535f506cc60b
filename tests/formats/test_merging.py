from itertools import permutations

import pytest
from msgspec.structs import replace

import gpuexplorer as gx
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.ranks import Rank
from gpuexplorer.formats.loading import read_contents
from tests.formats import samples
from tests.formats.samples import BUSES, H100, NVBANDWIDTH, TWO_SOCKETS, cells, figure, p2p_test


def merged(*texts):
    return read_contents([(f"file{at}", text.encode()) for at, text in enumerate(texts)])


@pytest.mark.parametrize(("first", "second"), list(permutations(samples.TEXTS, 2)))
def test_one_paste_reads_like_two_files(first, second):
    texts = samples.TEXTS[first], samples.TEXTS[second]
    pasted, filed = gx.parse("".join(texts)), merged(*texts)
    assert set(pasted.measurements) == set(filed.measurements)
    assert pasted.topology.links == filed.topology.links
    assert set(pasted.topology.peerings) == set(filed.topology.peerings)
    assert len(pasted.notes) == len(filed.notes)


def test_each_output_adds_what_it_knows():
    snapshot = merged(NVBANDWIDTH, samples.OSU, TWO_SOCKETS)
    gpu = snapshot.topology.gpu(3)
    assert (gpu.name, gpu.bus_id, gpu.numa_node) == (H100, "0000:5d:00.0", 1)
    assert {part.host for part in snapshot.topology.parts.values()} == {"node7"}
    assert ([source.label for source in snapshot.sources], snapshot.notes) == (["file0", "file1", "file2"], ())


def test_bus_ids_outrank_numbers():
    snapshot = merged(NVBANDWIDTH, p2p_test(buses=BUSES[3::-1]))
    assert cells(snapshot, "p2p_test_write")["gpu3", "gpu2"].value == figure(0, 1)
    assert "renumbered" in snapshot.notes[0]
    assert snapshot.topology.gpu(0).bus_id == "0000:18:00.0"


def test_mixed_models_matched_by_index_get_a_note():
    assert "models are mixed" in merged(TWO_SOCKETS, p2p_test([H100] * 3 + ["Tesla T4"])).notes[0]


def test_a_brand_is_no_difference():
    assert len(merged(NVBANDWIDTH, p2p_test(["H100 80GB HBM3"] * 4)).topology.gpus) == 4


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (TWO_SOCKETS, p2p_test([H100] * 2), "4 GPUs and the other 2"),
        (NVBANDWIDTH, p2p_test(["Tesla T4"] * 4), "Tesla T4"),
        (NVBANDWIDTH, p2p_test(buses=BUSES[4:]), "different bus ids"),
        (samples.HWLOC, samples.HWLOC.replace('"GPU-2"', '"GPU-9"'), "different UUIDs"),
        (TWO_SOCKETS, samples.uniform_topo(4, "PHB"), "NV12 in one and PHB"),
        (TWO_SOCKETS, samples.NCCL_TESTS.replace("node7 device  3", "node8 device  3"), "several hosts"),
    ],
    ids=["count", "model", "bus", "uuid", "relation", "hosts"],
)
def test_different_machines_are_refused(first, second, message):
    with pytest.raises(gx.ExplorerError, match=f"file0.*file1.*{message}"):
        merged(first, second)


def test_a_reported_tree_gains_nvlinks_and_nic_names_from_nvidia_smi():
    topology = merged(TWO_SOCKETS, samples.nccl_xml()).topology
    assert topology.nvlinks_between("gpu0", "gpu1") == 12
    assert [(nic.id, nic.bus_id) for nic in topology.nics] == [("NIC0", "0000:2b:00.0"), ("NIC1", None)]
    assert topology.pcie_ancestors("NIC0") == topology.pcie_ancestors("gpu0")
    assert any(link.width == 8 for link in topology.links_of("gpu3"))


def test_cuda_outranks_nvidia_smi_on_peer_access():
    snapshot = merged(samples.PEERS, p2p_test(denied=[(0, 1)]))
    assert (snapshot.topology.can_access(0, 1), snapshot.topology.can_access(0, 2)) == (False, True)
    assert "disagree on peer access" in snapshot.notes[0]


def test_a_repeat_is_kept_only_if_it_differs():
    assert merged(samples.OSU, samples.OSU).measurements == gx.parse(samples.OSU).measurements
    snapshot = merged(samples.OSU, samples.OSU.replace("310.25", "300.00"))
    assert [m.value for m in snapshot.measurements if m.size_bytes == 1024] == [0.31025, 0.3]
    assert "more than one run" in snapshot.notes[0]


def test_a_saved_snapshot_merges_and_keeps_its_numbers():
    saved = gx.parse(p2p_test(buses=BUSES[3::-1])).to_json().decode()
    snapshot = merged(NVBANDWIDTH, saved)
    assert cells(snapshot, "host_to_device_memcpy_ce")["host", "gpu3"].value == figure(0, 0, 50)


def test_conditions_follow_their_gpu():
    first = gx.parse(NVBANDWIDTH)
    second = replace(gx.parse(p2p_test(buses=BUSES[3::-1])), conditions=(Conditions(0, pcie_replays=7),))
    snapshot = merged(first.to_json().decode(), second.to_json().decode())
    assert snapshot.conditions == (Conditions(3, pcie_replays=7),)


def test_a_job_keeps_its_ranks_when_another_output_draws_the_graph():
    job, ranks = gx.parse(NVBANDWIDTH), tuple(Rank(index, "node7", index) for index in range(4))
    job = replace(job, topology=replace(job.topology, ranks=ranks))
    assert merged(TWO_SOCKETS, job.to_json().decode()).topology.ranks == ranks
