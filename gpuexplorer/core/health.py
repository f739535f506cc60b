"""What the driver counts and logs of a GPU's faults. `None` always means unknown."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec.structs import asdict

from gpuexplorer.core.record import Record


class NvlinkErrors(Record, frozen=True):
    """The error counters of one NVLink."""

    link: int
    replays: int = 0  # packets that were sent again
    recoveries: int = 0  # times that the link had to train again
    crc_errors: int = 0  # or on NVLink 5, symbol errors

    @property
    def counts(self) -> tuple[int, int, int]:
        return self.replays, self.recoveries, self.crc_errors


class GpuHealth(Record, frozen=True):
    """Counters run from the driver's start or the GPU's last reset, unless they say `lifetime`."""

    ecc_errors: int | None = None  # only uncorrectable ones, here and below
    lifetime_ecc_errors: int | None = None
    lifetime_sram_errors: int | None = None
    sram_threshold_exceeded: bool | None = None
    remapped_rows: int | None = None  # for uncorrectable errors
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retired_pages: int | None = None  # before Ampere, pages are retired and no rows remapped
    retirement_pending: bool | None = None
    needs_reset: bool | None = None
    pcie_replays: int | None = None
    nvlink_errors: tuple[NvlinkErrors, ...] | None = None  # of the links that have any
    nvlink_wire_gbps: tuple[float, ...] | None = None  # of each link that is up, with its line code
    fabric: str | None = None  # as in `Conditions`
    unlisted: bool | None = None  # it is on the bus, and missing from the driver's list


def worst_health(readings: Iterable[GpuHealth | None]) -> GpuHealth | None:
    """One GPU's health from several readings, so that a good one never hides a bad one."""
    known = [asdict(each) for each in readings if each]
    if not known:
        return None
    stated = {
        field: [each[field] for each in known if each[field] is not None] for field in GpuHealth.__struct_fields__
    }
    fabric = min(stated.pop("fabric"), key=lambda state: state == "completed", default=None)
    errors = max(stated.pop("nvlink_errors"), key=lambda links: sum(sum(each.counts) for each in links), default=None)
    rates = min(stated.pop("nvlink_wire_gbps"), key=sum, default=None)
    counts = {field: max(values, default=None) for field, values in stated.items()}
    return GpuHealth(**counts, fabric=fabric, nvlink_errors=errors, nvlink_wire_gbps=rates)


class EventKind(StrEnum):
    XID = "xid"
    SXID = "sxid"  # an NVSwitch's
    INIT_FAILED = "init_failed"  # RmInitAdapter


class KernelEvent(Record, frozen=True):
    """All of a kernel log's lines that report one error of one device."""

    kind: EventKind
    bus_id: str | None  # only a model's GPUs have none
    code: int = 0
    link: int | None = None
    fatal: bool | None = None  # where the line says
    count: int = 1
    uuid: str | None = None
    serial: str | None = None
    before_reload: bool = False  # the driver has been loaded again since the last one, as after a reboot
    age_s: float | None = None  # of the last one, if the log was read on its own machine
    gpu: int | None = None  # where the source knows it outright

    @property
    def key(self) -> tuple[EventKind, str | int | None, int, int | None, bool | None]:
        return self.kind, self.bus_id or self.gpu, self.code, self.link, self.fatal


def distinct_events(events: Iterable[KernelEvent]) -> tuple[KernelEvent, ...]:
    """Of logs that overlap. The first is kept, unless only a later one has it since the driver's last load."""
    kept: dict[object, KernelEvent] = {}
    for event in events:
        if kept.setdefault(event.key, event).before_reload and not event.before_reload:
            kept[event.key] = event
    return tuple(kept.values())
