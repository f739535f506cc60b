"""Reading the file that `Snapshot.save` writes."""

from collections import Counter

import msgspec

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.snapshot import FORMAT_NAME, FORMAT_VERSION, Snapshot
from gpuexplorer.core.topology import MAX_GPUS, Part
from gpuexplorer.core.upgrade import upgraded

AS_SAVED = f'{{"format":"{FORMAT_NAME}","version":{FORMAT_VERSION},'.encode()  # how `Snapshot.save` starts a file


class _Header(msgspec.Struct):
    format: str
    version: int


def decode_snapshot(content: str | bytes) -> Snapshot:
    """The snapshot in a file's contents, checked so that no view meets a dangling name."""
    try:
        as_saved = content[: len(AS_SAVED)] == AS_SAVED
        header = _Header(FORMAT_NAME, FORMAT_VERSION) if as_saved else msgspec.json.decode(content, type=_Header)
        if header.format != FORMAT_NAME or header.version < 1:
            raise ExplorerError(f"This is not a gpuexplorer snapshot: it says {header.format!r} {header.version}.")
        if header.version > FORMAT_VERSION:
            raise ExplorerError(
                f"This snapshot has format version {header.version}, and this gpuexplorer reads up to "
                f"{FORMAT_VERSION}. Upgrade gpuexplorer to open it."
            )
        snapshot = msgspec.json.decode(content, type=Snapshot)
    except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        raise ExplorerError(f"This snapshot is damaged: {error}.") from error
    _check_names(snapshot)
    return upgraded(snapshot)


def _check_names(snapshot: Snapshot) -> None:
    topology = snapshot.topology
    if len(topology.gpus) > MAX_GPUS:
        raise ExplorerError(f"This snapshot has {len(topology.gpus):,} GPUs; the limit is {MAX_GPUS:,}.")
    if odd := [gpu.index for gpu in topology.gpus if not 0 <= gpu.index < MAX_GPUS]:
        raise ExplorerError(f"This snapshot has a GPU numbered {odd[0]}; numbers run from 0 to {MAX_GPUS - 1}.")
    parts: tuple[Part, ...] = (*topology.gpus, *topology.numa_nodes, *topology.nics, *topology.bridges)
    if repeated := [name for name, count in Counter(part.id for part in parts).items() if count > 1]:
        raise ExplorerError(f"This snapshot is damaged: it lists {repeated[0]} twice.")
    if missing := {end for link in topology.links for end in (link.a, link.b)} - topology.parts.keys():
        raise ExplorerError(f"This snapshot is damaged: a link ends at {min(missing)}, which it does not list.")
    if missing := {each.probe for each in snapshot.measurements} - {probe.name for probe in snapshot.probes}:
        raise ExplorerError(f"This snapshot is damaged: it does not describe the probe {min(missing)}.")
    for reading in snapshot.readings:
        if reading.snapshot.readings:
            raise ExplorerError("This snapshot is damaged: one of its readings has readings of its own.")
        _check_names(reading.snapshot)
