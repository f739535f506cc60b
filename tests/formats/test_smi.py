import re

import pytest
from msgspec.structs import replace

import gpuexplorer as gx
from tests.formats.samples import PEERS, TWO_SOCKETS, peer_table, topo, uniform_topo


def nvlinks(topology):
    return {(link.a, link.b): link.width for link in topology.links if link.kind == "nvlink"}


def test_the_graph_alone_gives_every_stated_relation():
    topology = gx.parse(TWO_SOCKETS).topology
    graph = replace(topology, stated_relations=())
    assert len(topology.stated_relations) == 15
    assert all(graph.relation(each.a, each.b) == each.word for each in topology.stated_relations)
    assert topology.relation(0, "mlx5_0") == "PIX"
    assert [(node.index, node.cpus) for node in topology.numa_nodes] == [(0, "0-15,32-47"), (1, "16-31,48-63")]
    assert all(link.inferred and link.generation is None for link in topology.links if link.kind == "pcie")


@pytest.mark.parametrize(("gpus", "word", "switched"), [(8, "NV18", 8), (4, "NV12", 4), (4, "NV6", 0), (2, "NV18", 0)])
def test_an_nvswitch_is_deduced_only_when_direct_links_would_be_too_many(gpus, word, switched):
    topology = gx.parse(uniform_topo(gpus, word)).topology
    assert sum(a == "nvswitch0" for a, _ in nvlinks(topology)) == switched
    assert topology.nvlinks_between("gpu0", "gpu1") == int(word[2:])


def test_a_gpu_with_links_down_keeps_its_own_width():
    text = topo(["X NV18 NV16", "NV18 X NV16", "NV16 NV16 X"])
    assert list(nvlinks(gx.parse(text).topology).values()) == [18, 18, 16]


def test_old_vocabulary_and_nodes_from_cpu_lists():
    topology = gx.parse("GPU0 GPU1 CPU Affinity\nGPU0 X SOC 8-15\nGPU1 SOC X 0-7\n").topology
    assert topology.relation(0, 1) == "SYS"
    assert [gpu.numa_node for gpu in topology.gpus] == [1, 0]


def test_an_empty_cpu_list_does_not_shift_the_numa_node():
    gpus = gx.parse(topo(["X SYS", "SYS X"], [("", "3"), ("8-15", "")]).expandtabs()).topology.gpus
    assert [(gpu.cpu_affinity, gpu.numa_node) for gpu in gpus] == [(None, 3), ("8-15", None)]


def test_a_gpu_whose_memory_is_a_numa_node_has_c2c():
    topology = gx.parse("GPU0 CPU Affinity NUMA Affinity GPU NUMA ID\nGPU0 X 0-71 0,2-8 1\n").topology
    assert [(link.a, link.b) for link in topology.links if link.kind == "c2c"] == [("numa0", "gpu0")]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace("\t", "", 9),
        lambda text: re.sub(r"(?<=[A-Z]{3})\t(?=[A-Z])", "", text),
        lambda text: text.split("\n", 1)[1],
        lambda text: " ".join(text.split()),
        lambda text: re.sub(r"(?m)^((?:[^\t\n]*\t){4})", "\\1\n", text),
        lambda text: re.sub(r"(?m)^(.*\t.*)$", lambda line: "| " + line[1].replace("\t", " | ") + " |", text),
    ],
    ids=["fused header", "fused cells", "no header", "one line", "wrapped", "Markdown table"],
)
def test_reshaped_tables_read_alike(damage):
    assert gx.parse(damage(TWO_SOCKETS)).topology == gx.parse(TWO_SOCKETS).topology


def test_a_lost_cell_is_taken_from_its_mirror_with_a_warning():
    snapshot = gx.parse(TWO_SOCKETS.replace("PXB\t", "", 1))
    assert (snapshot.topology.relation(0, 2), snapshot.topology.relation(0, 3)) == ("PXB", "SYS")
    assert "damaged" in snapshot.notes[0]


def test_a_contradiction_is_left_unstated():
    snapshot = gx.parse(topo(["X PIX", "SYS X"]))
    assert not snapshot.topology.stated_relations
    assert "contradicts" in snapshot.notes[1]


def test_peer_access_is_one_way_and_has_a_reason():
    topology = gx.parse(PEERS).topology
    assert (topology.can_access(2, 3), topology.can_access(3, 2)) == (False, True)
    assert "chipset" in topology.peering(0, 2).reason


@pytest.mark.parametrize(("flag", "access", "atomics"), [("r", False, None), ("n", None, None), ("a", None, False)])
def test_the_command_says_what_a_refusal_means(flag, access, atomics):
    peering = gx.parse(f"$ nvidia-smi topo -p2p {flag}\n" + peer_table("X NS", "NS X")).topology.peering(0, 1)
    assert (peering.access, peering.atomics) == (access, atomics)
