"""Naming the node or the rail that is slow with all its partners, and saying where the pairs do not decide."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from statistics import median
from typing import Literal, NamedTuple

from msgspec.structs import replace

from gpuexplorer.analysis.collectives.jobs import Given
from gpuexplorer.analysis.diagnosis.attribution import behind_slow_pairs
from gpuexplorer.analysis.diagnosis.collectives import LibraryChecks
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Rate, Severity, Unchecked
from gpuexplorer.analysis.diagnosis.network import BROKEN, LEAST_BYTES, NETWORK_ARGUMENT, SUBJECT
from gpuexplorer.analysis.diagnosis.pair_figures import PairFigure, PairSeries, RankPlace, network_cells, pair_series
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.measurement import Measurement, Status
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.units import counted, format_bytes, format_figure, listed
from gpuexplorer.probes.placing import ranks_of

_FAR_BELOW = 0.3  # of the usual figure: a node this slow fails, and a protocol this slow is not merely inefficient
_LEAST_PARTNERS = 2
_TWO_NODES = "Two nodes alone cannot tell which is at fault. Run it with a third."
_SLOW_RAIL = "Every node is slow there, so suspect what they share: that rail's switch, or a setting of that NIC."

_Slow = tuple[PairFigure, PairSeries]


class _Suspect(NamedTuple):
    """A field that is None stands for all."""

    host: str | None
    position: int | None = None
    sends: bool | None = None


def check_node_pairs(context: Context, given: Given, compared: set[str], faulty: Collection[str]) -> LibraryChecks:
    """`compared` are the probes that a baseline judges. A GPU in `faulty` explains its own slow messages."""
    checks = LibraryChecks(SUBJECT)
    cells = list(network_cells(context))
    if not cells or not (every_series := pair_series(context, cells, given)):
        return checks
    blamed: list[tuple[str | int, _Slow]] = []
    unplaced: list[_Slow] = []
    explained: set[PairFigure] = set()
    for series in every_series:
        slow = [each for each in series.figures if series.is_slow(each)]
        explained.update(each for each in slow if any(gpu in faulty for gpu in context.gpus_of(each.cell)))
        for cause, figure in _attributed(series, [each for each in slow if each not in explained], set(slow)):
            if cause is not None:
                blamed.append((cause, (figure, series)))
            elif series.is_below_nic(figure) or (series.by_gpu and not figure.is_healthy):  # TCP has odd pairs
                unplaced.append((figure, series))
        judged = [each for each in series.figures if each.expected_gbps or len(series.hosts) > 2]
        checks.judged += [each.cell for each in judged]
        checks.rates += [_rate(each, series) for each in judged]
    for cause, behind in group_values(blamed).items():
        checks.findings.append(_node(context, cause, behind) if isinstance(cause, str) else _rail(context, behind))
    checks.findings += [_pairs(context, unplaced)] if unplaced else []
    checks.findings += _slow_throughout(context, every_series, given)
    told = {key for each in checks.findings if each.severity is not Severity.INFO for key in each.cells}
    figures = [(each, series) for series in every_series for each in series.figures]
    checks.probes.update(each.cell.probe for each, _ in figures)
    settled = {(each.src, each.dst) for each, _ in figures if each.is_healthy or each.cell.key in told}
    settled |= {(each.src, each.dst) for each in explained}
    left = [(each, series) for each, series in figures if (each.src, each.dst) not in settled]
    checks.gaps += _doubts([(each, series) for each, series in left if each.cell.probe not in compared])
    _add_unused_nics(context, cells, checks)
    return checks


def _attributed(
    series: PairSeries, slow: Sequence[PairFigure], all_slow: Collection[PairFigure]
) -> Iterator[tuple[str | int | None, PairFigure]]:
    """Each slow figure with the host or the rail behind it, or None.

    A node is named only if it has two partners, and one of them does the same at full speed with another node.
    """
    sound = [each for each in series.figures if each not in all_slow] if slow else []
    proven = {(each.src, True) for each in sound} | {(each.dst, False) for each in sound}
    partners = group_values((suspect, (other, not sends)) for each in slow for suspect, other, sends in _roles(each))
    credible = {
        suspect
        for suspect, others in partners.items()
        if len({other for other, _ in others}) >= _LEAST_PARTNERS and not proven.isdisjoint(others)
    }
    rails = group_values((each.src.position, end.host) for each in slow for end in (each.src, each.dst))
    credible |= {_Suspect(None, position) for position, hosts in rails.items() if len(set(hosts)) > 2}
    left = set(range(len(slow)))
    suspects = [credible.intersection(_suspects(each)) for each in slow]
    for alike, explained in behind_slow_pairs([sorted(each, key=repr) for each in suspects], map(_suspects, sound)):
        cause = next((each.host for each in alike if each.host), alike[0].position)
        yield from ((cause, slow[at]) for at in sorted(explained))
        left -= explained
    yield from ((None, slow[at]) for at in sorted(left))


def _roles(figure: PairFigure) -> Iterator[tuple[_Suspect, RankPlace, bool]]:
    """Each suspect at one end, with the other end and whether the suspect sends."""
    for own, other, sends in ((figure.src, figure.dst, True), (figure.dst, figure.src, False)):
        for position in (None, own.position):
            yield from ((_Suspect(own.host, position, way), other, sends) for way in (None, sends))


def _suspects(figure: PairFigure) -> list[_Suspect]:
    on_one_rail = figure.src.position == figure.dst.position
    return [*(suspect for suspect, _, _ in _roles(figure)), *[_Suspect(None, figure.src.position)] * on_one_rail]


def _node(context: Context, host: str, slow: Sequence[_Slow]) -> Finding:
    sending = {each.src.host == host for each, _ in slow}
    own = {end for each, _ in slow for end in (each.src, each.dst) if end.host == host}
    partners = in_order(end.host for each, _ in slow for end in (each.src, each.dst) if end.host != host)
    verb = "sends and receives" if len(sending) > 1 else "sends" if True in sending else "receives"
    title, subjects = f"{host} {verb} at {_share(slow):.0%} of the other nodes' rate", [host]
    if len(own) < sum(rank.host == host for rank in ranks_of(context.stated)):
        title += f", at rank position {listed([str(end.position) for end in sorted(own)])}"
        subjects += [gpu.id for end in sorted(own) if (gpu := context.gpu_at(end.name))]
    evidence = [f"It is slow with all its partners: {listed(partners)}."]
    severity = Severity.FAIL if _share(slow) < _FAR_BELOW else Severity.WARN
    return _finding(context, "node-slow", severity, subjects, title, evidence, slow)


def _rail(context: Context, slow: Sequence[_Slow]) -> Finding:
    title = f"Rank position {slow[0][0].src.position} of every node gets {_share(slow):.0%} of the others' rate"
    # For host memory MPI may give some positions a far NIC.
    severity = Severity.FAIL if _share(slow) < _FAR_BELOW and any(each.by_gpu for _, each in slow) else Severity.WARN
    return replace(_finding(context, "network-slow", severity, [], title, [], slow), cause=_SLOW_RAIL)


def _pairs(context: Context, slow: Sequence[_Slow]) -> Finding:
    pairs = list(dict.fromkeys(" and ".join(in_order((each.src.host, each.dst.host))) for each, _ in slow))
    between = pairs[0] if len(pairs) == 1 else f"{len(pairs):,} pairs of nodes"
    title = f"Messages between {between} get {_share(slow):.0%} of the usual rate"
    why = "No one node explains it: none is slow with all of two or more partners that are sound. Suspect a switch."
    evidence = [_TWO_NODES if len(slow[0][1].hosts) == 2 else why]
    evidence += [f"The pairs: {listed(pairs)}."] * (len(pairs) > 1)
    severity = Severity.FAIL if _share(slow) < BROKEN else Severity.WARN
    return _finding(context, "network-slow", severity, [], title, evidence, slow)


def _slow_throughout(context: Context, every_series: Sequence[PairSeries], given: Given) -> list[Finding]:
    """It fails only if no protocol does better. MPI on host memory may be meant to use TCP, unless a rate is stated."""
    if not (slow := sorted((each for each in every_series if each.is_slow_throughout), key=lambda each: each.usual)):
        return []
    worst, others = slow[0], [each for each in every_series if each not in slow]
    severity = Severity.INFO if others and worst.usual >= _FAR_BELOW else Severity.WARN
    if not others and slow[-1].usual < BROKEN and (given.network or any(each.by_gpu for each in slow)):
        severity = Severity.FAIL
    best = max(worst.figures, key=lambda each: each.gbps)
    evidence = [
        f"At best {_words(best)}, where one NIC should give {format_figure(best.expected_gbps or 0)} (modelled).",
        _TWO_NODES if len(worst.hosts) == 2 else f"Most of the {len(worst.hosts)} nodes get no more with any partner.",
        *(f"It is faster by {each.figures[0].cell.series}." for each in others),
    ]
    title = f"Messages between nodes get {worst.usual:.0%} of a NIC's rate"
    cells = [each.cell for series in slow for each in series.figures]
    rates_gbps = best.gbps, best.expected_gbps
    return [context.finding("network-slow", severity, [], title, evidence, cells=cells, rates_gbps=rates_gbps)]


def _doubts(left: Sequence[_Slow]) -> Iterator[Unchecked]:
    """Of the pairs that are neither at their NICs' rate nor in a finding."""
    if unrated := [(each, series) for each, series in left if not each.expected_gbps]:
        rates_gbps = [each.gbps for each, _ in unrated]
        why = (
            f"They get {format_figure(min(rates_gbps))} to {format_figure(max(rates_gbps))} GB/s, and nothing says "
            f"what they should. Give {NETWORK_ARGUMENT}"
        )
        if max(each.cell.size_bytes or 0 for each, _ in unrated) < LEAST_BYTES:
            why = f"Only messages of {format_bytes(LEAST_BYTES)} or more fill a NIC. Leave out --size."
        yield Unchecked("The rate between nodes", f"{why} {_TWO_NODES}" if len(unrated[0][1].hosts) == 2 else why)
    if doubtful := [each for each, series in left if each.expected_gbps or series.is_slow(each)]:
        worst = min(doubtful, key=lambda each: each.gbps / (each.expected_gbps or 1))
        against = (
            f"one NIC should give {format_figure(worst.expected_gbps)}" if worst.expected_gbps else "most get more"
        )
        why = f"{_words(worst)}, and {against}. Noise and some healthy links do that. Compare with --baseline FILE."
        yield Unchecked(f"{counted(len(doubtful), 'figure')} between nodes", why)


def _add_unused_nics(context: Context, cells: Sequence[Measurement], checks: LibraryChecks) -> None:
    by_gpu = [cell for cell in cells if cell.protocol is not Protocol.HOST]
    if len(context.gpus) <= len({gpu.host for gpu in context.gpus.values()}):
        return
    what, why = "Each GPU's own NIC", "Only host memory crossed the network, and for that MPI chooses the NIC."
    if not by_gpu:
        checks.hints.append(Unchecked(what, why))
    elif all(cell.status is Status.UNSUPPORTED for cell in by_gpu):
        checks.gaps.append(Unchecked(what, f"{why} It needs NCCL or a CUDA-aware MPI. {by_gpu[-1].reason}"))


def _finding(
    context: Context,
    code: str,
    severity: Severity,
    subjects: Iterable[str],
    title: str,
    evidence: Iterable[str],
    slow: Sequence[_Slow],
) -> Finding:
    worst, series = min(slow, key=lambda each: _share([each]))
    usual_gbps = series.usual_gbps(worst)
    first = f"{_words(worst)}, where {format_figure(usual_gbps)} is usual in this run."
    cells = [each.cell for each, _ in slow]
    rates_gbps = worst.gbps, usual_gbps
    return context.finding(code, severity, subjects, title, [first, *evidence], cells=cells, rates_gbps=rates_gbps)


def _share(slow: Iterable[_Slow]) -> float:
    return median(each.gbps / series.usual_gbps(each) for each, series in slow)


def _words(figure: PairFigure) -> str:
    src, dst = figure.src, figure.dst
    return (
        f"{src.host} ({src.name}) to {dst.host} ({dst.name}) by {figure.cell.series} "
        f"gets {format_figure(figure.gbps)} GB/s"
    )


def _rate(figure: PairFigure, series: PairSeries) -> Rate:
    cell, expected_gbps = figure.cell, figure.expected_gbps or series.usual_gbps(figure)
    source: Literal["model", "siblings"] = "model" if figure.expected_gbps else "siblings"
    return Rate(cell.probe, cell.src, cell.dst, cell.origin, figure.gbps, expected_gbps, source)
