"""Judging a snapshot against an earlier one, or against the machine that it should be."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpuexplorer.analysis.comparison import Change, as_snapshot, compare
from gpuexplorer.analysis.diagnosis.blame import by_culprit
from gpuexplorer.analysis.diagnosis.case import Case
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity, Unchecked
from gpuexplorer.analysis.diagnosis.ways import HOSTS, Kind, Mode, Way
from gpuexplorer.analysis.phrases import cell_name, in_order, listed
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import counted, format_figure

Baseline = Snapshot | str | os.PathLike[str]
Expected = str | os.PathLike[str] | Topology

_MODEL_TOLERANCE = 0.25  # a model is a typical machine, not this one
_HALVED = -0.45


class Reference(NamedTuple):
    name: str
    topology: Topology
    changes: Sequence[Change]
    gaps: list[Unchecked]


def baseline_reference(case: Case, baseline: Baseline) -> Reference:
    before = as_snapshot(baseline, "The baseline")
    comparison = compare(before, case.snapshot)
    gaps = []
    if probes := sorted({cell.probe for cell in comparison.only_before if cell.value is not None}):
        gaps.append(Unchecked("Some of the baseline's cells", f"This snapshot lacks cells of {listed(probes)}."))
    if not comparison.changes:
        gaps = [Unchecked("The baseline's figures", "It shares no cell with this snapshot.")]
    return Reference("the baseline", before.topology, comparison.changes, gaps)


def model_reference(case: Case, expected: Expected, ways: Sequence[Way]) -> Reference:
    """The model makes one copy-engine copy along each kind of way that a model can be trusted for."""
    from gpuexplorer.engine.connection import open_connection

    if expected in ("cuda", "host"):
        raise ExplorerError(f"The expected machine is a model, such as 'dgx-h100' or a TOML file, not {expected!r}.")
    steady = [(way, best) for way in ways if (best := way.best(Mode.ALONE)) and best.cell.engine == "ce"]
    cells = [
        (replace(best.cell, probe=probe, series="", src=way.src, dst=way.dst, size_bytes=None), best.cell)
        for way, best in steady
        if (probe := _model_probe(case, way))
    ]
    with open_connection(expected) as model:
        probes = {cell.probe for cell, _ in cells}
        modelled = model.run(*sorted(probes)).measurements if probes else ()
        rates = {(cell.probe, cell.src, cell.dst): cell for cell in modelled if cell.value}
        changes = [
            Change(before, original, _MODEL_TOLERANCE)
            for cell, original in cells
            if (before := rates.get((cell.probe, cell.src, cell.dst)))
        ]
        return Reference(f"the {model.label} model", model.topology, changes, [])


def _model_probe(case: Case, way: Way) -> str | None:
    if way.kind in HOSTS:
        return "device_to_host_memcpy_ce" if way.src in case.gpus else "host_to_device_memcpy_ce"
    if way.kind in (Kind.NVLINK, Kind.BRIDGE, Kind.SWITCH, Kind.UNPLACED):
        return "device_to_device_memcpy_write_ce"
    return "device_local_copy" if way.kind is Kind.LOCAL else None


def missing_gpus(case: Case, reference: Reference) -> Iterator[Finding]:
    wanted, present = reference.topology.gpus, case.topology.gpus
    if not present or len(present) >= len(wanted):
        return
    # The GPUs after a lost one move up, so only a bus id says which it was.
    slots = {gpu.bus_id for gpu in present}
    gone = [gpu.bus_id for gpu in wanted if gpu.bus_id and gpu.bus_id not in slots]
    evidence = [f"There are {len(present)}, and {reference.name} has {len(wanted)}."]
    if len(gone) == len(wanted) - len(present):
        evidence.append(f"Nothing answers at {listed(gone)}.")
    title = f"{counted(len(wanted) - len(present), 'GPU')} missing"
    yield case.finding("gpu-missing", Severity.FAIL, [], title, evidence)


def regressions(case: Case, reference: Reference, excused: set[str]) -> Iterator[Finding]:
    """A worse cell counts if it is far worse, or if most of its probe's cells of the same GPU are worse too."""
    worse = [each for each in reference.changes if each.verdict == "worse" and each.relative is not None]
    if not worse:
        return
    sizes = Counter(row for each in reference.changes for row in _rows(case, each))
    counts = Counter(row for each in worse for row in _rows(case, each))
    real = [
        each
        for each in worse
        if excused.isdisjoint(case.gpus_of(each.after))
        and not (excused and _involves_all(case, each))
        and (
            each.excess > 2
            or any(counts[row] * 2 > sizes[row] > 1 for row in _rows(case, each))
            or _is_lone(case, each, sizes)
        )
    ]
    groups = by_culprit(
        real, lambda each: () if _involves_all(case, each) else case.gpus_of(each.after), len(case.gpus)
    )
    if real and not groups:
        groups = [([gpu for each in real for gpu in case.gpus_of(each.after)], real)]
    for gpus, changes in groups:
        yield _regression(case, reference, in_order(gpus), changes)


def _rows(case: Case, change: Change) -> list[tuple[str, str, str]]:
    cell = change.after
    return [(cell.probe, cell.series, gpu) for gpu in case.gpus_of(cell) or [""]]


def _is_lone(case: Case, change: Change, sizes: Counter[tuple[str, str, str]]) -> bool:
    """A GPU's only cell of a probe has no row to back it, so it needs a wider margin."""
    return change.excess > 1.5 and all(sizes[row] == 1 for row in _rows(case, change))


def _involves_all(case: Case, change: Change) -> bool:
    probe = case.probes.get(change.after.probe)
    return bool(probe and probe.contended) or "all" in (change.after.src, change.after.dst)


def _regression(case: Case, reference: Reference, gpus: tuple[str, ...], changes: Sequence[Change]) -> Finding:
    worst = max(changes, key=lambda each: each.excess)
    before, after = format_figure(worst.before.value or 0), format_figure(worst.after.value or 0)
    evidence = [f"{cell_name(worst.after)}: {after} {worst.after.unit}, and {before} in {reference.name}."]
    if len(changes) > 1:
        evidence.append(f"{counted(len(changes), 'cell')} are worse by more than their noise.")
    halved = worst.after.unit == "GB/s" and (worst.relative or 0) < _HALVED
    title = f"{listed(gpus) or 'The machine'} {'fall' if len(gpus) > 1 else 'falls'} short of {reference.name}"
    cells = (each.after for each in changes)
    return case.finding(
        "below-baseline", Severity.FAIL if halved else Severity.WARN, gpus, title, evidence, cells=cells
    )
