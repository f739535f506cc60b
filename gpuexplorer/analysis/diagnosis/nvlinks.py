"""Missing NVLinks, told apart from those that were never fitted."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity
from gpuexplorer.core.parts import Gpu, Link, LinkKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import counted, listed
from gpuexplorer.routing.hardware import find_gpu_spec

FULL_SETS = (6, 12, 18)  # a virtual machine with part of a mesh shows other counts, which differ by design
_GPUS_OF_A_BOARD = 4


def nvlink_counts(topology: Topology) -> dict[str, int]:
    """How many NVLinks each GPU has up, where that is known."""
    drawn = {gpu.id: [link.width for link in _nvlinks(topology, gpu.id)] for gpu in topology.gpus}
    related = {end for each in topology.stated_relations for end in (each.a, each.b)}
    listed_any = any(drawn.values())
    counts = {}
    for gpu in topology.gpus:
        if gpu.nvlinks_up is not None:
            counts[gpu.id] = gpu.nvlinks_up
        elif "nvlinks_up" not in gpu.unknown and None not in drawn[gpu.id] and (listed_any or gpu.id in related):
            counts[gpu.id] = sum(filter(None, drawn[gpu.id]))
    return counts


def nvlink_findings(context: Context, expected: Mapping[str, int]) -> Iterator[Finding]:
    """`expected` holds the counts of a baseline or a reference machine."""
    counts = nvlink_counts(context.stated)
    models: dict[tuple[str | None, str | None], list[Gpu]] = defaultdict(list)
    for gpu in context.gpus.values():
        if gpu.id in counts and not gpu.mig and not gpu.unusable:
            models[gpu.name, gpu.compute_capability].append(gpu)
    short: dict[tuple[int, int, str], list[str]] = defaultdict(list)
    for gpus in models.values():
        usual, in_host = _usual_count(context, gpus, counts), Counter(gpu.host for gpu in gpus)
        for gpu in gpus:
            wanted, why = max(
                _expected_counts(context, gpu, in_host[gpu.host], counts[gpu.id], usual, expected.get(gpu.id, 0))
            )
            if counts[gpu.id] < wanted:
                short[counts[gpu.id], wanted, why].append(gpu.id)
    lacking = {gpu for gpus in short.values() for gpu in gpus}
    for (up, wanted, why), ids in short.items():
        links = [
            link for gpu in ids for link in _nvlinks(context.topology, gpu) if _may_be_short(context, link, lacking)
        ]
        title = f"{listed(ids)} {'has' if len(ids) == 1 else 'each have'} {up} of {counted(wanted, 'NVLink')} up"
        yield context.finding("nvlink-down", Severity.FAIL, ids, title, [why], links=links)


def _expected_counts(
    context: Context, gpu: Gpu, alike: int, up: int, usual: int, expected: int
) -> Iterator[tuple[int, str]]:
    """Each source of an expected link count for a GPU."""
    yield expected, f"The reference has {expected}."
    links = _nvlinks(context.stated, gpu.id)
    if lost := sum((link.max_width or 0) - (link.width or 0) for link in links if link.max_width):
        yield up + lost, f"{counted(lost, 'link')} that should be up {'is' if lost == 1 else 'are'} down."
    spec = find_gpu_spec(gpu.name)
    wired = spec.nvlinks if spec and spec.board else 0
    # A superchip on its own, like one GPU of a board in a virtual machine, has nothing to link to.
    on_board = spec and alike >= (_GPUS_OF_A_BOARD if spec.c2c_links else 2)
    # Part of a mesh in a virtual machine has links down by design, and `nvlink -s` does not say that it is in one.
    may_be_part = spec and spec.board == "mesh" and alike <= _GPUS_OF_A_BOARD and gpu.virtualisation is None
    has_links_down = gpu.nvlinks_down and not (context.in_vm or may_be_part)
    alone_but_linked = spec and spec.board != "mesh" and up and has_links_down
    if context.routing.fabric_port(gpu.id) or alone_but_linked or (on_board and (up == 0 or has_links_down)):
        yield wired, f"Every {gpu.name} is wired with {wired}."
    if up or not spec or spec.board:
        yield (usual if up or _is_one_board(context, usual) else 0), f"The other GPUs have {usual}."


def _usual_count(context: Context, gpus: Sequence[Gpu], counts: Mapping[str, int]) -> int:
    tally = Counter(counts[gpu.id] for gpu in gpus)
    most = max(tally)
    if any(context.routing.fabric_port(gpu.id) for gpu in gpus):
        return most
    reported = all(gpu.nvlinks_up is not None for gpu in gpus)
    whole = reported or most in FULL_SETS or (most == 4 and len(gpus) == 8)
    if len(gpus) % _GPUS_OF_A_BOARD == 0 and tally[0] == 1 and _is_fully_meshed(context, gpus):
        return most
    return most if whole and tally[most] * 2 >= len(gpus) and not (context.in_vm and reported) else 0


def _is_fully_meshed(context: Context, gpus: Sequence[Gpu]) -> bool:
    """Whether all but one GPU are linked to each other."""
    return sum(len(_partners(context, gpu.id)) == len(gpus) - 2 for gpu in gpus) == len(gpus) - 1


def _is_one_board(context: Context, usual: int) -> bool:
    """Whether a GPU with no NVLink at all is an exception. Bridges join pairs, and a display card stands apart."""
    linked = [gpu for gpu in context.gpus if context.routing.fabric_port(gpu) or len(_partners(context, gpu)) > 1]
    return bool(usual) and len(context.gpus) % _GPUS_OF_A_BOARD == 0 and len(linked) * 2 > len(context.gpus)


def _partners(context: Context, gpu: str) -> set[str]:
    return {end for link in _nvlinks(context.stated, gpu) for end in (link.a, link.b) if end in context.gpus} - {gpu}


def _may_be_short(context: Context, link: Link, lacking: set[str]) -> bool:
    if link.max_width and link.width is not None:
        return link.width < link.max_width
    known_healthy = any(each.max_width for each in _nvlinks(context.topology, link.b))
    return not known_healthy and all(end in lacking for end in (link.a, link.b) if end in context.gpus)


def _nvlinks(topology: Topology, gpu: str) -> list[Link]:
    return [link for link in topology.links_of(gpu) if link.kind is LinkKind.NVLINK]
