"""The rows of a part's card that say what state it is in."""

from collections.abc import Iterator

from gpuexplorer.analysis.diagnosis.health import nvlink_error_words
from gpuexplorer.analysis.diagnosis.xids import event_name, event_times, is_of_hardware
from gpuexplorer.core.health import GpuHealth, KernelEvent
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.topology import Part, Topology
from gpuexplorer.core.units import counted
from gpuexplorer.views.topology.wording import joined

_MOST_LISTED = 6

Fact = tuple[str, str]


def health_facts(topology: Topology, part: Part) -> tuple[list[Fact], list[Fact]]:
    """Those that may be a fault, which lead the card, and the rest."""
    logged = [event for event in topology.kernel_events or () if topology.part_of(event) == part.id]
    rows = [("Kernel log", _events(logged), True)] if logged else []
    if isinstance(part, Gpu) and part.health:
        rows += _rows(part.health)
    return [row[:2] for row in rows if row[2]], [row[:2] for row in rows if row[1] and not row[2]]


def state_tag(topology: Topology, part: Part) -> str | None:
    """The few letters that a GPU's box has in place of its model."""
    if not isinstance(part, Gpu):
        return None
    health = part.health or GpuHealth()
    events = (
        each for each in topology.kernel_events or () if is_of_hardware(each) and topology.part_of(each) == part.id
    )
    tags = {
        "remap failed": health.remap_failed,
        "ECC errors": health.ecc_errors or health.sram_threshold_exceeded,
        "needs a reset": health.remap_pending or health.retirement_pending or health.needs_reset,
        **{f"Xid {event.code}": True for event in events},
    }
    return next((tag for tag, applies in tags.items() if applies), None)


def log_facts(topology: Topology) -> Iterator[Fact]:
    """For the machine's card: the events that no part has."""
    if topology.kernel_events == ():
        yield "Kernel log", "no Xid"
    unplaced = [event for event in topology.kernel_events or () if not topology.part_of(event)]
    for address in list(dict.fromkeys(event.bus_id for event in unplaced))[:_MOST_LISTED]:
        yield "Kernel log", f"{address}: {_events([event for event in unplaced if event.bus_id == address])}"


def _events(events: list[KernelEvent]) -> str:
    return _first([", ".join([event_name(event), *event_times(event)]) for event in events])


def _first(items: list[str]) -> str:
    return "; ".join([*items[:_MOST_LISTED], *[f"{len(items) - _MOST_LISTED} more"] * (len(items) > _MOST_LISTED)])


def _rows(health: GpuHealth) -> Iterator[tuple[str, str, bool]]:
    def number(count: int | None, words: str) -> str | None:
        return None if count is None else f"{count:,} {words}"

    def flags(**named: bool | None) -> list[str]:
        return [name.replace("_", " ") for name, is_set in named.items() if is_set]

    sram = health.lifetime_sram_errors and number(health.lifetime_sram_errors, "of those in SRAM")
    over = flags(over_the_limit=health.sram_threshold_exceeded)
    counts = number(health.ecc_errors, "since reset"), number(health.lifetime_ecc_errors, "in its life"), sram
    yield "Uncorrectable ECC", joined(", ", *counts, *over), bool(health.ecc_errors or over)
    remaps = flags(pending=health.remap_pending, failed=health.remap_failed)
    yield "Remapped rows", joined(", ", _count(health.remapped_rows), *remaps), bool(remaps)
    retirements = flags(pending=health.retirement_pending)
    yield "Retired pages", joined(", ", _count(health.retired_pages), *retirements), bool(retirements)
    if health.nvlink_errors is not None:
        links = [f"link {each.link}: {nvlink_error_words(each)}" for each in health.nvlink_errors]
        yield "NVLink errors", _first(links) or "none", bool(links)
    if health.pcie_replays is not None:
        yield "PCIe errors", f"{counted(health.pcie_replays, 'replay')} since reset", False
    yield "Fabric", health.fabric or "", health.fabric not in (None, "completed")
    yield "Needs a reset", "yes" if health.needs_reset else "", bool(health.needs_reset)


def _count(count: int | None) -> str | None:
    return None if count is None else f"{count:,}"
