"""Peer access that is absent: by design, or where the hardware should have it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpuexplorer.analysis.diagnosis.attribution import smallest_cover
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity
from gpuexplorer.analysis.diagnosis.paths import MeasuredPath, PathKind
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.ends import gpu_end
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.parts import Peering
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import counted, listed

_FEWEST_ALIKE = 3


def peer_access_findings(
    context: Context, paths: Iterable[MeasuredPath], references: list[Topology], known_faulty: set[str]
) -> Iterator[Finding]:
    """`known_faulty` are GPUs whose lack of access another finding explains."""
    usable = {gpu.index for gpu in context.gpus.values() if not gpu.unusable and gpu.id not in known_faulty}
    denied = [each for each in context.stated.peerings if each.access is False and {each.src, each.dst} <= usable]
    if not denied:
        return
    granted = {(each.src, each.dst) for reference in references for each in reference.peerings if each.access}
    isolated = _isolated_gpus(context)
    # Where no NVLinks are listed, figures show a fabric. Bridged pairs would be the fewer.
    fabric = not context.nvlinks_stated and sum(path.kind is PathKind.NVLINK for path in paths) > len(denied)
    wrong: list[tuple[Peering, str]] = []
    normal: list[Peering] = []
    for each in denied:
        if (each.src, each.dst) in granted:
            wrong.append((each, "The reference has it."))
        elif _are_linked(context, each):
            wrong.append((each, "NVLinks join them."))
        elif (fabric or each.src in isolated or each.dst in isolated) and _are_alike(context, each):
            wrong.append((each, "The other GPUs of the same model have it with each other."))
        elif context.stated.gpu(each.src).host == context.stated.gpu(each.dst).host:
            normal.append(each)
    explains: dict[str, set[int]] = defaultdict(set)
    for at, (each, _) in enumerate(wrong):
        explains[gpu_end(each.src)].add(at)
        explains[gpu_end(each.dst)].add(at)
    everywhere = len(explains) > 2 and not any(each.access for each in context.stated.peerings)
    for gpus, pairs in [(list(explains), set(range(len(wrong))))] if everywhere else smallest_cover(explains):
        first, why = wrong[min(pairs)]
        title = f"{listed(in_order(gpus))} {'lacks' if len(gpus) == 1 else 'lack'} peer access"
        evidence = [_refusal(first, len(pairs)), why]
        yield context.finding("peer-access-missing", Severity.WARN, in_order(gpus), title, evidence)
    if normal:
        subjects = in_order(gpu_end(index) for each in normal for index in (each.src, each.dst))
        pair_count = len({frozenset((each.src, each.dst)) for each in normal})
        title = f"{counted(pair_count, 'pair')} of GPUs {'has' if pair_count == 1 else 'have'} no peer access"
        yield context.finding("no-peer-access", Severity.INFO, subjects, title, [_refusal(normal[0], len(normal))])


def _refusal(first: Peering, count: int) -> str:
    because = f": {first.reason.rstrip('.')}" if first.reason else ""
    more = f" So it is in {counted(count - 1, 'more direction')}." if count > 1 else ""
    return f"gpu{first.src} cannot address gpu{first.dst}{because}.{more}"


def _are_linked(context: Context, pair: Peering) -> bool:
    a, b = context.topology.gpu(pair.src), context.topology.gpu(pair.dst)
    whole = not (a.mig or b.mig or a.is_vgpu) and a.host == b.host
    return whole and context.nvlinks_stated and bool(context.routing.over_nvlink(a.id, b.id))


def _are_alike(context: Context, pair: Peering) -> bool:
    a, b = context.topology.gpu(pair.src), context.topology.gpu(pair.dst)
    return (a.name, a.host) == (b.name, b.host) and not (a.mig or b.mig)


def _isolated_gpus(context: Context) -> set[int]:
    """GPUs with access to none of their own model, while three or more such all have it with each other."""
    partners: dict[int, int] = defaultdict(int)
    for each in context.stated.peerings:
        if (
            each.access
            and each.src != each.dst
            and gpu_end(each.src) in context.gpus
            and gpu_end(each.dst) in context.gpus
        ):
            partners[each.src] += _are_alike(context, each)
    models = group_values(((gpu.name, gpu.host), gpu) for gpu in context.gpus.values())
    isolated = set()
    for gpus in models.values():
        peered = [gpu for gpu in gpus if partners[gpu.index]]
        if len(peered) < _FEWEST_ALIKE or any(partners[gpu.index] < len(peered) - 1 for gpu in peered):
            continue
        # Many CPUs allow none between sockets. Unnamed cards may be of another model, unless they complete a set.
        homes = {context.routing.home(gpu.id) for gpu in peered}
        if gpus[0].name or len(gpus) % 4 == 0:
            beside = (gpu for gpu in gpus if len(homes) > 1 or context.routing.home(gpu.id) in homes)
            isolated |= {gpu.index for gpu in beside if not partners[gpu.index]}
    return isolated
