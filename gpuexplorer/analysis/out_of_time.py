"""The verdict on a check that its time limit cut short. It never passes, and blames nothing on one short look."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis.codes import FROM_TIMING
from gpuexplorer.analysis.diagnosis.findings import Diagnosis, Finding, Provenance, Unchecked
from gpuexplorer.analysis.diagnosis.references import References
from gpuexplorer.analysis.diagnosis.verdict import diagnose_snapshot
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.measurement import Measurement, Status
from gpuexplorer.core.snapshot import Snapshot, Source
from gpuexplorer.core.units import format_figure, listed
from gpuexplorer.engine.connection import Connection


def diagnose_before_measuring(connection: Connection, references: References) -> Diagnosis:
    """The faults that the driver reports, kept in case there is no time left to judge the figures."""
    snapshot = Snapshot(
        connection.topology, sources=(Source(origin=connection.origin, label=connection.label, tool="gpuexplorer"),)
    )
    return dataclasses.replace(
        diagnose_snapshot(snapshot, references.without_baseline()), undecided=(), unchecked=(), checked=()
    )


def no_figures_judged(known: Diagnosis | None, reason: str) -> Diagnosis:
    return _timed_out(Diagnosis((), (), (), 0, (), (), (), (), Provenance()) if known is None else known, reason, ())


def diagnose_unfinished(
    snapshot: Snapshot, runs: Sequence[Snapshot], references: References, reason: str, *, with_rates: bool = False
) -> tuple[Snapshot, Diagnosis]:
    """`runs` are those that `snapshot` was made from. The snapshot that is returned gives the same verdict later."""
    times = Counter(cell.key for run in runs for cell in run.measurements if cell.value is not None)
    suspects: dict[tuple[str, ...], Finding] = {}
    while True:  # without its best figure, a path is judged by the next
        try:
            diagnosis = diagnose_snapshot(snapshot, references, with_rates=with_rates)
        except ExplorerError:  # the run ended before any cell that the baseline has
            diagnosis = diagnose_snapshot(snapshot, references.without_baseline(), with_rates=with_rates)
        figures = {cell.key for cell in snapshot.measurements if cell.value is not None}
        doubted = [
            each
            for each in diagnosis.alarms
            if each.code in FROM_TIMING and not figures.isdisjoint(each.cells)
            if all(times[key] < 2 for key in each.cells)
        ]
        if not doubted:
            break
        suspects = suspects or {each.subjects: each for each in doubted}
        keys = {key for each in doubted for key in each.cells} & figures
        cells = tuple(_withdrawn(cell) if cell.key in keys else cell for cell in snapshot.measurements)
        snapshot = replace(snapshot, measurements=cells)
    doubts = [
        Unchecked(
            f"Suspect {listed(each.subjects) or 'figures'} [{each.code}]",
            f"{each.title}, at a first look. There was no time to measure it again.",
        )
        for each in suspects.values()
    ]
    sources = tuple(replace(source, gaps=(*source.gaps, reason)) for source in snapshot.sources)
    return replace(snapshot, sources=sources, notes=(*snapshot.notes, reason)), _timed_out(diagnosis, reason, doubts)


def _withdrawn(cell: Measurement) -> Measurement:
    reason = f"Its figure of {format_figure(cell.value or 0)} {cell.unit} was doubtful, and was not measured again."
    return replace(cell, status=Status.CANCELLED, value=None, samples=(), profile=(), reason=reason)


def _timed_out(diagnosis: Diagnosis, reason: str, doubts: Sequence[Unchecked]) -> Diagnosis:
    gaps = (Unchecked("The rest of the check", reason), *doubts)
    return dataclasses.replace(
        diagnosis, undecided=(*gaps, *diagnosis.undecided), unchecked=(*gaps, *diagnosis.unchecked), timed_out=True
    )
