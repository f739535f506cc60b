import pytest

from gpuexplorer.core.parts import Gpu, Link, LinkKind
from gpuexplorer.routing.hardware import find_gpu_spec, link_gbps, memory_peak_gbps
from gpuexplorer.routing.hardware_table import hardware_table


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("NVIDIA H100 PCIe", "H100 PCIe"),
        ("GH100 [H100 SXM5 80GB]", "H100"),
        ("NVIDIA H20-3e", "H20 3e"),
        ("NVIDIA GH200 480GB", "GH200"),
        ("NVIDIA GH200 144G HBM3e", "GH200 144GB"),
        ("HGX GB200", "GB200"),
        ("NVIDIA A100-SXM4-40GB", "A100"),
        ("NVIDIA A100-SXM-80GB", "A100 80GB"),
        ("NVIDIA A100-PCIE-40GB", "A100 PCIe"),
        ("NVIDIA A100 80GB PCIe", "A100 PCIe 80GB"),
        ("NVIDIA A800-SXM4-80GB", "A800"),
        ("NVIDIA A10-24Q", "A10"),
        ("Tesla V100-SXM2-16GB", "V100 SXM2"),
        ("Tesla V100-SXM3-32GB-H", "V100 SXM3 32GB"),
        ("Tesla V100-PCIE-32GB", "V100 32GB"),
        ("Tesla V100S-PCIE-32GB", "V100S"),
        ("Tesla K40m", "K40"),
        ("rtx3090ti", "RTX 3090 Ti"),
        ("NVIDIA GeForce RTX 4090 D", "RTX 4090"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "RTX 4070 Ti SUPER"),
        ("NVIDIA RTX A6000", "A6000"),
        ("Quadro RTX 6000", "Quadro RTX 6000"),
        ("NVIDIA RTX 6000 Ada Generation", "RTX 6000 Ada"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX PRO 6000"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX PRO 6000 Server"),
        ("TITAN X (Pascal)", "TITAN X"),
        ("GeForce GTX TITAN X", "GTX TITAN X"),
    ],
)
def test_a_name_finds_its_row(name, row):
    assert find_gpu_spec(name).name == row


@pytest.mark.parametrize(
    "name", [None, "", "NVIDIA Graphics Device", "GeForce RTX 4090 Laptop GPU", "RTX 3050 Ti", "A1000"]
)
def test_another_product_is_not_mistaken_for_a_listed_one(name):
    assert find_gpu_spec(name) is None


def test_no_row_hides_another():
    assert [spec.name for spec in hardware_table().gpus if find_gpu_spec(spec.name) != spec] == []


def test_every_row_cites_listed_sources_and_every_source_is_cited():
    table = hardware_table()
    links = [row for rows in table.links.values() for row in rows.values()]
    rows = [*links, *table.hosts.values(), *table.engines.values(), table.memory, table.messages, *table.gpus]
    rows.append(table.collectives)
    assert all(row.sources for row in rows)
    assert {source for row in rows for source in row.sources} == set(table.sources)


@pytest.mark.parametrize(
    ("kind", "fields", "gbps"),
    [
        (LinkKind.PCIE, {"generation": 3, "width": 16}, 15.75),
        (LinkKind.PCIE, {"generation": 1, "max_generation": 5, "width": 16}, 63.0),
        (LinkKind.PCIE, {"generation": 4, "width": 4, "max_width": 16}, 7.88),
        (LinkKind.PCIE, {"generation": 6, "width": 16}, 121),
        (LinkKind.PCIE, {"generation": 4, "width": 255}, None),
        (LinkKind.PCIE, {"generation": 4, "width": 0}, None),
        (LinkKind.PCIE, {"width": 16}, None),
        (LinkKind.NVLINK, {"generation": 1, "width": 4}, 80),
        (LinkKind.NVLINK, {"generation": 4, "width": 18}, 450),
        (LinkKind.NVLINK, {"generation": 5, "width": 18}, 900),
        (LinkKind.NVLINK, {"generation": 4, "width": 0, "max_width": 4}, 0),
        (LinkKind.C2C, {"width": 10}, 450),
        (LinkKind.CPU, {"stated_gbps": 38.4}, 38.4),
        (LinkKind.ON_CHIP, {}, None),
    ],
)
def test_link_ceilings_match_the_published_ones(kind, fields, gbps):
    assert link_gbps(Link("a", "b", kind, **fields)) == (gbps and pytest.approx(gbps, rel=1e-3))


def test_the_memory_peak_prefers_what_the_device_reports():
    assert memory_peak_gbps(Gpu(0, "A100", memory_bus_bits=5120, memory_clock_mhz=2619)) == pytest.approx(3352, abs=1)
    assert memory_peak_gbps(Gpu(0, "A100")) == 1555
    assert memory_peak_gbps(Gpu(0)) is None
