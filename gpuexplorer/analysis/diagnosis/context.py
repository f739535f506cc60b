"""The diagnosis context: a snapshot and the lookups that all checks share."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, reduce

from msgspec.structs import replace

from gpuexplorer.analysis.comparison import worst_of_repeats
from gpuexplorer.analysis.diagnosis.codes import CODES
from gpuexplorer.analysis.diagnosis.findings import DeviceIdentity, Finding, Severity
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.ends import ALL, gpu_end, gpu_index
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.health import worst_health
from gpuexplorer.core.measurement import Cell, Measurement
from gpuexplorer.core.parts import Bridge, BridgeKind, Gpu, Link, LinkKind, NumaNode, is_numbered
from gpuexplorer.core.probe_info import Ends
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.formats.graph_merging import filled
from gpuexplorer.routing.completion import completed
from gpuexplorer.routing.inferred_nvlinks import states_nvlinks
from gpuexplorer.routing.routes import paths_as_built

_BUS_ID = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


class Context:
    """`topology` is the machine as it is. `routing` assumes that every link has its maximum width."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = replace(snapshot, measurements=worst_of_repeats(snapshot.measurements))
        self.origins = snapshot.origins
        self.stated = snapshot.topology
        self.topology = completed(self.stated)
        self.gpus = {gpu.id: gpu for gpu in self.topology.gpus}
        self.probes = {probe.name: probe for probe in snapshot.probes}
        recorded = group_values((gpu_end(each.gpu), each) for each in snapshot.conditions)
        self.conditions = {gpu: reduce(_both, recorded[gpu]) for gpu in self.gpus if gpu in recorded}
        healths = (
            (gpu.id, [gpu.health, *(each.health for each in recorded.get(gpu.id, ()))]) for gpu in self.gpus.values()
        )
        self.health = {gpu: worst for gpu, readings in healths if (worst := worst_health(readings))}
        # A run's own events come first: they are newer, and known to be of its GPU even where bus ids repeat.
        logged = [
            replace(event, gpu=conditions.gpu)
            for conditions in self.conditions.values()
            for event in conditions.kernel_events or ()
        ]
        keys = {event.key for event in logged}
        self.kernel_events = [*logged, *(each for each in self.stated.kernel_events or () if each.key not in keys)]
        self.under_load = {link.b: link for each in self.conditions.values() for link in each.pcie_path}
        self.nvswitches = [each.id for each in self.topology.bridges if each.kind is BridgeKind.NVSWITCH]
        # A benchmark lists no NIC, and nor does nvidia-smi without an RDMA driver, as in most containers.
        self.lists_nics = bool(self.stated.nics) or any(
            link.kind is LinkKind.PCIE and not link.inferred for link in self.stated.links
        )
        self.in_vm = any(gpu.is_guest for gpu in self.gpus.values())
        self.routing = paths_as_built(self.topology)
        self.beneath: dict[str, list[str]] = defaultdict(list)  # the GPUs whose host copies pass each part
        for gpu in self.gpus:
            for hop in self.routing.climb(gpu):
                self.beneath[hop.src].append(gpu)
        self._is_excerpt = not (all(map(is_numbered, self.gpus.values())) or any(map(self.is_placed, self.gpus)))
        self.nvlinks_stated = states_nvlinks(self.stated)

    @cached_property
    def working_gpus(self) -> set[str]:
        """Those that have a figure."""
        return {gpu for cell in self.snapshot.measurements if cell.value for gpu in self.gpus_of(cell)}

    @cached_property
    def peer_cells(self) -> list[Measurement]:
        """The cells of one pair of GPUs."""
        names = {probe.name for probe in self.probes.values() if probe.ends is Ends.PEER_GPUS and not probe.contended}
        cells = (cell for cell in self.snapshot.measurements if cell.probe in names)
        return [cell for cell in cells if cell.src in self.gpus and cell.dst in self.gpus]

    def suspects_of(self, cell: Cell) -> set[str]:
        """The GPUs of a failed cell. A screen has so few partners that one which works with another is let off."""
        gpus = self.gpus_of(cell)
        return {gpu for gpu in gpus if (cell.probe, gpu) not in self._working_in_pairs} or gpus

    @cached_property
    def _working_in_pairs(self) -> set[tuple[str, str]]:
        cells = self.peer_cells if self.snapshot.is_screen else ()
        return {(cell.probe, end) for cell in cells if cell.value is not None for end in (cell.src, cell.dst)}

    def gpu_at(self, end: str) -> Gpu | None:
        index = gpu_index(end)
        return None if index is None else self.gpus.get(gpu_end(index))

    def gpus_of(self, cell: Cell) -> set[str]:
        return {gpu.id for end in (cell.src, cell.dst) if (gpu := self.gpu_at(end))}

    def involves_all(self, cell: Cell) -> bool:
        """Whether other GPUs than its ends take part in the cell's experiment."""
        probe = self.probes.get(cell.probe)
        return bool(probe and probe.contended) or ALL in (cell.src, cell.dst)

    def is_placed(self, gpu: str) -> bool:
        return self.stated.is_placed(gpu)

    def has_several_nodes(self, gpu: str) -> bool:
        home = self.topology.parts[self.routing.home(gpu)]
        return isinstance(home, NumaNode) and any(link.kind is LinkKind.CPU for link in self.topology.links_of(home.id))

    def finding(
        self,
        code: str,
        severity: Severity,
        subjects: Iterable[str],
        title: str,
        evidence: Iterable[str],
        *,
        cells: Iterable[Cell] = (),
        links: Iterable[Link] = (),
        rates_gbps: tuple[float | None, float | None] = (None, None),  # measured and expected
    ) -> Finding:
        parts = tuple(dict.fromkeys(subjects))
        keys = tuple(dict.fromkeys(cell.key for cell in cells))
        ends = tuple(dict.fromkeys((link.a, link.b) for link in links))
        confirm = self.command(code, parts)
        if severity is not Severity.INFO and self._is_excerpt and parts and parts[0] in self.gpus:
            evidence = [*evidence, f"{parts[0]} is only its place in this excerpt, and may not be nvidia-smi's number."]
        about = code, severity, parts, title, tuple(evidence), CODES[code].cause, confirm, keys, ends
        return Finding(*about, None, self.identities(parts), *rates_gbps, CODES[code].next_step)

    def identities(self, subjects: Iterable[str]) -> tuple[DeviceIdentity, ...]:
        found = (
            DeviceIdentity(part.id, part.host, *(getattr(part, field, None) for field in ("bus_id", "uuid", "serial")))
            for part in filter(None, map(self.topology.parts.get, subjects))
        )
        return tuple(each for each in found if each.bus_id or each.uuid or each.serial)

    def command(self, code: str, subjects: tuple[str, ...]) -> str:
        """Only a bus id selects a device, since CUDA and nvidia-smi number GPUs differently."""
        first = self.topology.parts.get(subjects[0]) if subjects else None
        alone = len(subjects) == 1 or isinstance(first, Bridge)
        bus_id = first.bus_id if alone and isinstance(first, Gpu | Bridge) else None
        known = bus_id and _BUS_ID.fullmatch(bus_id)
        gpu = f" -i {bus_id}" if known and isinstance(first, Gpu) else ""
        return CODES[code].confirm.format(gpu=gpu, slot=f" -s {bus_id}" if known else "")


def _both(earlier: Conditions, later: Conditions) -> Conditions:
    return replace(
        filled(later, earlier), pcie_path=later.pcie_path or earlier.pcie_path, unknown=earlier.unknown | later.unknown
    )
