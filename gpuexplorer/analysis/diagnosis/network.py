"""Judging NICs by their state, and messages between two nodes by the rate of one NIC."""

from collections.abc import Iterator, Sequence

from gpuexplorer.analysis.collectives.jobs import Given
from gpuexplorer.analysis.diagnosis.collectives import LibraryChecks
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Rate, Severity, Unchecked
from gpuexplorer.analysis.phrases import cell_name, in_order
from gpuexplorer.core.grouping import grouped
from gpuexplorer.core.measurement import Measurement
from gpuexplorer.core.messages import Exchange
from gpuexplorer.core.parts import Nic
from gpuexplorer.core.probe_info import Convention, ProbeKind, Tool
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.ranks import Placement
from gpuexplorer.core.units import BITS_PER_BYTE, MIB, counted, format_bytes, format_figure, listed
from gpuexplorer.routing.nics import NearestNics, fastest_gbit, is_slow
from gpuexplorer.routing.node_rates import nic_limit

_LEAST_OSU_BYTES = MIB  # it keeps 64 messages in flight
_LEAST_BYTES = 16 * MIB
_HEALTHY, _SLOW, _BROKEN = 0.80, 0.55, 0.15  # of one NIC's rate
_TIMER_SLACK = 1.1
_NETWORK = "a node's NICs and their Gbit/s, as in --network 8x400."
_UNSTAGED = (Protocol.HOST, Protocol.DIRECT_GPU, Protocol.NCCL)


def nic_state_findings(context: Context) -> Iterator[Finding]:
    """Of the NICs that GPUs send through. A spare or a storage port may be down or slower by design."""
    if not any(nic.down or nic.rate_gbit for nic in context.topology.nics):
        return
    rails = NearestNics(context.topology, context.routing).rails(context.gpus.values())
    usual_gbit = fastest_gbit(rails)
    for nic in rails:
        others = [f"The other NICs beside GPUs run at {usual_gbit:g} Gbit/s."] * bool(usual_gbit)
        if nic.down:
            yield context.finding("nic-down", Severity.FAIL, [nic.id], f"The port of {_name(nic)} is down", others)
        elif is_slow(nic, usual_gbit):
            title = f"{_name(nic)} runs at {nic.rate_gbit:g} Gbit/s, not {usual_gbit:g}"
            yield context.finding("nic-slow", Severity.WARN, [nic.id], title, others)


def _name(nic: Nic) -> str:
    return f"{nic.id} of {nic.host}" if nic.host else nic.id


def check_messages(context: Context, given: Given, compared: set[str]) -> LibraryChecks:
    """OSU does not say where its ranks were, so a stated network is taken to mean that they were on two nodes."""
    checks, nearest = LibraryChecks("Messages between nodes"), NearestNics(context.topology, context.routing)
    slow: list[tuple[float, Measurement, float]] = []
    doubtful: dict[str, str] = {}
    unplaced: dict[str, str] = {}
    for cell in _best_between_nodes(context):
        is_osu = context.probes[cell.probe].tool is Tool.OSU
        if not (nic_gbps := _nic_gbps(context, cell, nearest, Given(network=given.network) if is_osu else given)):
            unplaced[cell.probe] = f"{'If its ranks were on two nodes, give' if is_osu else 'Give'} {_NETWORK}"
            continue
        duplex = context.probes[cell.probe].convention is Convention.DUPLEX_SUMMED
        expected_gbps = nic_limit(nic_gbps).gbps * (2 if duplex else 1)
        share = (gbps := cell.value or 0) / expected_gbps
        figures = f"It gets {format_figure(gbps)} GB/s, and one NIC should give {format_figure(expected_gbps)}."
        if is_osu and share > _TIMER_SLACK:
            doubtful[cell.probe] = f"{figures} Its ranks shared a node or used several NICs. Run it on two, with one."
        elif _SLOW <= share < _HEALTHY:
            doubtful[cell.probe] = f"{figures} Some healthy MPIs get as little. Compare with --baseline FILE."
        else:
            checks.judged.append(cell)
            checks.rates.append(Rate(cell.probe, cell.src, cell.dst, cell.origin, gbps, expected_gbps, "model"))
            slow += [(share, cell, expected_gbps)] * (share < _SLOW)
    checks.probes.update(doubtful, unplaced)
    checks.hints += [Unchecked(probe, why) for probe, why in unplaced.items() if probe not in compared]
    checks.gaps += [Unchecked(probe, why) for probe, why in doubtful.items() if probe not in compared]
    checks.findings += [_slow(context, sorted(slow, key=lambda each: each[0]))] if slow else []
    return checks


def _best_between_nodes(context: Context) -> Iterator[Measurement]:
    """For each pair and kind of buffer, the best figure of a message that is large enough to fill a link."""
    least_bytes = {
        name: _LEAST_OSU_BYTES if probe.tool is Tool.OSU else _LEAST_BYTES
        for name, probe in context.probes.items()
        if probe.kind is ProbeKind.MESSAGES
        and (probe.exchange is Exchange.STREAM or probe.convention is Convention.DUPLEX_SUMMED)
    }
    large = (
        cell
        for cell in (context.snapshot.measurements if least_bytes else ())
        if cell.probe in least_bytes and cell.value is not None and (cell.size_bytes or 0) >= least_bytes[cell.probe]
        if context.probes[cell.probe].tool is Tool.OSU
        or (cell.placement is Placement.SEVERAL_NODES and cell.protocol in _UNSTAGED)
    )
    return (max(alike, key=lambda cell: cell.value or 0) for alike in grouped(large, lambda cell: cell.key[:4]))


def _nic_gbps(context: Context, cell: Measurement, nearest: NearestNics, given: Given) -> float | None:
    """As the user states it; else as the two NICs do; else as the expected machine has it."""
    nics = (nearest.one(gpu) if (gpu := context.gpu_at(end)) else None for end in (cell.src, cell.dst))
    own_gbit = min(nic.rate_gbit or 0 if nic else 0 for nic in nics)
    if own_gbit and not given.network:
        return own_gbit / BITS_PER_BYTE
    return network.nic_gbps if (network := given.any_network) else None


def _slow(context: Context, slow: Sequence[tuple[float, Measurement, float]]) -> Finding:
    share, worst, expected_gbps = slow[0]
    cells = [cell for _, cell, _ in slow]
    evidence = [
        f"{cell_name(worst)}: {format_figure(worst.value or 0)} GB/s at {format_bytes(worst.size_bytes or 0)}, "
        f"where one NIC should give {format_figure(expected_gbps)} (modelled)."
    ]
    if context.probes[worst.probe].tool is Tool.OSU:
        evidence.append("OSU does not say where its ranks were. They are taken to be on two nodes.")
    if len(cells) > 1:
        evidence.append(
            f"{counted(len(cells), 'figure')} are slow, of {listed(in_order(each.series for each in cells))}."
        )
    in_all = set.intersection(*({cell.src, cell.dst} for cell in cells))
    subjects = [gpu.id for end in in_all if (gpu := context.gpu_at(end))] if len(in_all) == 1 else []
    return context.finding(
        "network-slow",
        Severity.FAIL if share < _BROKEN else Severity.WARN,
        subjects,
        f"Messages between nodes get {share:.0%} of a NIC's rate",
        evidence,
        cells=cells,
        rates_gbps=(worst.value, expected_gbps),
    )
