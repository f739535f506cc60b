"""Copies that are fast alone, and much slower together than link sharing explains."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from statistics import median

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity
from gpuexplorer.analysis.diagnosis.paths import HOSTS, PEERS, CopyMode, Figure, MeasuredPath, PathKind
from gpuexplorer.analysis.phrases import cell_name, in_order
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.parts import LinkKind
from gpuexplorer.core.probe_info import Convention
from gpuexplorer.core.units import counted, format_figure
from gpuexplorer.routing.routes import Hop

_COLLAPSED = 0.35  # of a fair share; reported cases fell to 7% and 13% of an uncontended copy
_USUAL_SHARE = 0.75  # of a link's ceiling, if no uncontended copy crossed it

_DUPLEX_SHARE = 0.4  # of a one-way rate, each way; healthy hosts give 0.46 and more

_Loss = tuple[MeasuredPath, Figure, float]  # with the rate that sharing would leave


def collapse_findings(context: Context, paths: Collection[MeasuredPath], known_faulty: set[str]) -> Iterator[Finding]:
    carried_gbps: dict[Hop | str, float] = defaultdict(float)
    together: dict[tuple[str, str], list[tuple[MeasuredPath, Figure]]] = defaultdict(list)
    slowest_gbps: dict[str, float] = {}
    fans: list[tuple[MeasuredPath, Figure]] = []
    contended = CopyMode.CONTENDED
    for path in paths:
        if path.kind is PathKind.FAN:
            fans += [(path, each) for each in path.figures if each.cell.copy_engine is not Engine.MULTICAST]
        elif path.kind in PEERS or path.kind in HOSTS:
            for each in path.figures:
                if each.mode is contended:
                    together[each.cell.probe, each.cell.series].append((path, each))
    for path in paths if together or fans else ():
        if path.kind in PEERS or path.kind in HOSTS:
            _note_lone_copy(context, path, carried_gbps, slowest_gbps)
    losses = [loss for flows in together.values() for loss in _losses(context, flows, carried_gbps)]
    # A one-to-all or all-to-one copy is at least as fast as its slowest pair alone.
    if not known_faulty:
        losses += [(path, each, slowest_gbps[path.gpus[0]]) for path, each in fans if path.gpus[0] in slowest_gbps]
    losses = [loss for loss in losses if loss[1].gbps < _COLLAPSED * loss[2] and known_faulty.isdisjoint(loss[0].gpus)]
    if not losses:
        return
    _, worst, fair_gbps = min(losses, key=lambda loss: loss[1].gbps / loss[2])
    evidence = [
        f"{cell_name(worst.cell)}: {format_figure(worst.gbps)} GB/s, "
        f"where a fair share of its links is at least {format_figure(fair_gbps)}.",
        f"{counted(len(losses), 'cell')} collapsed.",
    ]
    gpus = in_order(gpu for path, _, _ in losses for gpu in path.gpus)
    title = "Copies collapse when several run at once"
    yield context.finding(
        "concurrency-collapse",
        Severity.WARN,
        gpus,
        title,
        evidence,
        cells=(loss[1].cell for loss in losses),
        rates_gbps=(worst.gbps, fair_gbps),
    )


def _note_lone_copy(
    context: Context, path: MeasuredPath, carried_gbps: dict[Hop | str, float], slowest_gbps: dict[str, float]
) -> None:
    if not (alone := path.best(CopyMode.ALONE)):
        return
    for resource in _resources(context, path):
        carried_gbps[resource] = max(carried_gbps[resource], alone.gbps)
    for gpu in path.gpus if path.kind in PEERS else ():
        slowest_gbps[gpu] = min(slowest_gbps.get(gpu, alone.gbps), alone.gbps)


def _losses(
    context: Context, flows: Sequence[tuple[MeasuredPath, Figure]], carried_gbps: dict[Hop | str, float]
) -> Iterator[_Loss]:
    """A link's capacity is taken as its best uncontended copy, so the fair share is a lower bound."""
    resources = [_resources(context, path) for path, _ in flows]
    users = Counter(chain.from_iterable(resources))
    duplex = context.probes[flows[0][1].cell.probe].convention is not Convention.ONE_WAY
    usual_gbps = median(each.gbps for _, each in flows)
    for (path, each), own in zip(flows, resources, strict=True):
        shares = [
            capacity / users[resource]
            for resource in own
            if (capacity := carried_gbps.get(resource) or _usual_gbps(resource, path)) is not None
        ]
        like_the_others_gbps = usual_gbps / 2 if path.kind in (*HOSTS, PathKind.NVLINK) else 0.0
        if fair_gbps := max(min(shares, default=0.0) * (_DUPLEX_SHARE if duplex else 1), like_the_others_gbps):
            yield path, each, fair_gbps


def _resources(context: Context, path: MeasuredPath) -> list[Hop | str]:
    """Its hops, and what the topology may hide: the host's memory, or a switch that every GPU shares."""
    if path.kind in HOSTS or path.kind is PathKind.UNPLACED:
        return [*path.hops, f"{path.src in context.gpus} {path.dst in context.gpus} {context.gpus[path.gpus[0]].host}"]
    return list(path.hops) or [f"from {path.src}", f"to {path.dst}"]


def _usual_gbps(resource: Hop | str, path: MeasuredPath) -> float | None:
    if isinstance(resource, str) or resource.kind is LinkKind.CPU:
        return 0.0  # unknown, which rules out a verdict
    return resource.gbps * _USUAL_SHARE if resource.gbps and path.kind is not PathKind.BRIDGE else None
