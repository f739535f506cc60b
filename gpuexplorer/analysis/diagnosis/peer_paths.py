"""Peer copies with a degraded route: redirected to the CPU by ACS, or slower than staging."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, median

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity
from gpuexplorer.analysis.diagnosis.paths import PCIE_PEERS, CopyMode, MeasuredPath, PathKey, PathKind
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.units import counted, format_figure, listed
from gpuexplorer.routing.hardware import find_gpu_spec

_STAGING_WINS = 0.8  # both directions together
_STAGING_WINS_ONE_WAY = 0.6
_DUPLEX_HALVED = 0.62  # of the same pair's one-way rate
_DUPLEX_COLLAPSED = 0.22  # ACS redirection does not cost this much
_DUPLEX_WHOLE = 0.75
_FULL_RATE = 0.75  # of the link, which a staged copy does not reach
_NEAREST_SLOWER = 0.75


def slower_than_staging(
    context: Context, paths: Mapping[PathKey, MeasuredPath], known_faulty: set[str]
) -> Iterator[Finding]:
    rates: dict[tuple[str, ...], list[tuple[float, float, MeasuredPath]]] = defaultdict(list)
    for path in paths.values():
        staged = paths.get((path.src, path.dst, True)) if path.kind in PCIE_PEERS else None
        if not staged or not known_faulty.isdisjoint(path.gpus):
            continue
        if (direct_gbps := _rate(path, CopyMode.ALONE)) is not None and (staged_gbps := _rate(staged, CopyMode.ALONE)):
            rates[in_order(path.gpus)].append((direct_gbps / staged_gbps, staged_gbps, path))
    losing = {
        pair: both
        for pair, both in rates.items()
        if fmean(each[0] for each in both) < _STAGING_WINS or min(each[0] for each in both) < _STAGING_WINS_ONE_WAY
    }
    if not losing:
        return
    ratio, staged_gbps, worst = min((each for both in losing.values() for each in both), key=lambda each: each[0])
    evidence = [
        f"{worst.src} to {worst.dst}: {format_figure(ratio * staged_gbps)} GB/s direct, "
        f"and {format_figure(staged_gbps)} GB/s staged."
    ]
    chosen = [path for both in losing.values() for _, _, path in both]
    if all(path.kind is PathKind.FAR for path in chosen):
        evidence.append("Every such pair is on two NUMA nodes.")
    who = listed(next(iter(losing))) if len(losing) == 1 else f"{counted(len(losing), 'pair')} of GPUs"
    yield context.finding(
        "p2p-slower-than-staging",
        Severity.WARN,
        in_order(gpu for pair in losing for gpu in pair),
        f"Peer copies between {who} are slower than staging through the host",
        evidence,
        cells=(each.cell for path in chosen for each in path.figures if each.mode is CopyMode.ALONE),
        rates_gbps=(ratio * staged_gbps, staged_gbps),
    )


def acs_findings(context: Context, paths: Mapping[PathKey, MeasuredPath], known_faulty: set[str]) -> Iterator[Finding]:
    """Redirected traffic crosses a switch's uplink both ways, so the nearest pair loses half its rate in duplex."""
    peers = [path for path in paths.values() if path.kind in PCIE_PEERS and known_faulty.isdisjoint(path.gpus)]
    farther_gbps = [rate for path in peers if path.kind is PathKind.ROOT and (rate := _rate(path, CopyMode.ALONE))]
    usual_gbps = median([rate for path in peers if (rate := _rate(path, CopyMode.ALONE))] or [0])
    keep_rate = {frozenset(path.gpus) for path in peers if (_duplex_share(path) or 0) > _DUPLEX_WHOLE}
    signs: dict[str | None, list[tuple[MeasuredPath, str]]] = defaultdict(list)
    for path in peers:
        near = path.kind is PathKind.SWITCH
        # Without a layout, halving indicates ACS only if the pair's one-way rate matches the other pairs or its link.
        alone_gbps = _rate(path, CopyMode.ALONE) or 0
        like_others = len(keep_rate) > (frozenset(path.gpus) in keep_rate) and alone_gbps > 0.9 * usual_gbps
        conclusive = path.kind is PathKind.UNPLACED and (
            like_others or alone_gbps > _FULL_RATE * (path.ceiling_gbps or math.inf)
        )
        if (near or conclusive) and (sign := _sign(path, farther_gbps if near else [])):
            signs[_turning_point(context, path) if near else None].append((path, sign))
    for path, ports in _redirecting_ports(context):
        signs[_turning_point(context, path)].insert(0, (path, f"ACS redirects requests at {listed(ports)}."))
    for switch, found in signs.items():
        gpus = in_order(gpu for path, _ in found for gpu in path.gpus)
        title = f"Peer copies between {listed(gpus)} seem to be routed through the CPU"
        yield context.finding(
            "acs-redirect",
            Severity.INFO if context.in_vm else Severity.WARN,
            [switch, *gpus] if switch else gpus,
            title,
            list(dict.fromkeys(sign for _, sign in found))[:3],
            cells=(each.cell for path, _ in found for each in path.figures),
            links=[link for link in context.topology.links_of(switch or "") if link.b == switch],
        )
    yield from _redirected_rdma(context, {gpu for found in signs.values() for path, _ in found for gpu in path.gpus})


def _sign(path: MeasuredPath, farther_gbps: Sequence[float]) -> str | None:
    alone_gbps, share = _rate(path, CopyMode.ALONE), _duplex_share(path)
    if alone_gbps and share is not None and _DUPLEX_COLLAPSED < share < _DUPLEX_HALVED:
        rates = (
            f"{format_figure(alone_gbps)} GB/s one way, and only {format_figure(share * alone_gbps)} each way in duplex"
        )
        return f"{path.src} to {path.dst}: {rates}."
    if alone_gbps and farther_gbps and alone_gbps < _NEAREST_SLOWER * (farther := median(farther_gbps)):
        near = f"{format_figure(alone_gbps)} GB/s within one switch"
        return f"{path.src} to {path.dst}: {near}, while pairs that cross the CPU reach {format_figure(farther)}."
    return None


def _redirecting_ports(context: Context) -> Iterator[tuple[MeasuredPath, tuple[str, ...]]]:
    """ACS matters only to a GPU that has a peer under the same switch and no NVLink to it."""
    for gpu, conditions in context.conditions.items():
        top = [hop.dst for hop in context.routing.climb(gpu) if context.routing.is_pcie_switch(hop.dst)][-1:]
        for other in context.beneath[top[0]] if top and conditions.acs_redirects else ():
            if other != gpu and _may_be_pcie_peer(context, gpu, other):
                path = MeasuredPath(
                    gpu, other, PathKind.SWITCH, context.routing.direct(gpu, other) or (), None, (gpu, other)
                )
                yield path, conditions.acs_redirects or ()
                break


def _may_be_pcie_peer(context: Context, a: str, b: str) -> bool:
    """lspci does not say who has peer access, so there the GPUs' model decides."""
    if context.topology.can_access(context.gpus[a].index, context.gpus[b].index) is not None:
        return is_pcie_peer(context, a, b)
    spec = find_gpu_spec(context.gpus[a].name)
    return (not spec or spec.pcie_peers) and not context.routing.over_nvlink(a, b)


def _redirected_rdma(context: Context, known_faulty: set[str]) -> Iterator[Finding]:
    """GPUDirect RDMA is peer traffic too, between a GPU and the NIC under its switch."""
    ancestors = context.topology.pcie_ancestors
    beside_nics = {part for nic in context.stated.nics if nic.rdma and not nic.down for part in ancestors(nic.id)}
    ports = {
        gpu: each.acs_redirects
        for gpu, each in context.conditions.items()
        if each.acs_redirects and gpu not in known_faulty
        if any(context.routing.is_pcie_switch(part) and part in beside_nics for part in ancestors(gpu))
    }
    if ports:
        title = f"ACS routes the traffic between {listed(ports)} and the NICs through the CPU"
        evidence = [f"ACS redirects requests at {listed(in_order(port for each in ports.values() for port in each))}."]
        yield context.finding("acs-redirect", Severity.INFO if context.in_vm else Severity.WARN, ports, title, evidence)


def is_pcie_peer(context: Context, a: str, b: str) -> bool:
    access = context.topology.can_access(context.gpus[a].index, context.gpus[b].index)
    return bool(access) and not context.routing.over_nvlink(a, b)


def _turning_point(context: Context, path: MeasuredPath) -> str:
    above_dst = context.topology.pcie_ancestors(path.dst)
    return next(part for part in context.topology.pcie_ancestors(path.src) if part in above_dst)


def _rate(path: MeasuredPath, mode: CopyMode) -> float | None:
    best = path.best(mode)
    return best.gbps if best else None


def _duplex_share(path: MeasuredPath) -> float | None:
    alone_gbps, duplex_gbps = _rate(path, CopyMode.ALONE), _rate(path, CopyMode.DUPLEX)
    return duplex_gbps / alone_gbps if alone_gbps and duplex_gbps is not None else None
