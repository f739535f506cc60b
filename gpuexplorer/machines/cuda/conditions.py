"""Recording each GPU's conditions while a run loads it."""

import time
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.health import NvlinkErrors
from gpuexplorer.core.parts import Gpu, Link, LinkKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.drivers.errors import UnavailableError
from gpuexplorer.machines.discovery.facts import Facts, answer_or_none
from gpuexplorer.machines.discovery.health import read_health
from gpuexplorer.machines.discovery.kmsg import Kmsg
from gpuexplorer.machines.discovery.links import reread_pcie_link
from gpuexplorer.machines.discovery.sysfs import Sysfs

if TYPE_CHECKING:
    from gpuexplorer.drivers.nvml import NvmlDevice

SETTLE_S = 1.2  # NVML averages utilisation over as much as a second
_IDLE_PERCENT = 10
_NVML_FIELDS = ("sm_clock_mhz", "throttle_reasons", "pcie_replays", "other_processes", "busy_percent", "fabric")


class ConditionsRecorder:
    def __init__(
        self, topology: Topology, devices: "Mapping[int, NvmlDevice]", sysfs: Sysfs, kmsg: Kmsg | None = None
    ) -> None:
        self._topology, self._devices, self._sysfs = topology, devices, sysfs
        self._facts: dict[int, Facts] = {}
        self._replays_before: dict[int, int | None] = {}
        self._nvlink_errors_before: dict[int, tuple[NvlinkErrors, ...] | None] = {}
        self._kmsg = kmsg or Kmsg(sysfs.root)
        self._last_load_s = -SETTLE_S

    def before_load(self, gpu: Gpu, *, has_context: bool) -> None:
        if gpu.index in self._facts:
            return
        facts = self._facts[gpu.index] = Facts()
        facts.ask("iommu", partial(self._sysfs.iommu, gpu.bus_id or ""))
        facts.ask("acs_redirects", partial(self._sysfs.acs_redirects, gpu.bus_id or ""))
        if not (device := self._devices.get(gpu.index)):
            facts.unknown |= dict.fromkeys(_NVML_FIELDS, "NVML does not list this GPU.")
            return
        self._replays_before[gpu.index] = answer_or_none(device.pcie_replays)
        self._nvlink_errors_before[gpu.index] = answer_or_none(device.nvlink_errors)
        facts.ask("fabric", device.fabric)
        # Counted, because in a container NVML's process ids are not ours.
        others = facts.ask("other_processes", lambda: max(device.compute_processes() - has_context, 0))
        if (facts.ask("busy_percent", device.busy_percent) or 0) > _IDLE_PERCENT and others:
            time.sleep(max(self._last_load_s + SETTLE_S - time.monotonic(), 0))  # the load may have been ours
            facts.ask("busy_percent", device.busy_percent)

    def under_load(self, gpu: Gpu, *, over_pcie: bool) -> None:
        """Called between samples; a GPU stays in its working state for far longer than that."""
        facts, device = self._facts[gpu.index], self._devices.get(gpu.index)
        if over_pcie and "pcie_path" not in facts.known:
            facts.known["pcie_path"] = self._pcie_path(gpu, device)
        if device:
            earlier = dict(facts.known)
            if clock_mhz := facts.ask("sm_clock_mhz", device.sm_clock_mhz):
                facts.known["sm_clock_mhz"] = min(clock_mhz, earlier.get("sm_clock_mhz", clock_mhz))
            if (reasons := facts.ask("throttle_reasons", device.throttle_reasons)) is not None:
                facts.known["throttle_reasons"] = tuple(dict.fromkeys([*earlier.get("throttle_reasons", ()), *reasons]))

    def end_run(self) -> tuple[Conditions, ...]:
        events = self._kmsg.events() if self._facts else None
        for index, facts in self._facts.items():
            gpu = self._topology.gpu(index)
            if events is not None:
                facts.known["kernel_events"] = tuple(event for event in events if event.bus_id == gpu.bus_id)
            if index in self._devices:
                facts.ask("pcie_replays", partial(self._new_replays, index))
                health = read_health(self._devices[index])
                facts.known["health"] = None if health == gpu.health else health
                facts.known["nvlink_errors"] = _growth(self._nvlink_errors_before[index], health.nvlink_errors)
        finished, self._facts, self._last_load_s = self._facts, {}, time.monotonic()
        return tuple(Conditions(index, unknown=each.unknown, **each.known) for index, each in sorted(finished.items()))

    def _new_replays(self, index: int) -> int:
        now, before = self._devices[index].pcie_replays(), self._replays_before[index]
        if before is None:
            raise UnavailableError("The counter could not be read before the run.")
        return max(now - before, 0)

    def _pcie_path(self, gpu: Gpu, device: "NvmlDevice | None") -> tuple[Link, ...]:
        topology = self._topology
        return tuple(
            reread_pcie_link(
                link, self._sysfs, getattr(topology.parts[part], "bus_id", None), device if part == gpu.id else None
            )
            for part in (gpu.id, *topology.pcie_ancestors(gpu.id))
            for link in topology.links_of(part)
            if link.kind is LinkKind.PCIE and link.b == part
        )


def _growth(
    before: tuple[NvlinkErrors, ...] | None, after: tuple[NvlinkErrors, ...] | None
) -> tuple[NvlinkErrors, ...] | None:
    if before is None or after is None:
        return None
    earlier = {each.link: each.counts for each in before}
    grown = (
        NvlinkErrors(
            each.link,
            *(max(now - then, 0) for now, then in zip(each.counts, earlier.get(each.link, (0, 0, 0)), strict=True)),
        )
        for each in after
    )
    return tuple(each for each in grown if any(each.counts))
