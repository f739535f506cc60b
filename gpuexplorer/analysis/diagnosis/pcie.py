"""The reported width and generation of each PCIe link between a GPU and the host."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity
from gpuexplorer.analysis.diagnosis.paths import MeasuredPath, PathKind
from gpuexplorer.core.parts import Link, LinkKind
from gpuexplorer.core.units import format_figure, listed
from gpuexplorer.routing.hardware import family_spec, is_mobile, link_gbps

_SPLIT_SLOT_WIDTH = 8
_NARROW_UPSTREAM = 0.6  # of the GPU's own link
_HALF = 0.5


def pcie_findings(context: Context, paths: Iterable[MeasuredPath]) -> Iterator[Finding]:
    links = stated_links(context)
    carried_gbps: dict[str, float] = defaultdict(float)
    for path in (path for path in paths if path.kind is PathKind.HOST):
        for hop in path.hops:
            part = context.topology.links[hop.links[0]].b
            carried_gbps[part] = max(carried_gbps[part], *(each.gbps for each in path.figures))
    widest = _widest_by_model(context, links)
    idle = []
    for part, link in links.items():
        now_gbps = link_gbps(replace(link, max_generation=None, stated_gbps=None))
        # A figure above what the state allows shows that the state was read while the link saved power.
        refuted = now_gbps is not None and carried_gbps[part] > now_gbps
        best_width = link.max_width or widest.get(part)
        slow = bool(link.generation and link.max_generation and link.generation < link.max_generation)
        if link.width and best_width and link.width < best_width and carried_gbps[part] <= (link_gbps(link) or 1e9):
            yield _narrow(context, link, best_width, links)
        elif slow and part in context.under_load and not refuted:
            yield _slow(context, link)
        elif slow:
            idle.append(link)
        elif finding := _narrow_upstream(context, link, links):
            yield finding
    if idle:
        parts = [link.b for link in idle]
        evidence = [f"{link.b}: generation {link.generation} of {link.max_generation}." for link in idle[:4]]
        title = f"The PCIe generation of {listed(parts)} was lower when idle"
        yield context.finding("idle-link", Severity.INFO, parts, title, evidence)


def stated_links(context: Context) -> dict[str, Link]:
    """The link above each GPU and switch, as read under load if it was. A hypervisor's bridges are left out."""
    links = {}
    for gpu in context.gpus:
        for hop in context.routing.climb(gpu):
            link = context.topology.links[hop.links[0]]
            if hop.kind is LinkKind.PCIE and (link.b == gpu or not context.in_vm):
                links[link.b] = link
    stated = {link.b: link for link in context.stated.links if link.kind is LinkKind.PCIE}
    known = {part: context.under_load.get(part) or stated.get(part) for part in links}
    return {part: link for part, link in known.items() if link and (link.width or link.generation or link.stated_gbps)}


def _widest_by_model(context: Context, links: Mapping[str, Link]) -> dict[str, int]:
    """For sources without maximum widths: the widest link of any GPU of the same model."""
    gpus = [gpu for gpu in context.gpus.values() if gpu.id in links]
    widest: dict[tuple[str | None, str | None], int] = defaultdict(int)
    for gpu in gpus:
        widest[gpu.name, gpu.compute_capability] = max(
            widest[gpu.name, gpu.compute_capability], links[gpu.id].width or 0
        )
    return {gpu.id: widest[gpu.name, gpu.compute_capability] for gpu in gpus}


def _narrow(context: Context, link: Link, best_width: int, links: Mapping[str, Link]) -> Finding:
    assert link.width
    when = "under load" if link.b in context.under_load else "at rest"
    best = f"it can do x{best_width}" if link.max_width else f"other GPUs of its model have x{best_width}"
    evidence = [f"The link from {link.a} to {link.b} had {link.width} lanes {when}, and {best}."]
    severity = Severity.FAIL if link.width / best_width < _HALF else Severity.WARN
    if _is_split_slot(context, link, links):
        severity = Severity.INFO
        evidence.append("Every GPU has the same, as in a laptop, or where a board splits its lanes among its slots.")
    title = f"The PCIe link of {link.b} runs at x{link.width}, not x{best_width}"
    return context.finding("pcie-width", severity, [link.b, *context.beneath[link.b]], title, evidence, links=[link])


def _is_split_slot(context: Context, link: Link, links: Mapping[str, Link]) -> bool:
    gpu = context.gpus.get(link.b)
    may_be_alone = context.in_vm or bool(gpu and is_mobile(gpu.name))
    if gpu is None or (len(context.gpus) < 2 and not may_be_alone) or ((spec := family_spec(gpu)) and spec.board):
        return False
    return all(other in links and links[other].width == _SPLIT_SLOT_WIDTH for other in context.gpus)


def _slow(context: Context, link: Link) -> Finding:
    assert link.generation
    assert link.max_generation
    severity = Severity.FAIL if link.max_generation - link.generation > 1 else Severity.WARN
    title = f"The PCIe link of {link.b} runs at generation {link.generation}, not {link.max_generation}"
    evidence = [f"The link from {link.a} to {link.b} was read during copies, so this is not power saving."]
    return context.finding(
        "pcie-generation", severity, [link.b, *context.beneath[link.b]], title, evidence, links=[link]
    )


def _narrow_upstream(context: Context, link: Link, links: Mapping[str, Link]) -> Finding | None:
    gbps = link_gbps(link)
    if link.b in context.gpus or not gbps or not (link.generation and link.width):
        return None
    own = [links[gpu] for gpu in context.beneath[link.b] if gpu in links]
    # Without the maximum generation, only a reduced width is certain not to be power saving.
    comparable = (each for each in own if link.max_generation or link.width < (each.width or 0))
    held_back = [each for each in comparable if gbps < _NARROW_UPSTREAM * (link_gbps(each) or 0)]
    if not held_back:
        return None
    gpus = [each.b for each in held_back]
    evidence = [
        f"The link from {link.a} to {link.b} is PCIe {link.generation} x{link.width}: {format_figure(gbps)} GB/s, "
        f"against {format_figure(link_gbps(held_back[0]) or 0)} for the link of {gpus[0]}."
    ]
    title = f"The uplink of {link.b} limits {listed(gpus)}"
    return context.finding("pcie-upstream", Severity.WARN, [link.b, *gpus], title, evidence, links=[link])
