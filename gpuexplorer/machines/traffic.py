"""Reading the GPUs' live counters."""

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from gpuexplorer.core.traffic import Traffic
from gpuexplorer.core.units import BYTES_PER_GB
from gpuexplorer.drivers.loading import open_cuda, open_nvml
from gpuexplorer.machines.discovery.facts import Facts, attempt
from gpuexplorer.machines.discovery.gpus import GpuFinder
from gpuexplorer.machines.discovery.sysfs import Sysfs

if TYPE_CHECKING:
    from gpuexplorer.drivers.nvml import NvmlDevice


class TrafficReader:
    def __init__(self, devices: "Mapping[int, NvmlDevice]") -> None:
        self._devices = devices
        self._counters: dict[tuple[int, bool], tuple[float, int]] = {}

    def read(self) -> tuple[Traffic, ...]:
        with ThreadPoolExecutor() as threads:  # each PCIe counter blocks while it counts
            return tuple(threads.map(self._read_one, self._devices))

    def _read_one(self, index: int) -> Traffic:
        device, facts = self._devices[index], Facts()
        for way, inward in (("in", True), ("out", False)):
            facts.ask(f"pcie_{way}_gbps", partial(device.pcie_gbps, inward=inward))
            facts.ask(f"nvlink_{way}_gbps", partial(self._nvlink_gbps, index, inward))
        for field in ("sm_clock_mhz", "memory_clock_mhz", "pcie_generation", "pcie_width", "throttle_reasons"):
            facts.ask(field, getattr(device, field))
        return Traffic(index, unknown=facts.unknown, **facts.known)

    def _nvlink_gbps(self, index: int, inward: bool) -> float | None:
        """The rate since the last reading; None at the first."""
        now_s, total_bytes = time.monotonic(), self._devices[index].nvlink_bytes(inward=inward)
        before = self._counters.get((index, inward))
        self._counters[index, inward] = now_s, total_bytes
        return None if before is None else max(total_bytes - before[1], 0) / (now_s - before[0]) / BYTES_PER_GB


def open_traffic_reader() -> TrafficReader:
    """GPUs are numbered as discovery numbers them. No context is made, so no GPU memory is taken."""
    nvml, sysfs = open_nvml(), Sysfs()
    found = GpuFinder(attempt(open_cuda), nvml, sysfs, sysfs.numa_nodes(""), "").find().gpus
    return TrafficReader({each.gpu.index: each.nvml for each in found if each.nvml})
