"""Checking a live machine: measuring it, and measuring slow cells again before reporting them."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis.codes import FROM_TIMING
from gpuexplorer.analysis.diagnosis.findings import Severity
from gpuexplorer.analysis.diagnosis.references import References
from gpuexplorer.analysis.diagnosis.verdict import diagnose_snapshot
from gpuexplorer.core.causes import Cause
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.measurement import Measurement, Status
from gpuexplorer.core.snapshot import Snapshot, Source
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import MIB, counted, format_figure
from gpuexplorer.engine.connection import Connection
from gpuexplorer.engine.run import Run
from gpuexplorer.model.fault_sites import FaultSites
from gpuexplorer.probes.catalogue import default_probes

# A quick run sees a cell for 40 ms, and another tenant of the host can slow it for longer than that.
_BUDGETS_MS = (300, 600, 1200)
_LEAST_BUDGET_MS = 80
_MOST_ROUND_MS = 8000  # shared among the suspects, of which a real fault makes hundreds

_ALL_REDUCE = "nccl_all_reduce_busbw"
_ALL_REDUCE_BYTES = 64 * MIB  # one of `quick`'s sizes: enough to show a hang, wrong sums or a collapse


class NoGpuError(ExplorerError):
    def __init__(self, connection: Connection) -> None:
        self.reason = connection.no_gpu_reason or "This machine has no GPU."
        super().__init__(f"{self.reason} So there is nothing to measure: give files, or a model with --machine.")


def measure_for_check(
    connection: Connection,
    references: References,
    wait: Callable[[Run], Snapshot] = Run.result,
    *,
    with_nccl: bool = True,
    preset: str = "quick",
) -> Snapshot:
    """An interrupt returns what is finished. A fault that the driver reports is not measured again."""
    if not connection.topology.gpus or connection.no_gpu_cause is Cause.SOFTWARE:
        raise NoGpuError(connection)
    references.require_like_hardware(connection.topology)
    first = wait(connection.start(*(probes := _probes(connection.topology)), preset=preset, gpus=references.gpus))
    several = len(references.gpus or connection.topology.gpus) > 1
    if with_nccl and several and _ALL_REDUCE not in probes and not first.was_stopped:
        # A run of its own, so that a hang costs nothing of what the copies have shown.
        first = joined_runs(
            first, wait(connection.start(_ALL_REDUCE, size_bytes=_ALL_REDUCE_BYTES, gpus=references.gpus))
        )
    snapshot = first
    tries: Counter[object] = Counter()
    # A baseline that does not fit is reported with the verdict, when the run has been saved.
    with suppress(ExplorerError):
        # Clearing one finding can expose cells that it explained, so each cell has its own count.
        while not first.was_stopped and (suspects := _suspects(snapshot, references, tries)):
            budget_ms = _BUDGETS_MS[min(tries[cell.key] for cell in suspects)]
            share_ms = max(min(budget_ms, _MOST_ROUND_MS // len(suspects)), _LEAST_BUDGET_MS)
            again = wait(connection.start_again(suspects, share_ms, references.gpus))
            before, snapshot = snapshot, _with_repeats(first, snapshot, again)
            if again.was_stopped or snapshot is before:
                break
            for cell in suspects:
                tries[cell.key] += len(_BUDGETS_MS) if share_ms == _LEAST_BUDGET_MS else 1
    return snapshot


def _probes(topology: Topology) -> list[str]:
    """The default probes, and the additional ones that some check needs on this kind of machine."""
    names = [probe.name for probe in default_probes(has_gpus=True)]
    if len(topology.gpus) > 1:
        names += ["all_pairs_write_sm", "device_to_device_handshake"]
    if len(topology.numa_nodes) > 1 and len({gpu.host for gpu in topology.gpus}) == 1:
        names += ["numa_to_device_memcpy_ce", "device_to_numa_memcpy_ce"]
    if FaultSites(topology).has_network():
        names += [_ALL_REDUCE, "nccl_all_gather_busbw"]
    return names


def joined_runs(earlier: Snapshot, later: Snapshot) -> Snapshot:
    """Two runs of one connection, with different probes, as one."""
    return replace(
        earlier,
        measurements=earlier.measurements + later.measurements,
        probes=earlier.probes + later.probes,
        sources=(_one_source(earlier, later),),
        notes=tuple(dict.fromkeys(earlier.notes + later.notes)),
        conditions=_conditions(earlier, later),
    )


def _conditions(earlier: Snapshot, later: Snapshot) -> tuple[Conditions, ...]:
    added = {each.gpu: each for each in later.conditions}
    return tuple(each.followed_by(added[each.gpu]) if each.gpu in added else each for each in earlier.conditions)


def _one_source(earlier: Snapshot, later: Snapshot) -> Source:
    (source,), (added,) = earlier.sources, later.sources
    return replace(
        source, duration_s=(source.duration_s or 0) + (added.duration_s or 0), nccl=source.nccl or added.nccl
    )


def _suspects(snapshot: Snapshot, references: References, tries: Counter[object]) -> list[Measurement]:
    diagnosis = diagnose_snapshot(snapshot, references)
    alarms = (each for each in diagnosis if each.severity is not Severity.INFO and each.code in FROM_TIMING)
    keys = {key for finding in alarms for key in finding.cells if tries[key] < len(_BUDGETS_MS)}
    return [cell for cell in snapshot.measurements if cell.key in keys and cell.value is not None]


def _with_repeats(first: Snapshot, latest: Snapshot, again: Snapshot) -> Snapshot:
    """The longer measurement replaces the first, better or worse, and its note keeps the first figure."""
    repeats = {cell.key: cell for cell in again.measurements if cell.status is not Status.CANCELLED}
    if all(repeats.get(cell.key, cell).value == cell.value for cell in latest.measurements):
        return latest
    cells = tuple(
        replace(repeats[was.key], note=f"Measured again for longer. At first it was {format_figure(was.value)}.")
        if was.key in repeats and was.value is not None
        else cell
        for was, cell in zip(first.measurements, latest.measurements, strict=True)
    )
    count = sum(was is not cell for was, cell in zip(first.measurements, cells, strict=True))
    notes = (*first.notes, f"Measured again for longer, after a doubtful first figure: {counted(count, 'cell')}.")
    sources, conditions = (_one_source(latest, again),), _conditions(latest, again)
    return replace(latest, measurements=cells, sources=sources, notes=notes, conditions=conditions)
