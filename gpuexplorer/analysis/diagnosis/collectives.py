"""Judging NCCL's bus bandwidth against what the topology, the expected machine and the network should give."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpuexplorer.analysis.collectives import causes
from gpuexplorer.analysis.collectives.causes import Fallback
from gpuexplorer.analysis.collectives.expectation import Expectation
from gpuexplorer.analysis.collectives.jobs import Given, bus_sweeps, expectation_of, nccl_setup
from gpuexplorer.analysis.collectives.sweeps import LEAST_BYTES, JudgedSweep, Outcome, judge_sweep, peak_size_bytes
from gpuexplorer.analysis.collectives.words import derivation, expected_words
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Rate, Severity, Unchecked
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.collectives import NcclSetup
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.measurement import Measurement, Origin
from gpuexplorer.core.probe_info import Tool
from gpuexplorer.core.units import GIB, format_bytes, format_figure, listed
from gpuexplorer.routing.collective_rates import Algorithm
from gpuexplorer.routing.hardware import find_gpu_spec

_SEVERITIES = {Outcome.BROKEN: Severity.FAIL, Outcome.SLOW: Severity.WARN}
_FIRST_WITH_FULL_GPUDIRECT = 8.0  # a compute capability


@dataclass
class LibraryChecks:
    """What the checks of NCCL's and MPI's figures found."""

    subject: str
    probes: set[str] = field(default_factory=set)  # that were judged, or have a gap
    findings: list[Finding] = field(default_factory=list)
    judged: list[Measurement] = field(default_factory=list)
    gaps: list[Unchecked] = field(default_factory=list)  # figures that may show a fault
    hints: list[Unchecked] = field(default_factory=list)  # figures that say nothing as they are
    rates: list[Rate] = field(default_factory=list)


def check_collectives(context: Context, given: Given, compared: set[str]) -> LibraryChecks:
    """`compared` are the probes that a baseline judges, which therefore leave no gap."""
    by_probe = bus_sweeps(context.snapshot)
    checks = LibraryChecks("NCCL's bus bandwidth")
    if not by_probe:
        checks.findings += _logged_fallback(context, nccl_setup(context.snapshot))
        return checks
    # Algorithm bandwidth and time are the same figures in other units.
    checks.probes |= {name for name, probe in context.probes.items() if probe.tool is Tool.NCCL_TESTS}
    setup = nccl_setup(context.snapshot)
    try:
        expected = expectation_of(context.snapshot, given)
        sweeps = [
            judge_sweep(context.probes[probe].collective, cells, expected, ring_only=setup.ring_only)
            for probe, cells in by_probe.items()
        ]
    except UnsupportedError as error:
        unjudged = [probe for probe in by_probe if probe not in compared]
        # A live check's all-reduce is there to finish. It would be too small to judge on any machine.
        cells = (cell for each in by_probe.values() for cell in each)
        only_a_trial = all(
            cell.origin is not Origin.IMPORTED and (cell.size_bytes or 0) < LEAST_BYTES for cell in cells
        )
        unchecked = checks.hints if only_a_trial else checks.gaps
        unchecked += [Unchecked(listed(unjudged), str(error))] if unjudged else []
        return checks
    slow = sorted((each for each in sweeps if each.outcome in _SEVERITIES), key=lambda each: each.share_of(each.least))
    # That NVLS is missing is a fault only where something says so, or says that it should be there.
    rings = [each for each in sweeps if _is_a_ring(each, expected) and (given.model or setup.nvls is False)]
    if slow:
        checks.findings.append(_slow(context, slow, expected, setup, causes.cause_of(slow[0], expected, setup)))
    elif rings:
        checks.findings.append(_slow(context, rings, expected, setup, causes.NO_NVLS))
    else:
        checks.findings += _fallbacks(context, sweeps, expected, setup)
    for sweep in sweeps:
        cell = sweep.cell
        if sweep.outcome is Outcome.HEALTHY or sweep in slow or sweep in rings:
            expected_gbps = sweep.most.bus_gbps(sweep.size_bytes)
            checks.judged.append(cell)
            checks.rates.append(Rate(cell.probe, cell.src, cell.dst, cell.origin, sweep.gbps, expected_gbps, "model"))
        elif cell.probe not in compared:
            unchecked = checks.hints if sweep.outcome is Outcome.TOO_SMALL else checks.gaps
            unchecked.append(Unchecked(cell.probe, " ".join(_why_undecided(sweep, expected))))
    return checks


def with_known_fault(finding: Finding, faulty: Collection[str]) -> Finding:
    """A collective is as slow as its slowest part, so a part that is known to be faulty is the first suspect."""
    if not faulty or finding.code != "collective-slow":
        return finding
    first = f"The fault of {listed(in_order(faulty))} may explain it, since the slowest part sets the pace for all."
    return replace(finding, cause=f"{first} If it stays slow once that is mended: {finding.cause}")


def _is_a_ring(sweep: JudgedSweep, expected: Expectation) -> bool:
    ring = expected.most(sweep.collective, sweep.size_bytes, ring_only=True)
    return sweep.outcome is Outcome.UNDECIDED and sweep.most.algorithm is Algorithm.NVLS and sweep.reaches(ring)


def _figure(sweep: JudgedSweep) -> str:
    return f"{format_figure(sweep.gbps)} GB/s at {format_bytes(sweep.size_bytes)}"


def _slow(
    context: Context, slow: Sequence[JudgedSweep], expected: Expectation, setup: NcclSetup, cause: str
) -> Finding:
    """Where much is unknown, the figure is set against the least that could be expected."""
    worst = slow[0]
    basis = worst.least if expected.doubts else worst.most
    expected_gbps, least = basis.bus_gbps(worst.size_bytes), "at least " * bool(expected.doubts)
    evidence = [
        f"{worst.cell.probe}: {_figure(worst)}, where {least}{format_figure(expected_gbps)} is expected (modelled).",
        derivation(basis),
        *expected.assumptions,
        *causes.log_evidence(setup, expected),
        *([f"Also slow: {listed(each.cell.probe for each in slow[1:])}."] if slow[1:] else []),
    ]
    name = worst.collective.label if worst.collective else "collective"
    finding = context.finding(
        "collective-slow",
        min((_SEVERITIES.get(each.outcome, Severity.WARN) for each in slow), key=lambda each: each.rank),
        [],
        f"NCCL's {name} gets {worst.share_of(basis):.0%} of its {'least ' * bool(least)}expected bus bandwidth",
        evidence,
        cells=(cell for each in slow for cell in each.cells),
        rates_gbps=(worst.gbps, expected_gbps),
    )
    return replace(finding, cause=cause)


def _fallbacks(
    context: Context, sweeps: Sequence[JudgedSweep], expected: Expectation, setup: NcclSetup
) -> Iterator[Finding]:
    """A slower transport is only a note if the figures are right anyway, or if the hardware may have no other."""
    if not (fallback := causes.stated_fallback(sweeps[0], expected, setup)):
        return
    boards = [spec for gpu in context.gpus.values() if (spec := find_gpu_spec(gpu.name)) and spec.board]
    # A Grace CPU stages as fast as a NIC sends.
    needs_gpudirect = (
        float(each.compute_capability) >= _FIRST_WITH_FULL_GPUDIRECT and not each.c2c_links for each in boards
    )
    doubtful = any(each.outcome is not Outcome.HEALTHY for each in sweeps)
    is_fault = {
        Fallback.SOCKETS: doubtful and bool(boards),
        Fallback.SHM: doubtful,
        Fallback.FEWER_NICS: True,
        Fallback.NO_GPUDIRECT: doubtful and any(needs_gpudirect),
    }[fallback]
    evidence = [f"{sweeps[0].cell.probe}: {_figure(sweeps[0])}.", *causes.log_evidence(setup, expected)]
    severity, cells = Severity.WARN if is_fault else Severity.INFO, (each.cell for each in sweeps)
    finding = context.finding("nccl-fallback", severity, [], fallback.title, evidence, cells=cells)
    yield replace(finding, cause=fallback.cause)


def _logged_fallback(context: Context, setup: NcclSetup) -> Iterator[Finding]:
    """From a log without figures. Only NVLinks show that a node's GPUs had a better way than host memory."""
    gpus = list(context.gpus)
    if setup.networked and (setup.sockets or setup.gpudirect is False):
        fallback, severity = Fallback.SOCKETS if setup.sockets else Fallback.NO_GPUDIRECT, Severity.WARN
    elif setup.shm:
        linked = len(gpus) > 1 and all(context.routing.over_nvlink(gpus[0], other) for other in gpus[1:])
        fallback, severity = Fallback.SHM, Severity.WARN if linked else Severity.INFO
    else:
        return
    evidence = [
        "The log has no figures. To see what this costs, give the output of nccl-tests.",
        *causes.settings_evidence(setup),
    ]
    yield replace(context.finding("nccl-fallback", severity, [], fallback.title, evidence), cause=fallback.cause)


def _why_undecided(sweep: JudgedSweep, expected: Expectation) -> Iterator[str]:
    if sweep.outcome is Outcome.TOO_SMALL:
        needed_gib = max(4 * peak_size_bytes(sweep.most) // GIB, 1)
        imported = sweep.cell.origin is Origin.IMPORTED
        advice = (
            f"Run it with -e {needed_gib}G"
            if imported
            else f"Check a file from `gpuexplorer run -t {sweep.cell.probe}`"
        )
        yield f"It stops at {format_bytes(sweep.size_bytes)}, short of its peak. {advice}."
        yield from expected.doubts
        return
    yield f"It gets {_figure(sweep)}, and {expected_words(sweep.least, sweep.most, sweep.size_bytes)} is expected."
    yield from expected.assumptions * (sweep.outcome is Outcome.TOO_FAST or not expected.doubts)
    if sweep.outcome is Outcome.TOO_FAST:
        yield "That network cannot carry so much. Check --network, which counts the NICs of one node in Gbit/s."
    elif expected.doubts:
        yield from expected.doubts
    elif _is_a_ring(sweep, expected):
        yield f"{causes.NO_NVLS} Run it with NCCL_DEBUG=INFO, or give --expect if this machine should have NVLS."
    elif sweep.most.algorithm in (Algorithm.TREE, Algorithm.NVLS_TREE):
        gather = "all_gather_perf" if sweep.cell.origin is Origin.IMPORTED else "nccl_all_gather_busbw"
        yield f"A ring on a healthy network and a tree on a slow one can both give this. Run {gather}."
    else:
        yield "Some healthy machines get as little. Compare with a like machine: --baseline FILE."
