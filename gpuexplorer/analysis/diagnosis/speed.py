"""Findings about slow paths: one for each faulty part, with all the cells that it explains."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis.attribution import (
    MEMORY,
    Attribution,
    attribute_to_ports,
    behind_slow_pairs,
    faulty_gpus_or_all,
)
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity
from gpuexplorer.analysis.diagnosis.judging import Judgement
from gpuexplorer.analysis.diagnosis.paths import HOSTS, PathKind
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.measurement import Measurement
from gpuexplorer.core.parts import Link, LinkKind
from gpuexplorer.core.units import counted, format_figure, listed
from gpuexplorer.routing.hardware import link_gbps

_SLOW_THEIR_GPUS = ("gpu-busy", "throttled", "pcie-replays", "peer-access-missing")
_BY_DESIGN_SHARE = 0.3
_NVLINK_KINDS = (PathKind.NVLINK, PathKind.BRIDGE, PathKind.FAN)


def explain(
    context: Context, findings: Sequence[Finding], slow: Iterable[Judgement]
) -> tuple[list[Finding], list[Judgement]]:
    """Attribute each slow path to the first finding that explains it. Returns the findings and the other paths."""
    explained_by: dict[object, int] = {}
    for at, finding in reversed(list(enumerate(findings))):
        if finding.code in _SLOW_THEIR_GPUS:
            explained_by |= dict.fromkeys(finding.subjects, at)
        elif finding.code == "nvlink-down":
            explained_by |= {(LinkKind.NVLINK, gpu): at for gpu in finding.subjects}
        elif finding.code in ("p2p-slower-than-staging", "acs-redirect"):
            explained_by |= {frozenset(key[2:4]): at for key in finding.cells}
        else:
            explained_by |= dict.fromkeys(finding.links, at)
    explained: dict[int, list[Judgement]] = defaultdict(list)
    left: list[Judgement] = []
    for each in slow:
        candidates = [explained_by[key] for key in _lookup_keys(context, each) if key in explained_by]
        # An informational finding explains a moderate slowdown only.
        if each.gbps < _BY_DESIGN_SHARE * (each.path.ceiling_gbps or 0):
            candidates = [at for at in candidates if findings[at].severity is not Severity.INFO]
        (explained[min(candidates)] if candidates else left).append(each)
    return [_with_paths(finding, explained[at]) for at, finding in enumerate(findings)], left


def _lookup_keys(context: Context, judgement: Judgement) -> Iterator[object]:
    path = judgement.path
    yield from path.gpus
    if path.kind in _NVLINK_KINDS:
        yield from ((LinkKind.NVLINK, gpu) for gpu in path.gpus)
        return
    if path.kind is not PathKind.STAGED:
        yield frozenset(path.gpus)
    yield from ((link.a, link.b) for link in _links(context, [judgement]))


def _with_paths(finding: Finding, slow: Sequence[Judgement]) -> Finding:
    if not slow:
        return finding
    severity = finding.severity
    # A busy GPU is not known to be faulty, and a slowdown by design stays informational.
    if finding.code != "gpu-busy" and severity is not Severity.INFO:
        severity = min(severity, _worst(slow), key=lambda each: each.rank)
    cells = tuple(dict.fromkeys([*finding.cells, *(cell.key for cell in _cells(slow))]))
    return replace(finding, severity=severity, evidence=(*finding.evidence, *_evidence(slow)), cells=cells)


def slow_parts(context: Context, slow: Sequence[Judgement], healthy: Sequence[Judgement]) -> Iterator[Finding]:
    for attribution in attribute_to_ports(context, slow, healthy):
        if attribution.ports:
            yield _port_finding(context, attribution)
        else:
            one_way = list(_one_way_findings(context, attribution.slow, healthy))
            explained = {key for finding in one_way for key in finding.cells}
            yield from one_way
            yield from _cleared_findings(
                context, [each for each in attribution.slow if each.best.cell.key not in explained]
            )


def _one_way_findings(context: Context, slow: Sequence[Judgement], healthy: Sequence[Judgement]) -> Iterator[Finding]:
    """A GPU that is slow to all its NVLink partners, or from all of them, though fast the other way."""

    def sides(each: Judgement) -> tuple[tuple[str, str], ...]:
        return (("from", each.path.src), ("to", each.path.dst)) if each.path.kind is PathKind.NVLINK else ()

    for ((side, gpu), *_), places in behind_slow_pairs([sides(each) for each in slow], map(sides, healthy)):
        if len(chosen := [slow[at] for at in sorted(places)]) > 1:
            title = f"NVLink copies {side} {gpu} are slow"
            links = [link for link in _links(context, chosen) if gpu in (link.a, link.b)]
            yield context.finding(
                "nvlink-slow", _worst(chosen), [gpu], title, _evidence(chosen), cells=_cells(chosen), links=links
            )


def _port_finding(context: Context, attribution: Attribution) -> Finding:
    medium, slow = attribution.ports[0].medium, attribution.slow
    parts = sorted(
        in_order(port.part for port in attribution.ports),
        key=lambda part: not _idle_generation_fits(context, part, slow),
    )
    crossed = _links(context, slow)
    if medium == MEMORY:
        title = f"Copies within {listed(parts)} are slow"
        return context.finding("memory-slow", _worst(slow), parts, title, _evidence(slow), cells=_cells(slow))
    if medium == LinkKind.NVLINK:
        links = [link for link in crossed if link.a in parts or link.b in parts]
        title = f"NVLink copies {'between' if len(parts) > 1 else 'of'} {listed(parts)} are slow"
        return context.finding(
            "nvlink-slow", _worst(slow), parts, title, _evidence(slow), cells=_cells(slow), links=links
        )
    gpus = in_order(gpu for part in parts for gpu in context.beneath[part])
    only_with_host = all(each.path.kind in (*HOSTS, PathKind.STAGED) for each in slow)
    if medium == LinkKind.C2C or (only_with_host and all(_is_known_healthy(context, part) for part in parts)):
        return _host_finding(context, gpus, slow)
    # Equal figures cannot distinguish a GPU's link from its switch's uplink, nor the two ends of a single pair.
    either = len(gpus) == 1 or (len(parts) == 2 and not any(each.path.kind in HOSTS for each in slow))
    many = len(parts) > 1 and not either
    title = f"The PCIe link{'s' * many} of {listed(parts, 'and' if many else 'or')} {'are' if many else 'is'} slow"
    links = [link for link in crossed if link.kind is LinkKind.PCIE and link.b in parts]
    evidence = [*_evidence(slow), *_fitting_links(slow)]
    return context.finding("pcie-slow", _worst(slow), [*parts, *gpus], title, evidence, cells=_cells(slow), links=links)


def _cleared_findings(context: Context, slow: Sequence[Judgement]) -> Iterator[Finding]:
    """Findings for slow paths whose every link is fast on other paths."""
    with_host = [each for each in slow if each.path.kind in HOSTS]
    gpus = in_order(each.path.gpus[0] for each in with_host)
    staged = [each for each in slow if each.path.kind is PathKind.STAGED and not set(gpus).isdisjoint(each.path.gpus)]
    if with_host:
        yield _host_finding(context, gpus, [*with_host, *staged])
    # Staged figures vary too much to compare with each other, so only the ceiling applies.
    very_slow = [
        each
        for each in slow
        if each.path.kind is PathKind.STAGED and set(gpus).isdisjoint(each.path.gpus)
        if each.gbps < each.thresholds.warn * (each.path.ceiling_gbps or 0)
    ]
    for faulty_gpus, explained in faulty_gpus_or_all(very_slow, lambda each: each.path.gpus, len(context.gpus)):
        title = f"Staged copies of {listed(faulty_gpus)} are slow"
        yield context.finding(
            "host-slow", _worst(explained), faulty_gpus, title, _evidence(explained), cells=_cells(explained)
        )
    for code, kinds in (
        ("nvlink-slow", (PathKind.NVLINK, PathKind.BRIDGE)),
        ("pair-slow", (PathKind.SWITCH, PathKind.ROOT, PathKind.FAR, PathKind.UNPLACED)),
    ):
        if chosen := [each for each in slow if each.path.kind in kinds]:
            pairs = list(dict.fromkeys(in_order(each.path.gpus) for each in chosen))
            who = listed(pairs[0]) if len(pairs) == 1 else f"{len(pairs)} pairs of GPUs"
            title = f"{'NVLink' if code == 'nvlink-slow' else 'Peer'} copies between {who} are slow"
            subjects = in_order(gpu for pair in pairs for gpu in pair)
            links = _links(context, chosen)
            yield context.finding(
                code, _worst(chosen), subjects, title, _evidence(chosen), cells=_cells(chosen), links=links
            )


def _host_finding(context: Context, gpus: Sequence[str], slow: Sequence[Judgement]) -> Finding:
    remote = all(map(context.has_several_nodes, gpus))
    title = f"Host copies of {listed(gpus)} are slow"
    evidence = _evidence(slow)
    if all(_is_known_healthy(context, gpu) for gpu in gpus):
        evidence.append("The PCIe link was at its full width and generation during the copies.")
    code = "remote-numa" if remote else "host-slow"
    return context.finding(code, _worst(slow), gpus, title, evidence, cells=_cells(slow))


def _is_known_healthy(context: Context, part: str) -> bool:
    link = context.under_load.get(part)
    if link is None or not (link.generation and link.width):
        return False
    return link.generation >= (link.max_generation or 0) and link.width >= (link.max_width or 0)


def _idle_generation_fits(context: Context, part: str, slow: Sequence[Judgement]) -> bool:
    """Whether the link's idle generation would give these figures."""
    gbps = max(each.best.gbps for each in slow)
    own = (link for link in context.topology.links_of(part) if link.b == part and link.kind is LinkKind.PCIE)
    return any(gbps < (link_gbps(replace(link, max_generation=None)) or 0) < 1.5 * gbps for link in own)


def _fitting_links(slow: Sequence[Judgement]) -> Iterator[str]:
    _, gbps = max((each.best.mode, each.best.gbps) for each in slow)
    widths = ((generation, width) for generation in (5, 4, 3, 2) for width in (16, 8, 4, 1))
    rates = {each: link_gbps(Link("", "", LinkKind.PCIE, *each)) or 0 for each in widths}
    if fitting := [f"{generation} x{width}" for (generation, width), rate in rates.items() if 0.6 < gbps / rate < 0.92]:
        yield f"At best {format_figure(gbps)} GB/s, which is what PCIe {listed(fitting, 'or')} gives."


def _worst(slow: Iterable[Judgement]) -> Severity:
    return Severity.FAIL if any(each.severity is Severity.FAIL for each in slow) else Severity.WARN


def _evidence(slow: Sequence[Judgement]) -> list[str]:
    """The simplest figure of each kind of path."""
    simplest: dict[PathKind, Judgement] = {}
    for each in sorted(slow, key=Judgement.simplest_first):
        simplest.setdefault(each.path.kind, each)
    shown = [each.evidence() for each in list(simplest.values())[:2]]
    more = len(slow) - len(shown)
    return [*shown, f"It explains {counted(more, 'more slow path')}."] if more else shown


def _cells(slow: Iterable[Judgement]) -> Iterator[Measurement]:
    return (each.cell for judgement in slow for each in judgement.path.figures)


def _links(context: Context, slow: Iterable[Judgement]) -> list[Link]:
    hops = dict.fromkeys(hop for each in slow for hop in each.path.hops)
    return [context.topology.links[position] for hop in hops for position in hop.links]
