"""What every reader returns, and the small pieces that all of them need."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from msgspec.structs import replace

from gpuexplorer.core.collectives import NcclSetup
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.error_text import cause_in, driver_code_in
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.measurement import Measurement, Origin
from gpuexplorer.core.probe_info import ProbeInfo
from gpuexplorer.core.snapshot import Reading, ReadingKind, Snapshot, Source
from gpuexplorer.core.topology import MAX_GPUS, Topology

_MAX_QUOTE_CHARS = 200


def imported(
    kind: ReadingKind,
    label: str,
    tool: str,
    topology: Topology,
    measurements: Iterable[Measurement] = (),
    probes: Iterable[ProbeInfo] = (),
    notes: Iterable[str] = (),
    gaps: Iterable[str] = (),
    origin: Origin = Origin.IMPORTED,
    nccl: NcclSetup | None = None,
) -> Reading:
    """`gaps` say what is cut off or damaged. They are shown as notes too."""
    cells = tuple(measurements)
    used = {cell.probe for cell in cells}
    described = tuple({probe.name: probe for probe in probes if probe.name in used}.values())
    source = Source(origin, label, tool, gaps=tuple(dict.fromkeys(gaps)), nccl=nccl)
    all_notes = tuple(dict.fromkeys([*source.gaps, *notes]))
    return Reading(kind, Snapshot(topology, cells, described, (source,), all_notes), label)


def partial_reading(
    label: str,
    tool: str,
    topology: Topology,
    *,
    conditions: Iterable[Conditions] = (),
    notes: Iterable[str] = (),
    gaps: Iterable[str] = (),
) -> Reading:
    """State without figures."""
    reading = imported(ReadingKind.PARTIAL, label, tool, topology, notes=notes, gaps=gaps)
    return replace(reading, snapshot=replace(reading.snapshot, conditions=tuple(conditions)))


def with_gap(reading: Reading, gap: str) -> Reading:
    snapshot = reading.snapshot
    sources = tuple(replace(source, gaps=(*source.gaps, gap)) for source in snapshot.sources)
    return replace(reading, snapshot=replace(snapshot, sources=sources, notes=(*snapshot.notes, gap)))


def as_stopped(reading: Reading) -> Reading:
    sources = tuple(replace(source, stopped=True) for source in reading.snapshot.sources)
    return replace(reading, snapshot=replace(reading.snapshot, sources=sources))


def with_cause(cell: Measurement, message: str) -> Measurement:
    """A failed cell, with what the tool's message says of the cause."""
    return replace(cell, cause=cause_in(message), driver_code=driver_code_in(message))


def on_host(reading: Reading, host: str) -> Reading:
    sources = tuple(replace(source, host=host) for source in reading.snapshot.sources)
    return replace(reading, snapshot=replace(reading.snapshot, sources=sources))


def check_gpu_count(count: int) -> None:
    if count > MAX_GPUS:
        raise ExplorerError(f"It has more than {MAX_GPUS:,} GPUs, which is the limit.")


def gpu_number(digits: str) -> int:
    check_gpu_count(int(digits) + 1)
    return int(digits)


def quoted(message: str) -> str:
    """A tool's own message, short and printable enough to repeat."""
    words = " ".join("".join(filter(str.isprintable, word)) for word in message[: 2 * _MAX_QUOTE_CHARS].split())
    return words if len(words) <= _MAX_QUOTE_CHARS else words[:_MAX_QUOTE_CHARS] + "..."


def runs(lines: Sequence[str], banner: re.Pattern[str]) -> list[tuple[str, Sequence[str]]]:
    """The lines, split before each banner, each part with the lines just above it, where its command may be."""
    starts = sorted({0, len(lines), *(at for at, line in enumerate(lines) if banner.search(line))})
    return [("\n".join(lines[max(start - 3, 0) : start]), lines[start:end]) for start, end in pairwise(starts)]
