"""Judging NICs by their state, and messages between two nodes by the rate of one NIC."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpuexplorer.analysis.collectives.jobs import Given
from gpuexplorer.analysis.diagnosis.collectives import LibraryChecks
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Rate, Severity, Unchecked
from gpuexplorer.analysis.phrases import cell_name, in_order
from gpuexplorer.core.grouping import grouped
from gpuexplorer.core.measurement import Measurement
from gpuexplorer.core.messages import Exchange
from gpuexplorer.core.parts import Nic
from gpuexplorer.core.probe_info import Convention, ProbeInfo, ProbeKind, Tool
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.ranks import Placement
from gpuexplorer.core.units import BITS_PER_BYTE, KIB, MIB, counted, format_bytes, format_figure, listed
from gpuexplorer.routing.nics import NearestNics
from gpuexplorer.routing.node_rates import nic_limit

SUBJECT = "Messages between nodes"
# Tools that do not say where their two ends were, and the size that fills a link with as many messages as each queues.
_UNPLACED_TOOLS = {Tool.OSU: MIB, Tool.PERFTEST: 64 * KIB}
LEAST_BYTES = 16 * MIB
HEALTHY, SLOW, BROKEN = 0.80, 0.55, 0.15  # of one NIC's rate
_TIMER_SLACK = 1.1
NETWORK_ARGUMENT = "a node's NICs and their Gbit/s, as in --network 8x400."
_SLOW_RDMA = (
    "The NIC's PCIe link may be narrow, or far from the memory. ACS, a slower port at the other end, or too few "
    "queue pairs (-q) do the same."
)
_UNSTAGED = (Protocol.HOST, Protocol.DIRECT_GPU, Protocol.NCCL)


def check_messages(context: Context, given: Given, compared: set[str]) -> LibraryChecks:
    """OSU does not say where its ranks were, so a stated network is taken to mean that they were on two nodes."""
    checks, nearest = LibraryChecks(SUBJECT), NearestNics(context.topology, context.routing)
    slow: list[tuple[float, Measurement, float]] = []
    doubtful: dict[str, str] = {}
    unplaced: dict[str, str] = {}
    for cell in _best_between_nodes(context):
        is_unplaced = context.probes[cell.probe].tool in _UNPLACED_TOOLS
        if not (
            rate_gbps := _rate_gbps(context, cell, nearest, Given(network=given.network) if is_unplaced else given)
        ):
            unplaced[cell.probe] = (
                f"{'If its ranks were on two nodes, give' if is_unplaced else 'Give'} {NETWORK_ARGUMENT}"
            )
            continue
        duplex = context.probes[cell.probe].convention is Convention.DUPLEX_SUMMED
        expected_gbps = nic_limit(rate_gbps).gbps * (2 if duplex else 1)
        share = (gbps := cell.value or 0) / expected_gbps
        figures = f"It gets {format_figure(gbps)} GB/s, and one NIC should give {format_figure(expected_gbps)}."
        if is_unplaced and share > _TIMER_SLACK:
            doubtful[cell.probe] = f"{figures} Its ranks shared a node or used several NICs. Run it on two, with one."
        elif SLOW <= share < HEALTHY:
            doubtful[cell.probe] = f"{figures} Some healthy links get as little. Compare with --baseline FILE."
        else:
            checks.judged.append(cell)
            checks.rates.append(Rate(cell.probe, cell.src, cell.dst, cell.origin, gbps, expected_gbps, "model"))
            slow += [(share, cell, expected_gbps)] * (share < SLOW)
    checks.probes.update(doubtful, unplaced)
    checks.hints += [Unchecked(probe, why) for probe, why in unplaced.items() if probe not in compared]
    checks.gaps += [Unchecked(probe, why) for probe, why in doubtful.items() if probe not in compared]
    checks.findings += [_slow(context, sorted(slow, key=lambda each: each[0]))] if slow else []
    return checks


def is_of_node_pairs(probe: ProbeInfo) -> bool:
    """Whether its cells are many pairs at one size, which can be compared with each other."""
    return probe.exchange is Exchange.STREAM and not probe.sweep and probe.tool not in _UNPLACED_TOOLS


def crosses_nodes_unstaged(cell: Measurement) -> bool:
    return cell.placement is Placement.SEVERAL_NODES and cell.protocol in _UNSTAGED


def _best_between_nodes(context: Context) -> Iterator[Measurement]:
    """For each pair and kind of buffer, the best figure of a message that is large enough to fill a link."""
    least_bytes = {
        name: _UNPLACED_TOOLS.get(probe.tool, LEAST_BYTES)
        for name, probe in context.probes.items()
        if probe.kind is ProbeKind.MESSAGES
        and not is_of_node_pairs(probe)
        and (probe.exchange is Exchange.STREAM or probe.convention is Convention.DUPLEX_SUMMED)
    }
    large = (
        cell
        for cell in (context.snapshot.measurements if least_bytes else ())
        if cell.probe in least_bytes and cell.value is not None and (cell.size_bytes or 0) >= least_bytes[cell.probe]
        if context.probes[cell.probe].tool in _UNPLACED_TOOLS or crosses_nodes_unstaged(cell)
    )
    return (
        max(alike, key=lambda cell: cell.value or 0)
        for alike in grouped(large, lambda cell: (cell.key[:4], cell.initiator))
    )


def _rate_gbps(context: Context, cell: Measurement, nearest: NearestNics, given: Given) -> float | None:
    nics = [nearest.one(gpu) if (gpu := context.gpu_at(end)) else None for end in (cell.src, cell.dst)]
    if context.probes[cell.probe].tool is Tool.PERFTEST:
        nics = [_nic_of(context, cell)]
    elif context.probes[cell.probe].tool is Tool.OSU:  # whose ranks may have shared a node
        nics = [None]
    return nic_gbps(given, nics)


def nic_gbps(given: Given, nics: Sequence[Nic | None]) -> float | None:
    """As the user states it; else as the slowest of the NICs does; else as the expected machine has it."""
    own_gbit = min(nic.rate_gbit or 0 if nic else 0 for nic in nics)
    if own_gbit and not given.network:
        return own_gbit / BITS_PER_BYTE
    return network.nic_gbps if (network := given.any_network) else None


def _nic_of(context: Context, cell: Measurement) -> Nic | None:
    return next((nic for nic in context.topology.nics if cell.initiator in (nic.id, nic.device or nic.id)), None)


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
    subjects += [nic.id for _, cell, _ in slow if (nic := _nic_of(context, cell))]
    finding = context.finding(
        "network-slow",
        Severity.FAIL if share < BROKEN else Severity.WARN,
        subjects,
        f"Messages between nodes get {share:.0%} of a NIC's rate",
        evidence,
        cells=cells,
        rates_gbps=(worst.value, expected_gbps),
    )
    return replace(finding, cause=_SLOW_RDMA) if context.probes[worst.probe].tool is Tool.PERFTEST else finding
