"""Merging several outputs into one machine."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.health import distinct_events
from gpuexplorer.core.measurement import Measurement, Origin
from gpuexplorer.core.parts import Peering
from gpuexplorer.core.snapshot import Reading, ReadingKind, Snapshot, Source
from gpuexplorer.core.topology import Topology
from gpuexplorer.formats.alignment import Alignment
from gpuexplorer.formats.graph_merging import filled, merge_graphs, stated_relations


def merge(readings: Sequence[Reading]) -> Snapshot:
    """Outputs that disagree on what the machine is are an error. Lesser differences become notes."""
    if len(readings) == 1 and readings[0].kind is ReadingKind.SNAPSHOT:
        return readings[0].snapshot
    alignment = Alignment(readings)
    notes, gpus, aligned = [*named_notes(readings), *alignment.notes], alignment.gpus, alignment.readings
    snapshots = [reading.snapshot for reading in aligned]
    topologies = [snapshot.topology for snapshot in snapshots]
    logs = [each.kernel_events for each in topologies if each.kernel_events is not None]
    topology = replace(
        merge_graphs(gpus, aligned),
        peerings=_peerings(aligned, notes),
        ranks=next((each.ranks for each in topologies if each.ranks), ()),
        driver_version=_one_of("driver versions", (each.driver_version for each in topologies), notes),
        cuda_version=_one_of("CUDA versions", (each.cuda_version for each in topologies), notes),
        notes=tuple(dict.fromkeys(note for each in topologies for note in each.notes)),
        gpus_hidden=_gpus_hidden(aligned),
        kernel_events=distinct_events(chain(*logs)) if logs else None,
    )
    return Snapshot(
        topology=_on_one_host(topology, topologies, notes),
        measurements=_measurements(snapshots, notes),
        probes=tuple({probe.name: probe for snapshot in snapshots for probe in snapshot.probes}.values()),
        sources=tuple(_sources(readings)),
        notes=tuple(dict.fromkeys(notes)),
        conditions=tuple(each for snapshot in snapshots for each in snapshot.conditions),
    )


def named_notes(readings: Sequence[Reading]) -> list[str]:
    """Each note after its host and its file, where there are several."""
    several_files = len({reading.file for reading in readings}) > 1
    notes = []
    for reading in readings:
        file = reading.file if several_files and reading.kind is not ReadingKind.SNAPSHOT else None
        place = ", ".join(filter(None, [file, *(source.host for source in reading.snapshot.sources[:1])]))
        notes += [f"{place}: {note}" if place else note for note in reading.snapshot.notes]
    return notes


def can_merge(readings: Sequence[Reading], *, whole: bool = False) -> bool:
    """With `whole`, none of them may be left out."""
    try:
        stated_relations((alignment := Alignment(readings)).readings)
    except ExplorerError:
        return False
    return not (whole and alignment.left_out)


def _gpus_hidden(readings: Sequence[Reading]) -> bool | None:
    most = max(len(each.snapshot.topology.gpus) for each in readings)
    whole = [
        each for each in readings if each.kind is not ReadingKind.PARTIAL and len(each.snapshot.topology.gpus) == most
    ]
    topologies = [each.snapshot.topology for each in whole or readings]
    answers = {each.gpus_hidden for each in topologies if each.gpus} or {each.gpus_hidden for each in topologies}
    return False if False in answers else None if None in answers else True


def _peerings(readings: Sequence[Reading], notes: list[str]) -> tuple[Peering, ...]:
    """CUDA's result overrides nvidia-smi's tables. Among equal sources, one report of access is enough."""
    merged: dict[tuple[int, int], Peering] = {}
    said_by_cuda = set()
    conflicting = set()
    for reading in sorted(readings, key=lambda reading: reading.kind is ReadingKind.NVIDIA_SMI):
        by_cuda = reading.kind is not ReadingKind.NVIDIA_SMI
        for new in reading.snapshot.topology.peerings:
            pair = new.src, new.dst
            old = merged.setdefault(pair, new)
            if old is not new:
                if {old.access, new.access} == {True, False}:
                    conflicting.add(pair)
                wins = old.access is None or (new.access and (by_cuda or pair not in said_by_cuda))
                both = filled(new, old) if wins else filled(old, new)
                merged[pair] = replace(both, reason=None) if both.access else both
            if by_cuda and new.access is not None:
                said_by_cuda.add(pair)
    if conflicting:
        src, dst = min(conflicting)
        verdict = "has" if merged[src, dst].access else "lacks"
        notes.append(
            f"The outputs disagree on peer access for {len(conflicting)} pairs: gpu{src} {verdict} it to gpu{dst} here."
        )
    return tuple(merged.values())


def _measurements(snapshots: Sequence[Snapshot], notes: list[str]) -> tuple[Measurement, ...]:
    """Repeats that differ are all kept, since dropping or averaging one would hide a change."""
    cells = tuple(dict.fromkeys(cell for snapshot in snapshots for cell in snapshot.measurements))
    repeated = [key[0] for key, count in Counter(cell.key for cell in cells).items() if count > 1]
    if repeated:
        notes.append(f"{len(repeated)} cells, as in {repeated[0]}, have figures from more than one run. All are kept.")
    origins = {origin for snapshot in snapshots for origin in snapshot.origins}
    if Origin.MODELLED in origins and len(origins) > 1:
        notes.append("This mixes a modelled machine with a real one. Each figure says which it is from.")
    return cells


def _sources(readings: Sequence[Reading]) -> Iterator[Source]:
    seen = set()
    for source in (source for reading in readings for source in reading.snapshot.sources):
        if (identity := (source.label, source.tool, source.created, source.host, source.gaps)) not in seen:
            seen.add(identity)
            yield source


def _one_of(what: str, values: Iterable[str | None], notes: list[str]) -> str | None:
    stated = list(dict.fromkeys(filter(None, values)))
    if len(stated) > 1:
        notes.append(f"The outputs name different {what}: {stated[0]} and {stated[1]}. The first is kept.")
    return next(iter(stated), None)


def _on_one_host(topology: Topology, topologies: Sequence[Topology], notes: list[str]) -> Topology:
    """Where one output names the only host, the parts from the others are on it too."""
    if len(topologies) == 1 or any(len({gpu.host for gpu in each.gpus}) > 1 for each in topologies):
        return topology
    host = _one_of("hosts", (part.host for each in topologies for part in each.parts.values()), notes)
    return replace(
        topology,
        gpus=tuple(replace(part, host=host) for part in topology.gpus),
        numa_nodes=tuple(replace(part, host=host) for part in topology.numa_nodes),
        nics=tuple(replace(part, host=host) for part in topology.nics),
        bridges=tuple(replace(part, host=host) for part in topology.bridges),
    )
