"""Judging a snapshot against an earlier one, or against the machine that it should be."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from gpuexplorer.analysis.comparison import Change, as_snapshot, compare
from gpuexplorer.analysis.diagnosis.attribution import by_faulty_gpu
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.coverage import CoverageItem
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity, Unchecked
from gpuexplorer.analysis.diagnosis.hardware_match import hardware_difference
from gpuexplorer.analysis.diagnosis.paths import HOSTS, CopyMode, MeasuredPath, PathKind
from gpuexplorer.analysis.phrases import cell_name, in_order
from gpuexplorer.core.ends import HOST
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.measurement import Measurement, Origin, Status
from gpuexplorer.core.network import Network
from gpuexplorer.core.parts import by_host
from gpuexplorer.core.probe_info import Ends
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import counted, format_figure, listed
from gpuexplorer.routing.nccl_paths import NcclPaths

Baseline = Snapshot | str | os.PathLike[str]
Expected = str | os.PathLike[str] | Topology

OTHER_GPUS = "The other GPUs"

_MODEL_TOLERANCE = 0.25  # a model is a typical machine, not this one
_HALVED = -0.45
_ANOTHER_GENERATION = 0.5  # a gain that no sample of the same hardware has


@dataclass
class Reference:
    """A baseline or an expected machine, beside one run."""

    name: str
    topology: Topology
    is_baseline: bool
    unlike: str | None  # how its hardware differs, so that nothing is compared
    changes: Sequence[Change] = ()
    shares_cells: bool = False
    modelled: bool = True  # its sizes are a data sheet's
    nccl_paths: NcclPaths | None = None  # of a model
    other_gpus: Unchecked | None = None  # the run was given only some of them; another run may have had all
    gaps: list[Unchecked] = field(default_factory=list)
    coverage: list[CoverageItem] = field(default_factory=list)

    @cached_property
    def compared(self) -> list[Change]:
        return [each for each in self.changes if each.relative is not None]


class References:
    """The baseline and the expected machine. Both are opened here, so that a typo is caught before measuring."""

    def __init__(
        self,
        baseline: Baseline | None = None,
        expected: Expected | None = None,
        gpus: Sequence[int] | None = None,
        *,
        network: str | None = None,
        hosts: int | None = None,
    ) -> None:
        """With `gpus`, the verdict needs figures of only those. `hosts` repeats the expected machine."""
        self.network = None if network is None else Network.parse(network)
        self.gpus = gpus
        self._baseline = None if baseline is None else _healthy_baseline(baseline)
        self._model = None if expected is None else _Model(expected, hosts)

    def without_baseline(self) -> "References":
        others = copy(self)
        others._baseline = None
        return others

    def left_out(self, context: Context) -> set[str]:
        return {gpu.id for gpu in context.gpus.values() if self.gpus is not None and gpu.index not in self.gpus}

    def for_run(self, context: Context, paths: Sequence[MeasuredPath]) -> list[Reference]:
        found = [_baseline_reference(context, self._baseline, self.left_out(context))] if self._baseline else []
        return [*found, *([self._model.reference(context, paths)] if self._model else [])]

    def require_like_hardware(self, topology: Topology) -> None:
        if self._baseline and (unlike := hardware_difference(topology, self._baseline.topology, "the baseline")):
            raise ExplorerError(f"The baseline is of other hardware. {unlike}")

    def require_a_comparison(self, references: Sequence[Reference]) -> None:
        """A baseline that fits none of the runs is a mistake, and must not read as checked."""
        baselines = [each for each in references if each.is_baseline]
        if not baselines or any(each.shares_cells and not each.unlike for each in baselines):
            return
        if unlike := next(filter(None, (each.unlike for each in baselines)), None):
            raise ExplorerError(f"The baseline is of other hardware. {unlike}")
        raise ExplorerError("The baseline has no cell in common with this run. Give one of the same probes.")


def _healthy_baseline(baseline: Baseline) -> Snapshot:
    snapshot = as_snapshot(baseline, "The baseline")
    if broken := [cell for cell in snapshot.measurements if cell.status in (Status.FAILED, Status.CORRUPT)]:
        raise ExplorerError(
            f"The baseline has {counted(len(broken), 'failed cell')}, such as {cell_name(broken[0])}. "
            "Give a run of a healthy machine."
        )
    if snapshot.measurements and all(cell.value is None for cell in snapshot.measurements):
        raise ExplorerError("None of the baseline's cells has a figure. Give a whole run of a healthy machine.")
    return snapshot


def _new_reference(context: Context, name: str, topology: Topology, *, is_baseline: bool) -> Reference:
    ours, theirs = context.stated, topology
    # A job of any size can run on hosts like the expected one.
    if spans_hosts := not is_baseline and _is_job_on_hosts(context):
        ours, theirs = _fullest_host(ours), _fullest_host(theirs)
    reference = Reference(name, topology, is_baseline, hardware_difference(ours, theirs, name))
    if 0 < len(context.gpus) < len(topology.gpus) and context.stated.gpus_hidden and not spans_hosts:
        why = f"The run was given {len(context.gpus)} GPUs, and {name} has {len(topology.gpus)}. Run it on all of them."
        reference.other_gpus = Unchecked(OTHER_GPUS, why)
    if topology.nics and not context.lists_nics and context.stated.stated_relations:
        why = f"nvidia-smi lists none, and {name} has {len(topology.nics)}. Run it on the host, not in a container."
        reference.gaps.append(Unchecked("NICs", why))
    elif topology.nics and not context.lists_nics:
        reference.coverage.append(("NICs", "The source lists none."))
    if context.gpus and not any(gpu.name for gpu in context.gpus.values()):
        reference.coverage.append(("The GPUs' model", "The source does not name it."))
    return reference


def _is_job_on_hosts(context: Context) -> bool:
    only_libraries = bool(context.probes) and all(probe.ends is Ends.RANKS for probe in context.probes.values())
    return only_libraries and len({gpu.host for gpu in context.gpus.values()}) > 1


def _fullest_host(topology: Topology) -> Topology:
    hosts = [tuple(gpus) for gpus in by_host(topology.gpus)]
    return replace(topology, gpus=max(hosts, key=len) if hosts else ())


def _baseline_reference(context: Context, before: Snapshot, left_out: set[str]) -> Reference:
    reference = _new_reference(context, "the baseline", before.topology, is_baseline=True)
    reference.modelled = Origin.MODELLED in before.origins
    ours, theirs = ({cell.key[:4] for cell in each.measurements} for each in (context.snapshot, before))
    if 0 < len(context.gpus) < len(before.topology.gpus):  # the numbers no longer name the same GPUs
        reference.shares_cells = not ours or bool({key[0] for key in ours} & {key[0] for key in theirs})
        return reference
    comparison = compare(before, context.snapshot)
    # Two topologies without figures still compare, and a cancelled cell is a gap of its own.
    cancelled = (cell for cell in context.snapshot.measurements if cell.status is Status.CANCELLED)
    reference.shares_cells = (
        any(each.before.value is not None for each in comparison.changes)
        or not (ours or theirs)
        or any(cell.key[:4] in theirs for cell in cancelled)
    )
    lacking = [cell for cell in comparison.only_before if cell.value is not None and cell.key[:4] not in ours]
    lacking = [cell for cell in lacking if left_out.isdisjoint(context.gpus_of(cell))]
    probes = {key[0] for key in ours}
    # A screen leaves out most pairs, and all senders of multicast but one.
    if context.snapshot.is_screen:
        lacking = [cell for cell in lacking if HOST in (cell.src, cell.dst) or cell.src == cell.dst]
    if partly := [cell for cell in lacking if cell.probe in probes]:
        why = f"This run lacks them, such as {cell_name(partly[0])}. Measure what the baseline did."
        reference.gaps.append(Unchecked(f"{len(partly):,} of the baseline's cells", why))
    elif others := sorted({cell.probe for cell in comparison.only_before if cell.value is not None}):
        reference.coverage.append(("Some of the baseline's cells", f"This snapshot lacks cells of {listed(others)}."))
    # With fewer GPUs taking part, a fan or a contended copy is another experiment.
    reference.changes = [
        each for each in comparison.changes if not ((partly or left_out) and context.involves_all(each.after))
    ]
    return reference


class _Model:
    """The expected machine. It makes one copy-engine copy along each kind of path that a model can be trusted for."""

    def __init__(self, expected: Expected, hosts: int | None) -> None:
        from gpuexplorer.engine.connection import Connection
        from gpuexplorer.model.opening import open_model

        if expected in ("cuda", "host"):
            raise ExplorerError(
                f"The expected machine is a model, such as 'dgx-h100' or a TOML file, not {expected!r}."
            )
        machine = open_model(expected, hosts=hosts)
        self._connection, self._nccl_paths = Connection(machine), machine.nccl_paths
        # A model fills in what a topology leaves out, which was not expected of the machine.
        self._stated = expected if isinstance(expected, Topology) else self._connection.topology
        self._cells: dict[str, dict[tuple[str, str], Measurement]] = {}

    def reference(self, context: Context, paths: Sequence[MeasuredPath]) -> Reference:
        reference = _new_reference(context, f"the {self._connection.label} model", self._stated, is_baseline=False)
        if reference.unlike:
            return reference
        reference.nccl_paths = self._nccl_paths
        reference.changes = [
            Change(before, best.cell, _MODEL_TOLERANCE)
            for path in paths
            if (best := path.best(CopyMode.ALONE))
            and best.cell.copy_engine is Engine.CE
            and (probe := _model_probe(context, path))
            if (before := self._modelled(probe).get((path.src, path.dst)))
        ]
        faster = [each for each in reference.changes if (each.gain or 0) > _ANOTHER_GENERATION]
        if len(faster) * 2 > len(reference.changes) and not any(gpu.name for gpu in context.gpus.values()):
            reference.unlike = f"Most of its figures are far above those of {reference.name}."
        return reference

    def _modelled(self, probe: str) -> dict[tuple[str, str], Measurement]:
        if probe not in self._cells:
            cells = self._connection.run(probe).measurements
            self._cells[probe] = {(cell.src, cell.dst): cell for cell in cells if cell.value}
        return self._cells[probe]


def _model_probe(context: Context, path: MeasuredPath) -> str | None:
    if path.kind in HOSTS:
        return "device_to_host_memcpy_ce" if path.src in context.gpus else "host_to_device_memcpy_ce"
    if path.kind in (PathKind.NVLINK, PathKind.BRIDGE, PathKind.SWITCH, PathKind.UNPLACED):
        return "device_to_device_memcpy_write_ce"
    return "device_local_copy" if path.kind is PathKind.LOCAL else None


def other_machine(context: Context, reference: Reference) -> Finding:
    title = f"This is another machine than {reference.name}"
    return context.finding("other-machine", Severity.WARN, [], title, [reference.unlike or ""])


def regressions(context: Context, reference: Reference, known_faulty: set[str]) -> Iterator[Finding]:
    """A worse cell counts if it is far worse, or if most of the same probe's cells for that GPU are worse too."""
    worse = [each for each in reference.changes if each.verdict == "worse" and _is_regression(context, each)]
    if not worse:
        return
    sizes = Counter(row for each in reference.changes for row in _rows(context, each))
    counts = Counter(row for each in worse for row in _rows(context, each))
    real = [
        each
        for each in worse
        if known_faulty.isdisjoint(context.gpus_of(each.after))
        and not (known_faulty and context.involves_all(each.after))
        and (
            each.excess > 2
            or any(counts[row] * 2 > sizes[row] > 1 for row in _rows(context, each))
            or _is_lone(context, each, sizes)
        )
    ]
    groups = by_faulty_gpu(
        real, lambda each: () if context.involves_all(each.after) else context.gpus_of(each.after), len(context.gpus)
    )
    if real and not groups:
        groups = [([gpu for each in real for gpu in context.gpus_of(each.after)], real)]
    for gpus, changes in groups:
        yield _regression(context, reference, in_order(gpus), changes)


def _rows(context: Context, change: Change) -> list[tuple[str, str, str]]:
    cell = change.after
    return [(cell.probe, cell.series, gpu) for gpu in context.gpus_of(cell) or [""]]


def _is_lone(context: Context, change: Change, sizes: Counter[tuple[str, str, str]]) -> bool:
    """A GPU's only cell of a probe has no corroboration, so it needs a wider margin."""
    return change.excess > 1.5 and all(sizes[row] == 1 for row in _rows(context, change))


def _is_regression(context: Context, change: Change) -> bool:
    """A failed cell and lost peer access have findings of their own. Lost multicast support has none."""
    if change.after.status is not Status.UNSUPPORTED:
        return change.relative is not None
    usable = [gpu for gpu in context.gpus.values() if not gpu.unusable]
    return change.after.copy_engine is Engine.MULTICAST and len(usable) == len(context.gpus)


def _regression(context: Context, reference: Reference, gpus: tuple[str, ...], changes: Sequence[Change]) -> Finding:
    worst = max(changes, key=lambda each: each.excess)
    before, value = format_figure(worst.before.value or 0), worst.after.value
    after = worst.after.status if value is None else f"{format_figure(value)} {worst.after.unit}"
    evidence = [f"{cell_name(worst.after)}: {after}, and {before} in {reference.name}."]
    if len(changes) > 1:
        evidence.append(f"{counted(len(changes), 'cell')} are worse by more than their noise.")
    halved = any(each.after.unit == "GB/s" and (each.relative or 0) < _HALVED for each in changes)
    title = f"{listed(gpus) or 'The machine'} {'fall' if len(gpus) > 1 else 'falls'} short of {reference.name}"
    cells = (each.after for each in changes)
    return context.finding(
        "below-baseline",
        Severity.FAIL if halved else Severity.WARN,
        gpus,
        title,
        evidence,
        cells=cells,
        rates_gbps=(value, worst.before.value) if worst.after.unit == "GB/s" else (None, None),
    )
