"""Checking a live machine: measuring it, and measuring slow cells again before reporting them."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis.codes import FROM_TIMING
from gpuexplorer.analysis.diagnosis.findings import Finding
from gpuexplorer.analysis.diagnosis.references import References
from gpuexplorer.analysis.diagnosis.verdict import diagnose_snapshot
from gpuexplorer.analysis.large_findings import SAMPLE_BUDGET_MS, confirmed_cells, sample_cells
from gpuexplorer.analysis.screen_check import cells_with_sound_partners, thinned
from gpuexplorer.core.causes import Cause
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.measurement import Cell, Measurement, Status
from gpuexplorer.core.snapshot import Snapshot, Source
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import MIB, counted, format_figure
from gpuexplorer.engine.connection import GPU_RANK_PROBES, Connection
from gpuexplorer.engine.run import Run
from gpuexplorer.probes.catalogue import default_probes
from gpuexplorer.probes.options import RunOptions, gpu_indices
from gpuexplorer.probes.planning import chosen_gpus
from gpuexplorer.probes.screen import ScreenPlan

# A quick run sees a cell for 40 ms, and another tenant of the host can slow it for longer than that.
_BUDGETS_MS = (300, 600, 1200)
_LEAST_BUDGET_MS = 80
_MOST_ROUND_MS = 8000  # shared among the suspects, of which a real fault makes hundreds
_PARTNER_TURNS = 2  # a GPU that the first clears can be a partner in the second

_ALL_REDUCE = "nccl_all_reduce_busbw"
_ALL_REDUCE_BYTES = 64 * MIB  # one of `quick`'s sizes: enough to show a hang, wrong sums or a collapse


class NoGpuError(ExplorerError):
    def __init__(self, connection: Connection) -> None:
        self.reason = connection.no_gpu_reason or "This machine has no GPU."
        instead = (
            "--machine host to check only the network"
            if len(connection.topology.ranks) > 1
            else "a model with --machine"
        )
        super().__init__(f"{self.reason} So there is nothing to measure: give files, or {instead}.")


def measure_for_check(
    connection: Connection,
    references: References,
    wait: Callable[[Run], Snapshot] = Run.result,
    *,
    with_nccl: bool = True,
    preset: str = "quick",
) -> Snapshot:
    """An interrupt returns what is finished. A fault that the driver reports is not measured again."""
    topology = connection.topology
    only_messages = connection.host_only and len(topology.ranks) > 1
    if not only_messages and (not topology.gpus or connection.no_gpu_cause is Cause.SOFTWARE):
        raise NoGpuError(connection)
    references.require_like_hardware(topology)
    first = _first_runs(connection, references, wait, preset, with_nccl=with_nccl)
    if first.was_stopped:
        return first
    repeats = _Repeats(connection, references, wait, first)
    # A baseline that does not fit is reported with the verdict, when the run has been saved.
    with suppress(ExplorerError):
        repeats.settle()
    return repeats.snapshot


def _first_runs(
    connection: Connection, references: References, wait: Callable[[Run], Snapshot], preset: str, *, with_nccl: bool
) -> Snapshot:
    topology, gpus = connection.topology, references.gpus
    probes = _probes(topology, RunOptions(preset, gpus=gpu_indices(gpus)))
    several = len(gpus or topology.gpus) > 1
    if several and preset == "quick":
        first = wait(connection.start_first_look(probes, gpus))
    else:
        first = wait(connection.start(*probes, preset=preset, gpus=gpus))
    if with_nccl and several and _ALL_REDUCE not in probes and not first.was_stopped:
        # A run of its own, so that a hang costs nothing of what the copies have shown.
        return joined_runs(first, wait(connection.start(_ALL_REDUCE, size_bytes=_ALL_REDUCE_BYTES, gpus=gpus)))
    return first


def _probes(topology: Topology, options: RunOptions) -> list[str]:
    """The default probes, and the additional ones that some check needs on this kind of machine."""
    screen = ScreenPlan(topology, chosen_gpus(topology, options))
    messages = screen.message_probe_names()
    if not topology.gpus:
        return messages
    if options.screen:
        names = screen.probe_names()
    elif len(topology.ranks) > 1:
        names = [*GPU_RANK_PROBES, "device_local_copy"]
    else:
        names = [probe.name for probe in default_probes(has_gpus=True)]
        if len(topology.gpus) > 1:
            names += ["all_pairs_write_sm", "device_to_device_handshake"]
        if len(topology.numa_nodes) > 1 and len({gpu.host for gpu in topology.gpus}) == 1:
            names += ["numa_to_device_memcpy_ce", "device_to_numa_memcpy_ce"]
    return [*names, *messages, _ALL_REDUCE, "nccl_all_gather_busbw"] if messages else names


class _Repeats:
    """Measuring again what is doubtful. `snapshot` always has the latest figures."""

    def __init__(
        self, connection: Connection, references: References, wait: Callable[[Run], Snapshot], first: Snapshot
    ) -> None:
        self._connection, self._references, self._wait = connection, references, wait
        self._first = self.snapshot = first
        self._tries: Counter[object] = Counter()
        self._stopped = False
        self._alarms: list[Finding] = []

    def settle(self) -> None:
        self._judge(self.snapshot)
        if not self.snapshot.is_screen:
            self._confirm_by_samples()
            self._repeat_suspects()
            return
        self._repeat_suspects()
        for _ in range(_PARTNER_TURNS):
            self._try_sound_partners()
            self._repeat_suspects()

    @property
    def _from_timing(self) -> list[Finding]:
        """Contended cells take long to measure, so they wait until a finding has no others."""
        contended = {probe.name for probe in self.snapshot.probes if probe.contended}
        return [
            replace(each, cells=tuple(key for key in each.cells if key[0] not in contended) or each.cells)
            for each in self._alarms
            if each.code in FROM_TIMING
        ]

    def _judge(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._alarms = [] if self._stopped else diagnose_snapshot(snapshot, self._references).alarms

    def _run(self, cells: Sequence[Cell], budget_ms: int) -> Snapshot:
        preset = "screen" if self.snapshot.is_screen else "quick"
        again = self._wait(self._connection.start_again(cells, budget_ms, self._references.gpus, preset))
        self._stopped = again.was_stopped
        return again

    def _confirm_by_samples(self) -> None:
        if sample := sample_cells(before := self._from_timing, self.snapshot):
            self._judge(_with_repeats(self._first, self.snapshot, self._run(sample, SAMPLE_BUDGET_MS)))
            confirmed = confirmed_cells(before, self._from_timing, sample, self.snapshot)
            self._tries.update(dict.fromkeys(confirmed, len(_BUDGETS_MS)))

    def _repeat_suspects(self) -> None:
        """Clearing one finding can expose cells that it explained, so each cell has its own count."""
        tries = self._tries
        while suspects := self._suspects():
            share_ms = _share_ms(_BUDGETS_MS[min(tries[cell.key] for cell in suspects)], len(suspects))
            latest = _with_repeats(self._first, self.snapshot, self._run(suspects, share_ms))
            is_settled = latest is self.snapshot or share_ms == _LEAST_BUDGET_MS
            for cell in suspects:
                tries[cell.key] += len(_BUDGETS_MS) if is_settled else 1
            if latest is not self.snapshot or self._stopped:
                self._judge(latest)

    def _suspects(self) -> Sequence[Measurement]:
        alarms = self._from_timing
        keys = {key for finding in alarms for key in finding.cells if self._tries[key] < len(_BUDGETS_MS)}
        cells = [cell for cell in self.snapshot.measurements if cell.key in keys and cell.value is not None]
        return thinned(cells, alarms, self.snapshot, self._tries) if self.snapshot.is_screen else cells

    def _try_sound_partners(self) -> None:
        if self._alarms and (cells := cells_with_sound_partners(self.snapshot, self._alarms)):
            again = self._run(cells, _share_ms(_BUDGETS_MS[0], len(cells)))
            note = "Measured against a GPU that the screen had shown to be sound."
            added = replace(again, measurements=tuple(replace(each, note=note) for each in again.measurements))
            self._first = joined_runs(self._first, added)
            self._judge(joined_runs(self.snapshot, added))


def _share_ms(budget_ms: int, cell_count: int) -> int:
    return max(min(budget_ms, _MOST_ROUND_MS // cell_count), _LEAST_BUDGET_MS)


def joined_runs(earlier: Snapshot, later: Snapshot) -> Snapshot:
    """Two runs of one connection, with different cells, as one."""
    return replace(
        earlier,
        measurements=earlier.measurements + later.measurements,
        probes=tuple(dict.fromkeys(earlier.probes + later.probes)),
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


def _in_place_of(first: Measurement, repeat: Measurement) -> Measurement:
    figure = format_figure(first.value or 0)
    if first.round_size > 1:
        return replace(repeat, note=f"Measured again alone. In its round it was {figure}.", round_value=first.value)
    return replace(repeat, note=f"Measured again for longer. At first it was {figure}.")


def _with_repeats(first: Snapshot, latest: Snapshot, again: Snapshot) -> Snapshot:
    """The longer measurement replaces the first, better or worse, and its note keeps the first figure."""
    repeats = {cell.key: cell for cell in again.measurements if cell.status is not Status.CANCELLED}
    repeated = (cell for cell in latest.measurements if cell.key in repeats)
    if all(repeats[cell.key].value == cell.value and cell.round_size == 1 for cell in repeated):
        return latest
    cells = tuple(
        _in_place_of(was, repeats[was.key]) if was.key in repeats and was.value is not None else cell
        for was, cell in zip(first.measurements, latest.measurements, strict=True)
    )
    count = sum(was is not cell for was, cell in zip(first.measurements, cells, strict=True))
    notes = (*first.notes, f"Measured again for longer, after a doubtful first figure: {counted(count, 'cell')}.")
    sources, conditions = (_one_source(latest, again),), _conditions(latest, again)
    return replace(latest, measurements=cells, sources=sources, notes=notes, conditions=conditions)
