"""hwloc's NVLinkBandwidth matrix, which gives MB/s between GPUs, NVSwitches and CPU packages."""

from collections import Counter
from collections.abc import Mapping
from xml.etree.ElementTree import Element

from gpuexplorer.core.parts import BridgeKind, Gpu, Link, LinkKind
from gpuexplorer.formats.device_trees import whole_number
from gpuexplorer.formats.graph import MOST_NVLINKS_A_GPU, Graph

_FABRIC = "fabric"


def add_nvlinks(graph: Graph, root: Element, part_ids: Mapping[str, str]) -> list[str]:
    """Add the links, with all NVSwitches as one part, and return any warning."""
    matrix = next((each for each in root if each.get("name") == "NVLinkBandwidth"), None)
    if matrix is None:
        return []
    objects, values = (
        [word for each in matrix.findall(tag) for word in (each.text or "").split()] for tag in ("indexes", "u64values")
    )
    if len(values) != len(objects) ** 2:
        return ["hwloc's NVLink matrix is damaged, and was left out."]
    ends = [_end(name, part_ids) for name in objects]
    gpus = {gpu.id: gpu for gpu in graph.gpus}
    mbps: dict[str, Counter[str]] = {gpu_id: Counter() for gpu_id in gpus}
    for at, value in enumerate(values):
        gpu_id, other = ends[at // len(ends)], ends[at % len(ends)]
        if gpu_id in gpus and other and other != gpu_id:
            mbps[gpu_id][other] += whole_number(value[:9]) or 0

    fabric = graph.add_bridge(BridgeKind.NVSWITCH) if any(each[_FABRIC] for each in mbps.values()) else _FABRIC
    between_gpus: dict[tuple[str, str], int] = {}
    for gpu_id, to_others in mbps.items():
        link_mbps = _link_mbps(gpus[gpu_id], max(to_others.values(), default=0))
        for other, total in to_others.items():
            if not (width := round(total / link_mbps)) or (other, gpu_id) in between_gpus:
                continue
            if other in gpus:
                between_gpus[gpu_id, other] = width
            else:
                graph.links.append(Link(fabric if other == _FABRIC else other, gpu_id, LinkKind.NVLINK, width=width))
    # lstopo can be told to replace the switches by what every pair reaches through them.
    graph.add_nvlinks_from_pairs(between_gpus)
    return []


def _end(name: str, part_ids: Mapping[str, str]) -> str | None:
    kind, _, number = name.rpartition(":")
    return part_ids.get(number) or (_FABRIC if kind == "PCIDev" else None)


def _link_mbps(gpu: Gpu, largest_mbps: int) -> int:
    """What hwloc counts for one link: 20 GB/s on P100, else 25 unless that would make more links than the GPU has."""
    name = gpu.name or ""
    if "P100" in name:
        return 20_000
    most_links = 12 if "A100" in name else MOST_NVLINKS_A_GPU
    return 50_000 if largest_mbps > 25_000 * most_links else 25_000
