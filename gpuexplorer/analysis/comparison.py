"""Comparing two snapshots cell by cell, within each cell's noise."""

import math
import os
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from gpuexplorer.core.display import Displayable, renderer
from gpuexplorer.core.ends import ALL
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.measurement import Measurement, Origin, Status, cell_key
from gpuexplorer.core.parts import LinkKind
from gpuexplorer.core.probe_info import Convention, ProbeInfo, Tool
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import MIB, counted

if TYPE_CHECKING:
    import pandas as pd

_LEAST_CHANGE = 0.05
_SIGMAS = 3
_STEADY_NOISE = 0.02  # of a real figure that comes without samples
_UNSTEADY_NOISE = 0.07  # nvbandwidth gave 41.6 and 50.3 GB/s for one duplex copy on one GPU
_MOST_NOISE = 0.12
_LARGE_BYTES = 32 * MIB
_STEADY = (Convention.ONE_WAY, Convention.AGGREGATE, Convention.MULTICAST, Convention.CHASE)
_PLAIN_EXCESS = 100
_KEY_COLUMNS = ("probe", "series", "src", "dst", "size_bytes", "step")
_COLUMNS = [*_KEY_COLUMNS, "unit", "before", "after", "change", "tolerance", "verdict"]
_WORST_FIRST = (Status.CORRUPT, Status.FAILED, Status.OK, Status.UNSUPPORTED, Status.CANCELLED)
_BROKEN = (Status.FAILED, Status.CORRUPT, Status.UNSUPPORTED)


@dataclass(frozen=True, slots=True)
class Change:
    """One cell in both snapshots."""

    before: Measurement
    after: Measurement
    tolerance: float  # the relative change that counts as noise

    @property
    def relative(self) -> float | None:
        """-0.25 for a figure that fell by a quarter; None unless both have a figure and the first is not 0."""
        return self.after.value / self.before.value - 1 if self.before.value and self.after.value is not None else None

    @property
    def gain(self) -> float | None:
        """`relative`, signed so that more is better: a time that fell is a gain."""
        relative = self.relative
        return relative if relative is None or self.after.unit == "GB/s" else -relative

    @property
    def excess(self) -> float:
        """The change in units of the tolerance. It is infinite for a cell that failed or recovered."""
        if self.before.status is not self.after.status:
            return math.inf
        return abs(self.relative or 0) / self.tolerance

    @property
    def verdict(self) -> str:
        """`worse`, `better` or `same`."""
        if self.before.status is not self.after.status:
            return "worse" if self.after.status in _BROKEN and self.before.status is Status.OK else self._recovered()
        return "same" if self.excess <= 1 else "better" if (self.gain or 0) > 0 else "worse"

    @property
    def label(self) -> str:
        """`-25%`, or the new status where there is no figure to compare."""
        if (relative := self.relative) is not None:
            return f"{relative:+.0%}" if abs(relative) >= 0.005 else "0%"
        return "n/a" if self.after.status is Status.UNSUPPORTED else str(self.after.status)

    def _recovered(self) -> str:
        return "better" if self.after.status is Status.OK else "same"


@dataclass(frozen=True, repr=False)
class Comparison(Displayable):
    """How `after` differs from `before`. `changes` has every shared cell."""

    before: Snapshot
    after: Snapshot
    changes: tuple[Change, ...]
    only_before: tuple[Measurement, ...]
    only_after: tuple[Measurement, ...]
    notes: tuple[str, ...]  # how the machines or the runs differ

    @property
    def worse(self) -> list[Change]:
        """The cells that got worse by more than their noise, the most significant first."""
        return self._with_verdict("worse")

    @property
    def better(self) -> list[Change]:
        return self._with_verdict("better")

    @property
    def headline(self) -> str:
        if not self.changes:
            return "The two share no cell"
        counts = Counter(change.verdict for change in self.changes)
        shared = counted(len(self.changes), "shared cell")
        return (
            f"Of {shared}, {counts['worse']:,} got worse, {counts['better']:,} better, and {counts['same']:,} unchanged"
        )

    def by_probe(self) -> dict[tuple[str, str], list[Change]]:
        """The changes of each probe and series, the most significant first."""
        groups = group_values(((change.after.probe, change.after.series), change) for change in self.changes)
        return dict(sorted(groups.items(), key=lambda group: _interest(group[1]), reverse=True))

    def to_frame(self) -> "pd.DataFrame":
        """One row for each shared cell. `change` and `tolerance` are shares of `before`."""
        import pandas as pd

        frame = pd.DataFrame(map(_row, self.changes), columns=_COLUMNS)
        return frame.astype(dict.fromkeys(["before", "after", "change"], "float64"))

    def to_json(self, files: Sequence[str] = ()) -> bytes:
        """The notes, the cells that moved, and the keys of those that only one side has."""
        moved = [dict(zip(_COLUMNS, _row(each), strict=True)) for each in (*self.worse, *self.better)]
        named = dict(zip(("before", "after"), files, strict=False))
        lone = {side: [cell.key for cell in getattr(self, side)] for side in ("only_before", "only_after")}
        return msgspec.json.encode(
            {"shared_cells": len(self.changes), "notes": self.notes, "changes": moved, **lone, **named}
        )

    def figure(self, probe: str | None = None, *, series: str | None = None) -> Any:
        """A plotly heatmap of the changes in one probe; by default, the one that changed most."""
        return renderer("Comparison.figure")(self, probe, series)

    def _with_verdict(self, verdict: str) -> list[Change]:
        return sorted((each for each in self.changes if each.verdict == verdict), key=lambda each: -each.excess)

    def __repr__(self) -> str:
        return f"<Comparison: {self.headline}>"


def compare(before: Snapshot | str | os.PathLike[str], after: Snapshot | str | os.PathLike[str]) -> Comparison:
    """Match the cells of two snapshots or files, and say which moved by more than their noise."""
    first, second = as_snapshot(before, "`before`"), as_snapshot(after, "`after`")
    earlier, later = comparable_cells(first), comparable_cells(second)
    probes = {probe.name: probe for probe in (*first.probes, *second.probes)}
    changes = tuple(
        Change(earlier[key], cell, tolerance((earlier[key], cell), probes.get(cell.probe)))
        for key, cell in later.items()
        if key in earlier
    )
    only_before = tuple(cell for key, cell in earlier.items() if key not in later)
    only_after = tuple(cell for key, cell in later.items() if key not in earlier)
    return Comparison(first, second, changes, only_before, only_after, tuple(_notes(first, second, changes)))


def distinct_moves(comparison: Comparison) -> dict[tuple[str, str], list[Change]]:
    """One probe for each set of paths that moved, since a dozen probes cross the same bad link."""
    found: dict[frozenset[frozenset[str]], tuple[tuple[str, str], list[Change]]] = {}
    for key, changes in comparison.by_probe().items():
        if paths := frozenset(frozenset((c.after.src, c.after.dst)) for c in changes if c.verdict != "same"):
            found.setdefault(paths, (key, changes))
    plain = [group for paths, group in found.items() if not any(ALL in path for path in paths)]
    return dict(plain or found.values())


def _row(change: Change) -> tuple[object, ...]:
    before, after = change.before, change.after
    return (*after.key, after.unit, before.value, after.value, change.relative, change.tolerance, change.verdict)


def _interest(changes: list[Change]) -> tuple[bool, float, int]:
    """A sort key: losses before gains, then significance, then pair matrices before rows."""
    moved = [each for each in changes if each.verdict != "same"]
    clearest = max((min(each.excess, _PLAIN_EXCESS) for each in moved), default=0)
    return any(each.verdict == "worse" for each in moved), round(clearest), len(moved)


def as_snapshot(source: object, role: str) -> Snapshot:
    if isinstance(source, Snapshot):
        return source
    if not isinstance(source, str | os.PathLike):
        raise ExplorerError(f"{role} must be a snapshot or a file's path, not {type(source).__name__}.")
    from gpuexplorer.formats.loading import load

    return load(source)


def worst_of_repeats(cells: tuple[Measurement, ...]) -> tuple[Measurement, ...]:
    """One measurement for each cell, so that a better figure never hides a fault."""
    if len(set(map(cell_key, cells))) == len(cells):
        return cells
    worst: dict[Hashable, Measurement] = {}
    for cell in cells:
        if (earlier := worst.setdefault(cell.key, cell)) is not cell:
            worst[cell.key] = min(earlier, cell, key=_goodness)
    return tuple(worst.values())


def _goodness(cell: Measurement) -> tuple[int, float]:
    return _WORST_FIRST.index(cell.status), (cell.value or 0) * (1 if cell.unit == "GB/s" else -1)


def comparable_cells(snapshot: Snapshot) -> dict[Hashable, Measurement]:
    """Cells by a matching key. Tools and presets use different large sizes, so a single large size matches any."""
    cells = {cell.key: cell for cell in worst_of_repeats(snapshot.measurements) if cell.status is not Status.CANCELLED}
    sizes = Counter(key[:4] for key in cells)

    def is_lone(cell: Measurement) -> bool:
        any_size = cell.unit != "GB/s" and cell.copy_engine is Engine.SM
        large = any_size or cell.size_bytes is None or cell.size_bytes >= _LARGE_BYTES or cell.value is None
        return large and sizes[cell.key[:4]] == 1

    return {(*key[:4], None if is_lone(cell) else key[4], cell.step, cell.unit): cell for key, cell in cells.items()}


def tolerance(cells: Iterable[Measurement], probe: ProbeInfo | None) -> float:
    """The share by which these figures may differ by chance."""
    return tolerance_of(_noise(cell, probe) for cell in cells)


def tolerance_of(noises: Iterable[float]) -> float:
    return max(_LEAST_CHANGE, _SIGMAS * math.hypot(*noises))


def _noise(cell: Measurement, probe: ProbeInfo | None) -> float:
    least, most, assumed = noise_range(cell, probe)
    return assumed if (spread := cell.spread) is None else min(max(spread, least), most)


def noise_range(cell: Measurement, probe: ProbeInfo | None) -> tuple[float, float, float]:
    """The least and the most that its samples' spread counts for, and what is assumed if it has none."""
    if cell.origin is Origin.MODELLED:
        return 0.0, _MOST_NOISE, 0.0
    steady = probe and probe.convention in _STEADY and not probe.contended and probe.tool is not Tool.P2P_TEST
    # Samples show the noise within one run. Some probes vary more between runs.
    if steady and cell.copy_engine in (Engine.CE, Engine.SM, Engine.TMA, Engine.PEAK):
        return 0.0, _MOST_NOISE, _STEADY_NOISE
    return _UNSTEADY_NOISE, _MOST_NOISE, _UNSTEADY_NOISE


def _notes(before: Snapshot, after: Snapshot, changes: Iterable[Change]) -> Iterator[str]:
    if before.origins != after.origins:
        yield f"The first is {' and '.join(before.origins)}, and the second {' and '.join(after.origins)}."
    if any(each.before.size_bytes != each.after.size_bytes and each.after.value for each in changes):
        yield "Some cells were taken at different or unstated sizes."
    earlier, later = _facts(before.topology), _facts(after.topology)
    yield from (
        f"{name}: {earlier[name]}, then {fact}." for name, fact in later.items() if earlier.get(name, fact) != fact
    )


def _facts(topology: Topology) -> dict[str, object]:
    """The properties whose change is reported. The PCIe generation is omitted, since it varies with load."""
    facts: dict[str, object] = {"GPUs": len(topology.gpus) or None, "Driver": topology.driver_version}
    facts["CUDA"] = topology.cuda_version
    facts["Models"] = ", ".join(sorted({gpu.name for gpu in topology.gpus if gpu.name})) or None
    facts["Directions with peer access"] = (
        sum(bool(each.access) for each in topology.peerings) if topology.peerings else None
    )
    facts |= {f"NVLinks of {gpu.id}": topology.nvlinks_up(gpu) for gpu in topology.gpus}
    facts |= {f"PCIe lanes of {link.b}": link.width for link in topology.links if link.kind is LinkKind.PCIE}
    return {name: fact for name, fact in facts.items() if fact is not None}
