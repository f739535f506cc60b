"""The rows of `hardware.toml`, which says what each column means and where each figure comes from."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

from gpuexplorer.core.parts import LinkKind
from gpuexplorer.core.record import Record


class SourcedRow(Record, frozen=True, forbid_unknown_fields=True):
    sources: tuple[str, ...]


class LinkSpec(SourcedRow, frozen=True):
    gbps: float
    share: float
    latency_ns: float


class HostSpec(SourcedRow, frozen=True):
    memory_gbps: float
    read_share: float
    write_share: float
    link_gbps: float
    peer_link_gbps: float
    root_peer_share: float
    staged_share: float


class EngineSpec(SourcedRow, frozen=True):
    share: float
    startup_us: float
    pcie_backflow: float
    read_backflow: float


class MemorySpec(SourcedRow, frozen=True):
    gpu_share: float
    gpu_one_way_share: float
    gpu_clock_ghz: float
    sm_gbps: float
    pageable_gbps: float
    gpu_l2_speedup: float
    gpu_l1_bytes: int
    gpu_latencies_ns: tuple[float, ...]
    cpu_cache_bytes: tuple[int, ...]
    cpu_latencies_ns: tuple[float, ...]
    socket_latency_ns: float
    remote_share: float


class MessageSpec(SourcedRow, frozen=True):
    mpi_us: float
    mpi_gbps: float
    sum_gbps: float
    staging_us: float
    chunk_us: float
    direct_us: float
    direct_share: float
    peer_us: float
    nccl_us: float
    nccl_share: float
    network_us: float
    network_share: float
    network_gbps: dict[int, float]


class CollectiveSpec(SourcedRow, frozen=True):
    ring_shares: dict[int, float]
    nvls_shares: dict[int, float]
    nvls_least_gpus: int
    nvls_most_gpus: int
    pcie_share: float
    shm_share: float
    send_share: float
    tree_share: float
    socket_gbps: float
    ll_share: float
    base_us: tuple[float, float]
    step_us: dict[str, tuple[float, float]]
    nvls_us: float


class GpuSpec(SourcedRow, frozen=True):
    name: str
    compute_capability: str
    memory_gbps: float
    memory_gib: int
    l2_mib: float
    pcie_generation: int
    pcie_width: int = 16
    pcie_peers: bool = True  # whether the stock driver allows peer access over PCIe
    nvlink_generation: int | None = None
    nvlink_gbps: float | None = None  # of one link, where it is not the generation's
    nvlinks: int = 0  # that are always wired; an optional bridge does not count
    board: Literal["hgx", "switch", "rack", "mesh"] | None = None
    c2c_links: int = 0
    sm_count: int | None = None


class HardwareTable(Record, frozen=True):
    sources: dict[str, str]
    links: dict[LinkKind, dict[int, LinkSpec]]
    hosts: dict[str, HostSpec]
    engines: dict[str, EngineSpec]
    memory: MemorySpec
    messages: MessageSpec
    collectives: CollectiveSpec
    gpus: tuple[GpuSpec, ...]


@cache
def hardware_table() -> HardwareTable:
    table = tomllib.loads(Path(__file__).with_name("hardware.toml").read_text(encoding="utf-8"))
    gpus = []
    for family in table.pop("families"):
        models = family.pop("models")
        gpus += [{**family, **fields, "name": name} for name, fields in models.items()]
    return msgspec.convert({**table, "gpus": gpus}, HardwareTable, str_keys=True)
