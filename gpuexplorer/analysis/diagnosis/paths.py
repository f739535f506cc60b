"""The bandwidth cells of a snapshot, grouped by the path that their data took."""

from collections import Counter
from collections.abc import Iterable
from enum import Enum, IntEnum, auto
from operator import attrgetter

import msgspec

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.core.ends import ALL, HOST
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.measurement import Measurement
from gpuexplorer.core.parts import Gpu, LinkKind
from gpuexplorer.core.probe_info import Convention, Ends, ProbeInfo, Tool
from gpuexplorer.core.topology import Topology, once_per_topology
from gpuexplorer.routing.hardware import family_spec, link_spec, memory_peak_gbps
from gpuexplorer.routing.routes import FABRIC, Path

_SHORTEST_COPY_NS = 60_000  # a launch takes 3 to 5 us, which hides the rate of anything shorter
_SHORTEST_STAGED_NS = 400_000
_LINKS_OF_A_CUBE_MESH = 6
_MOST_GPUS_KEPT = 16
_MODE_THEN_RATE = attrgetter("mode", "gbps")
BEYOND_PCIE_5_GBPS = 64
BEYOND_ANY_PCIE_GBPS = 130


class PathKind(Enum):
    __hash__ = object.__hash__  # an Enum's own is slow, and these key many dictionaries

    HOST = auto()  # a GPU and its own NUMA node, over PCIe
    COHERENT = auto()  # the same, over C2C or NVLink
    REMOTE = auto()  # a GPU and another NUMA node
    NVLINK = auto()
    BRIDGE = auto()  # NVLink of unknown width
    SWITCH = auto()  # two GPUs, through a PCIe switch
    ROOT = auto()  # two GPUs, through one CPU
    FAR = auto()  # two GPUs, across NUMA nodes
    UNPLACED = auto()  # two GPUs whose connection the source does not give
    STAGED = auto()
    LOCAL = auto()
    FAN = auto()  # one GPU and all the others


PCIE_PEERS = (PathKind.SWITCH, PathKind.ROOT, PathKind.FAR, PathKind.UNPLACED)
PEERS = (*PCIE_PEERS, PathKind.NVLINK, PathKind.BRIDGE)
HOSTS = (PathKind.HOST, PathKind.COHERENT)


class CopyMode(IntEnum):
    """Ordered by how well a figure isolates its own links."""

    CONTENDED = 0
    DUPLEX = 1
    ALONE = 2


class Figure(msgspec.Struct, gc=False):
    mode: CopyMode
    gbps: float  # one way
    cell: Measurement


class MeasuredPath(msgspec.Struct, gc=False, eq=False):
    """One direction between two ends, with every figure measured on it.

    A rack has hundreds of thousands, in no reference cycle, so the garbage collector skips them.
    """

    src: str
    dst: str
    kind: PathKind
    hops: Path
    ceiling_gbps: float | None
    gpus: tuple[str, ...]
    figures: list[Figure] = msgspec.field(default_factory=list)

    def best(self, mode: CopyMode | None = None) -> Figure | None:
        """The links are judged by the best figure, since one engine may be slow on healthy links."""
        if mode is None and len(self.figures) == 1:
            return self.figures[0]
        figures = self.figures if mode is None else [each for each in self.figures if each.mode is mode]
        return max(figures, key=_MODE_THEN_RATE, default=None)


PathKey = tuple[str, str, bool]  # source, destination, and whether it is staged
_EmptyPath = tuple[PathKey, MeasuredPath | None, float]  # with the least size of a copy that counts


def measured_paths(context: Context) -> dict[PathKey, MeasuredPath]:
    paths: dict[PathKey, MeasuredPath | None] = {}
    roles: dict[tuple[str, str], tuple[CopyMode, int] | None] = {}
    by_ends: dict[PathKey, tuple[list[Figure], float]] = {}  # a path's figures, and the least size that counts
    staged, kept = Engine.STAGED.value, _empty_paths(context.stated)
    probe_name = series = role = None
    for cell in context.snapshot.measurements:
        if cell.value is None or cell.unit != "GB/s":
            continue
        if cell.probe != probe_name or cell.series != series:
            probe_name, series = cell.probe, cell.series
            if (probe_name, series) not in roles:
                roles[probe_name, series] = _role(context, cell)
            role = roles[probe_name, series]
        if not role:
            continue
        if not (known := by_ends.get(ends := (cell.src, cell.dst, cell.engine == staged))):
            key, empty, least_bytes = kept.get(ends) or _empty_path(context, ends, kept)
            if key not in paths:
                paths[key] = empty and msgspec.structs.replace(empty, figures=[])
            known = by_ends[ends] = (path.figures if (path := paths[key]) else [], least_bytes)
        if cell.size_bytes is None or cell.size_bytes >= known[1]:
            known[0].append(Figure(role[0], cell.value / role[1], cell))
    found = {key: path for key, path in paths.items() if path and path.figures}
    for probe in context.probes.values():
        if probe.ends is Ends.ANY and probe.contended:
            _promote_independent_copies(context, probe, found.values())
    if not context.nvlinks_stated:
        _recognise_nvlinks(context, [path for path in found.values() if path.kind in PCIE_PEERS])
    return found


def _promote_independent_copies(context: Context, probe: ProbeInfo, paths: Iterable[MeasuredPath]) -> None:
    """In a user's list, treat a copy as uncontended if it shares no GPU, link or host memory with the others."""
    copies = [(path, each) for path in paths for each in path.figures if each.cell.probe == probe.name]
    if len(copies) < sum(cell.probe == probe.name for cell in context.snapshot.measurements):
        return

    def resources(path: MeasuredPath) -> set[object]:
        uses_host = path.kind in (*HOSTS, PathKind.REMOTE)
        return {*path.gpus, *(at for hop in path.hops for at in hop.links), *([HOST] * uses_host)}

    users = Counter(resource for path, _ in copies for resource in resources(path))
    for path, figure in copies:
        if path.kind is not PathKind.UNPLACED and all(users[resource] == 1 for resource in resources(path)):
            figure.mode = CopyMode.ALONE


def _role(context: Context, cell: Measurement) -> tuple[CopyMode, int] | None:
    """The cell's copy mode, and the number of directions that its figure sums."""
    probe = context.probes.get(cell.probe)
    if not probe or not probe.is_plain_copy:
        return None
    if probe.tool is Tool.P2P_TEST and probe.ends is Ends.ONE_GPU:  # it often runs before the clocks have risen
        return None
    convention = probe.convention_of(cell.series)
    duplex = convention in (Convention.DUPLEX_EACH_WAY, Convention.DUPLEX_SUMMED)
    mode = CopyMode.CONTENDED if probe.contended else CopyMode.DUPLEX if duplex else CopyMode.ALONE
    return mode, 2 if convention is Convention.DUPLEX_SUMMED else 1


def _least_bytes(path: MeasuredPath) -> float:
    shortest_ns = _SHORTEST_STAGED_NS if path.kind is PathKind.STAGED else _SHORTEST_COPY_NS
    return shortest_ns * (path.ceiling_gbps or BEYOND_PCIE_5_GBPS)


def is_long_enough(cell: Measurement, ceiling_gbps: float) -> bool:
    return cell.size_bytes is None or cell.size_bytes >= _SHORTEST_COPY_NS * ceiling_gbps


@once_per_topology
def _empty_paths(_: Topology) -> dict[PathKey, _EmptyPath]:
    return {}


def _empty_path(context: Context, ends: PathKey, kept: dict[PathKey, _EmptyPath]) -> _EmptyPath:
    """A node's are kept, since a fleet has thousands of nodes with one topology. A rack's would take much memory."""
    src, dst = (gpu.id if (gpu := context.gpu_at(end)) else end for end in ends[:2])
    path = _measured_path(context, src, dst, ends[2])
    found = (src, dst, ends[2]), path, _least_bytes(path) if path else 0
    if len(context.gpus) <= _MOST_GPUS_KEPT:
        kept[ends] = found
    return found


def _measured_path(context: Context, src: str, dst: str, staged: bool) -> MeasuredPath | None:
    gpus = tuple(dict.fromkeys(end for end in (src, dst) if end in context.gpus))
    if not gpus:
        return None
    if src == dst:
        gpu = context.gpus[src]
        peak_gbps = None if gpu.mig else memory_peak_gbps(gpu)
        return MeasuredPath(src, dst, PathKind.LOCAL, (), peak_gbps and peak_gbps / 2, gpus)
    if ALL in (src, dst):
        port = context.routing.fabric_port(gpus[0])
        return MeasuredPath(src, dst, PathKind.FAN, (port,) if port else (), port.gbps if port else None, gpus)
    kind, hops = _between_gpus(context, src, dst, staged) if len(gpus) == 2 else _with_host(context, src, dst, gpus[0])
    if kind is PathKind.BRIDGE:
        return MeasuredPath(src, dst, kind, hops, _least_board_gbps(context.gpus[src]), gpus)
    return MeasuredPath(src, dst, kind, hops, min((hop.gbps for hop in hops if hop.gbps), default=None), gpus)


def _least_board_gbps(gpu: Gpu) -> float | None:
    """A board of four gives each pair a third of the links. The meshes of GPUs with fewer links leave pairs out."""
    spec = family_spec(gpu)
    link = link_spec(LinkKind.NVLINK, spec.nvlink_generation) if spec else None
    return link.gbps * spec.nvlinks / 3 if spec and link and spec.nvlinks > _LINKS_OF_A_CUBE_MESH else None


def _with_host(context: Context, src: str, dst: str, gpu: str) -> tuple[PathKind, Path]:
    home = context.routing.home(gpu)
    a, b = (home if end == HOST else end for end in (src, dst))
    hops = (a in context.topology.parts and b in context.topology.parts and context.routing.direct(a, b)) or ()
    if home not in (a, b):
        return PathKind.REMOTE, hops
    return PathKind.COHERENT if hops and hops[0].kind in (LinkKind.C2C, LinkKind.NVLINK) else PathKind.HOST, hops


def _between_gpus(context: Context, src: str, dst: str, staged: bool) -> tuple[PathKind, Path]:
    if staged:
        return PathKind.STAGED, context.routing.through_host(src, dst) or ()
    hops = context.routing.direct(src, dst) or ()
    if hops and hops[0].kind is LinkKind.NVLINK and hops[0].dst in (dst, FABRIC):
        # A mesh that was guessed from the GPUs' name may be numbered otherwise.
        guessed = not context.nvlinks_stated and hops[0].dst == dst
        return PathKind.BRIDGE if guessed else PathKind.NVLINK, hops
    if not (hops and context.is_placed(src) and context.is_placed(dst)) or context.in_vm:
        return PathKind.UNPLACED, hops
    if any(hop.kind is LinkKind.CPU for hop in hops):
        return PathKind.FAR, hops
    return PathKind.SWITCH if all(context.routing.is_pcie_switch(hop.dst) for hop in hops[:-1]) else PathKind.ROOT, hops


def _recognise_nvlinks(context: Context, paths: list[MeasuredPath]) -> None:
    """If the source lists no NVLinks, infer them from rates that PCIe cannot reach."""
    fast = [path for path in paths if _outruns_pcie(path, [context.gpus[gpu] for gpu in path.gpus])]
    if len(fast) * 2 > len(paths) > 2 and all(path.ceiling_gbps is None for path in paths):
        if sum(max(each.gbps for each in path.figures) > BEYOND_ANY_PCIE_GBPS for path in fast) * 2 > len(paths):
            for path in paths:
                path.kind, path.hops = PathKind.NVLINK, ()
        return
    partners = Counter(gpu for pair in {frozenset(path.gpus) for path in fast} for gpu in pair)
    for path in fast:
        if path.ceiling_gbps or all(partners[gpu] == 1 for gpu in path.gpus):
            path.kind, path.hops, path.ceiling_gbps = PathKind.BRIDGE, (), None


def _outruns_pcie(path: MeasuredPath, gpus: list[Gpu]) -> bool:
    specs = [family_spec(gpu) for gpu in gpus]
    if any(spec and not spec.nvlink_generation for spec in specs):
        return False
    return max(each.gbps for each in path.figures) > (path.ceiling_gbps or BEYOND_PCIE_5_GBPS)
