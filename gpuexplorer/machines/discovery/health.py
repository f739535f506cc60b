"""A GPU's error counters and flags, from NVML."""

from typing import TYPE_CHECKING

from gpuexplorer.core.health import GpuHealth
from gpuexplorer.machines.discovery.facts import Facts

if TYPE_CHECKING:
    from gpuexplorer.drivers.nvml import NvmlDevice


def read_health(device: "NvmlDevice") -> GpuHealth:
    """What a GPU does not count stays unknown."""
    facts = Facts()
    for field in (
        *("ecc_errors", "lifetime_ecc_errors", "lifetime_sram_errors", "sram_threshold_exceeded"),
        *("remapped_rows", "remap_pending", "remap_failed", "retired_pages", "retirement_pending"),
        *("needs_reset", "pcie_replays", "nvlink_errors", "fabric"),
    ):
        facts.ask(field, getattr(device, field))
    return GpuHealth(**facts.known)
