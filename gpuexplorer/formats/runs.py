"""Keeping hosts and runs separate, so that one's figures never replace another's."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple

from msgspec.structs import replace

from gpuexplorer.core.grouping import grouped
from gpuexplorer.core.snapshot import Reading, ReadingKind, Snapshot
from gpuexplorer.core.topology import Topology
from gpuexplorer.formats.alignment import by_priority
from gpuexplorer.formats.merging import can_merge, merge

_MOST_OUTPUTS = 64  # of one machine; each is merged with all the others, so more start a machine of their own


class SeparateRun(NamedTuple):
    """One output's figures, with what the other outputs say of the machine that gave them."""

    name: str  # its host, its file or both
    machine: int  # the same for runs that are of one machine
    snapshot: Snapshot
    only_state: bool = False  # its machine has no other output


def combined(readings: Sequence[Reading]) -> Snapshot:
    """One snapshot. With several runs it keeps its readings, from which `separate_runs` recovers them."""
    snapshot = merge(readings)
    if len(readings) == 1:
        return snapshot
    originals = originals_of(readings)
    machines = _machines(originals)
    one_run = len(machines) == 1 and not _has_several_runs(machines[0].readings)
    return snapshot if one_run else replace(snapshot, readings=tuple(originals))


def originals_of(readings: Sequence[Reading]) -> list[Reading]:
    return [original for reading in readings for original in reading.snapshot.readings or [reading]]


def separate_runs(readings: Sequence[Reading]) -> list[SeparateRun]:
    readings = originals_of(readings)
    several_files = len({reading.file for reading in readings}) > 1
    runs = []
    numbers: dict[Hashable, int] = {}
    for machine in _machines(readings):
        number = numbers.setdefault(machine.hosts or machine, len(numbers))
        for main, snapshot in _runs_of(machine.readings):
            name = _name(machine.hosts, main.file, several_files)
            runs.append(SeparateRun(name, number, snapshot, all(map(_is_state, machine.readings))))
    alike, seen = Counter(run.name for run in runs), Counter[str]()
    for at, run in enumerate(runs):
        if alike[run.name] > 1:
            seen[run.name] += 1
            runs[at] = run._replace(name=f"{run.name} #{seen[run.name]}")
    return runs


class _Machine:
    """Outputs that could be of one machine at one time."""

    def __init__(self) -> None:
        self.readings: list[Reading] = []
        self.hosts: frozenset[str] = frozenset()
        self._uuids: frozenset[str] = frozenset()
        self._subjects: set[Hashable] = set()

    def add(self, reading: Reading) -> None:
        self.readings.append(reading)
        self.hosts = self.hosts or _hosts(reading)
        self._uuids = self._uuids or _uuids(reading)
        self._subjects |= _subjects(reading)

    def admits(self, reading: Reading) -> bool:
        hosts = _hosts(reading)
        renamed = bool(self._uuids) and self._uuids == _uuids(reading)  # as in a container
        renamed |= _is_partial(reading) and _short(hosts) == _short(self.hosts)  # syslog drops the domain
        return (
            len(self.readings) < _MOST_OUTPUTS
            and (not hosts or not self.hosts or hosts == self.hosts or renamed)
            and self._subjects.isdisjoint(_subjects(reading))
            and not any(_disagree_on_access(reading, other) for other in self.readings)
            and can_merge([*self.readings, reading], whole=True)
        )


def _machines(readings: Sequence[Reading]) -> list[_Machine]:
    """Each output joins the first machine that admits it: of its own host, else of its file or folder, else any."""
    readings = _without_copies(readings)
    machines: list[_Machine] = []
    near: dict[Hashable, list[_Machine]] = defaultdict(list, {None: machines})
    # Outputs of one kind resume the search where the last stopped, which keeps thousands of them linear.
    tried: Counter[Hashable] = Counter()
    certain: Counter[Hashable] = Counter()  # machines near each place, without state that merely fitted none
    partial = by_priority(list(filter(_is_partial, readings)))
    for reading in (*(each for each in readings if not _is_partial(each)), *partial):
        sort = (_subjects(reading), _tools(reading), len(reading.snapshot.topology.gpus), bool(_hosts(reading)))
        names = list(dict.fromkeys(filter(None, [_hosts(reading), _short(_hosts(reading)), _uuids(reading)])))
        places = [*names, reading.file, PurePath(reading.file).parent]
        # A kernel log fits any machine, and a guess would blame the wrong one.
        unnamed = takewhile(lambda place: (certain[place] or len(near[place])) < 2, (*places[len(names) :], None))
        for place in (*names, *unnamed) if _is_state(reading) else (*places, None):
            while (at := tried[place, sort]) < len(near[place]) and not near[place][at].admits(reading):
                tried[place, sort] += 1
            if at < len(near[place]):
                machine = near[place][at]
                break
        else:
            machines.append(machine := _Machine())
            certain.update((*places, None) if names or not _is_state(reading) else ())
        machine.add(reading)
        for place in places:
            near[place] += [] if near[place][-1:] == [machine] else [machine]
    if len(machines) > 1:
        _share_descriptions(machines, readings)
    return machines


def _share_descriptions(machines: Sequence[_Machine], readings: Sequence[Reading]) -> None:
    """The only output of its tool that has no figures, such as one `topo -m`, describes every run that it fits."""
    by_tool = defaultdict(list)
    for reading in readings:
        if not reading.snapshot.measurements and reading.snapshot.topology.gpus and not _is_partial(reading):
            by_tool[_tools(reading), _hosts(reading)].append(reading)
    lone: dict[frozenset[str], list[Reading]] = defaultdict(list)
    for (_, hosts), alike in by_tool.items():
        lone[hosts] += alike if len(alike) == 1 else []
    for machine in (each for each in machines if any(own.snapshot.topology.gpus for own in each.readings)):
        for reading in (*lone[machine.hosts], *lone[frozenset()]):
            if not any(reading is own for own in machine.readings) and machine.admits(reading):
                machine.add(reading)


def _without_copies(readings: Sequence[Reading]) -> list[Reading]:
    """A description that a file repeats unchanged is not a second machine."""
    alike = grouped(readings, lambda each: (each.file, _hosts(each), _tools(each)))
    repeated = (group for group in alike if not group[0].snapshot.measurements and group.count(group[0]) == len(group))
    copies = {id(each) for group in repeated for each in group[1:]}
    return [each for each in readings if id(each) not in copies]


def _has_several_runs(readings: Sequence[Reading]) -> bool:
    measured = [each for each in readings if each.snapshot.measurements]
    others = [each.snapshot.topology for each in readings if not _is_partial(each)]
    counts = {_gpu_count(readings), *(len(each.gpus) for each in others)} - {0}
    return len(measured) > 1 or len(counts) > 1 or sum(bool(each.links) for each in others) > 1


def _gpu_count(readings: Sequence[Reading]) -> int:
    return max(len(each.snapshot.topology.gpus) for each in readings)


def _runs_of(readings: Sequence[Reading]) -> Iterator[tuple[Reading, Snapshot]]:
    measured = [each for each in readings if each.snapshot.measurements]
    if not _has_several_runs(readings):
        yield (measured or readings)[0], merge(readings)
        return
    gpu_count = _gpu_count(readings)
    whole = [each for each in readings if _is_partial(each) or len(each.snapshot.topology.gpus) in (0, gpu_count)]
    runs = [
        (main, merge([each if each is main else _description(each) for each in whole]))
        if any(main is each for each in whole)
        else (main, main.snapshot)
        for main in measured
    ]
    yield from runs
    # Merging keeps one graph of several, and a fault may show only in another.
    graphs = [each for each in readings if each.snapshot.topology.links and not _is_partial(each)]
    unused = all(len(snapshot.topology.gpus) < gpu_count for _, snapshot in runs)
    for each in graphs if len(graphs) > 1 or unused else ():
        yield each, replace(_description(each).snapshot, sources=each.snapshot.sources)
    if unused and (states := list(filter(_is_state, readings))):
        yield states[0], merge([_description(each) for each in whole])


def _description(reading: Reading) -> Reading:
    """What a run reports of its machine. A benchmark's peer access applies only to its own run."""
    topology = reading.snapshot.topology
    if not reading.snapshot.measurements:
        return reading
    kept = topology if topology.links else Topology(topology.gpus, gpus_hidden=topology.gpus_hidden)
    return replace(reading, snapshot=Snapshot(kept))


def _subjects(reading: Reading) -> frozenset[Hashable]:
    """What one run gives only once: a probe's figures, or one tool's graph."""
    snapshot = reading.snapshot
    if _is_partial(reading):  # which may be repeated for each GPU or NIC
        cells = frozenset((cell.probe, cell.series, cell.initiator) for cell in snapshot.measurements)
        return cells or frozenset(_tools(reading) if snapshot.topology.parts and not _uuids(reading) else ())
    graph = _tools(reading) if snapshot.topology.links else ()
    return frozenset([*((cell.probe, cell.series) for cell in snapshot.measurements), *graph])


def _is_partial(reading: Reading) -> bool:
    return reading.kind is ReadingKind.PARTIAL


def _is_state(reading: Reading) -> bool:
    return _is_partial(reading) and not reading.snapshot.measurements


def _short(hosts: frozenset[str]) -> frozenset[str]:
    return frozenset(map(short_host, hosts))


def short_host(host: str) -> str:
    """Without its domain. An address stays whole."""
    return host.partition(".")[0] if host[:1].isalpha() else host


def _tools(reading: Reading) -> tuple[str, ...]:
    return tuple(source.tool for source in reading.snapshot.sources)


def _hosts(reading: Reading) -> frozenset[str]:
    labelled = frozenset(source.host for source in reading.snapshot.sources if source.host)
    return labelled or frozenset(gpu.host for gpu in reading.snapshot.topology.gpus if gpu.host)


def _uuids(reading: Reading) -> frozenset[str]:
    return frozenset(gpu.uuid for gpu in reading.snapshot.topology.gpus if gpu.uuid)


def _disagree_on_access(first: Reading, second: Reading) -> bool:
    if _tools(first) != _tools(second):
        return False
    access = {(each.src, each.dst): each.access for each in first.snapshot.topology.peerings}
    return any(
        {access.get((each.src, each.dst)), each.access} == {True, False} for each in second.snapshot.topology.peerings
    )


def _name(hosts: frozenset[str], file: str, several_files: bool) -> str:
    if len(hosts) != 1:
        return file
    (host,) = hosts
    host = f"task {host}" if host.isdecimal() else host
    return f"{host} ({file})" if several_files else host
