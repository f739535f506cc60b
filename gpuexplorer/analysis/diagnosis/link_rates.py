"""NVLinks that are up at a low rate, and C2C links that are inactive, as the driver reports them.

Both lower the ceiling along with the figures, so no figure would look slow.
"""

from collections import defaultdict
from collections.abc import Iterator

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.grouping import grouped
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.parts import Link, LinkKind
from gpuexplorer.core.units import counted, format_figure, listed
from gpuexplorer.routing.completion import gpus_on
from gpuexplorer.routing.hardware import family_spec, find_gpu_spec, link_spec

_FULL_RATE = 0.97  # one link of nine at half speed is 94%
_FAILING_RATE = 0.6


def link_rate_findings(context: Context) -> Iterator[Finding]:
    if Origin.MODELLED not in context.origins:  # a machine file may choose any rate
        yield from _nvlink_rates(context)
        yield from _uneven_nvlinks(context)
        yield from _c2c_links(context)


def _nvlink_rates(context: Context) -> Iterator[Finding]:
    stated = [link for link in context.stated.links if link.kind is LinkKind.NVLINK and link.stated_gbps and link.width]
    fastest_gbps = max(map(_each_gbps, stated), default=0.0)
    slow: dict[tuple[str, ...], list[tuple[Link, float]]] = defaultdict(list)
    for link in stated:
        gpus = list(gpus_on(context.stated, link))
        if gpus and (spec := family_spec(gpus[0])) and (generation := link_spec(link.kind, spec.nvlink_generation)):
            wanted_gbps = spec.nvlink_gbps or generation.gbps
        else:
            wanted_gbps = fastest_gbps
        if _each_gbps(link) < _FULL_RATE * wanted_gbps:
            slow[in_order(gpu.id for gpu in gpus)].append((link, wanted_gbps))
    for ids, found in slow.items():
        link, wanted_gbps = min(found, key=lambda each: _each_gbps(each[0]))
        evidence = [
            f"The driver reports {format_figure(_each_gbps(link))} GB/s per link from {link.a} to {link.b}, "
            f"and such links carry {format_figure(wanted_gbps)}."
        ]
        severity = Severity.FAIL if _each_gbps(link) < _FAILING_RATE * wanted_gbps else Severity.WARN
        title = f"NVLinks of {listed(ids)} run at a low rate"
        yield context.finding("nvlink-slow", severity, ids, title, evidence, links=(each for each, _ in found))


def _uneven_nvlinks(context: Context) -> Iterator[Finding]:
    """From `nvlink -s`, which does not say where a link leads."""
    rates = {gpu: each.nvlink_wire_gbps for gpu, each in context.health.items() if each.nvlink_wire_gbps}
    for gpus in grouped(rates, lambda gpu: context.gpus[gpu].name):
        fastest_gbps = max(max(rates[gpu]) for gpu in gpus)
        for gpu in (gpu for gpu in gpus if min(rates[gpu]) < _FULL_RATE * fastest_gbps):
            evidence = [f"The driver reports {min(rates[gpu]):g} GB/s for a link, and {fastest_gbps:g} for others."]
            yield context.finding("nvlink-slow", Severity.WARN, [gpu], f"NVLinks of {gpu} run at a low rate", evidence)


def _each_gbps(link: Link) -> float:
    return (link.stated_gbps or 0) / (link.width or 1)


def _c2c_links(context: Context) -> Iterator[Finding]:
    for link in context.stated.links:
        gpu = context.gpus.get(link.b) if link.kind is LinkKind.C2C and link.width is not None else None
        if gpu and (spec := find_gpu_spec(gpu.name)) and (link.width or 0) < spec.c2c_links:
            title = f"{gpu.id} has {link.width} of {counted(spec.c2c_links, 'C2C link')} up"
            evidence = [f"Every {gpu.name} is wired with {spec.c2c_links}."]
            yield context.finding("c2c-down", Severity.FAIL, [gpu.id], title, evidence, links=[link])
