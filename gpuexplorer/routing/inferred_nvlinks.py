"""The NVLinks of a topology whose source is silent about them, from the board that its GPUs come on."""

from collections.abc import Sequence
from itertools import combinations, count, pairwise

from msgspec.structs import replace

from gpuexplorer.core.grouping import grouped
from gpuexplorer.core.parts import Bridge, BridgeKind, Gpu, Link, LinkKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.routing.hardware import GPUS_OF_A_SMALL_BOARD, find_gpu_spec
from gpuexplorer.routing.hardware_table import GpuSpec

# The cube mesh of a DGX-1 is two rings. A V100 has six links, which doubles the second.
_CUBE_RINGS = ((0, 1, 3, 7, 5, 4, 6, 2, 0), (0, 3, 2, 1, 5, 6, 7, 4, 0))

Widths = dict[tuple[str, str], int | None]


def states_nvlinks(topology: Topology) -> bool:
    """Whether the source says which NVLinks there are, be it none."""
    gpu_ids = {gpu.id for gpu in topology.gpus}
    return (
        any(link.kind is LinkKind.NVLINK for link in topology.links)
        or bool(topology.hidden_nvlinks)
        or {gpu.nvlinks_up for gpu in topology.gpus} - {None} == {0}  # any other count does not say where they lead
        or any(each.a in gpu_ids and each.b in gpu_ids for each in topology.stated_relations)
    )


def with_nvlinks(topology: Topology) -> Topology:
    gpu_ids = {gpu.id for gpu in topology.gpus}
    listed = any(link.kind is LinkKind.NVLINK and not link.a.startswith("numa") for link in topology.links)
    if listed or any({each.a, each.b} <= gpu_ids for each in topology.stated_relations):
        return topology
    boards = _Boards(topology)
    boards.add_all()
    return replace(
        topology,
        bridges=(*topology.bridges, *boards.switches),
        links=(*topology.links, *boards.links),
        notes=tuple(dict.fromkeys([*topology.notes, *boards.notes])),
    )


class _Boards:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._switch_ids = (name for number in count() if (name := f"nvswitch{number}") not in topology.parts)
        self.switches: list[Bridge] = []
        self.links: list[Link] = []
        self.notes: list[str] = []

    def add_all(self) -> None:
        specs = {gpu.index: spec for gpu in self._topology.gpus if (spec := find_gpu_spec(gpu.name)) and spec.board}
        fitted = [gpu for gpu in self._topology.gpus if gpu.index in specs and gpu.nvlinks_up != 0 and not gpu.mig]
        for gpus in grouped(fitted, lambda gpu: (specs[gpu.index], specs[gpu.index].board == "rack" or gpu.host)):
            if any(self._reach(a, b) for a, b in combinations(gpus, 2)):
                self._add_board(gpus, specs[gpus[0].index])

    def _add_board(self, gpus: Sequence[Gpu], spec: GpuSpec) -> None:
        few = len(gpus) <= GPUS_OF_A_SMALL_BOARD
        if spec.board in ("switch", "rack") or (spec.nvlinks > 6 and not few):
            self._add_switch({gpu.id: gpu.nvlinks_up or spec.nvlinks for gpu in gpus})
            self.notes.append(f"The NVLinks were not reported. They are those of the usual {spec.name} board.")
            return
        pairs = {(a.id, b.id) for a, b in combinations(gpus, 2) if self._reach(a, b)}
        if len(gpus) == 8 and (cube := _cube_mesh(gpus, spec)).keys() <= pairs:
            self._add_direct(cube)
            self.notes.append("The NVLinks were not reported. They are those of a DGX-1, whose numbering may differ.")
        elif len(gpus) == GPUS_OF_A_SMALL_BOARD and spec.board == "mesh" and len(pairs) == 6 and spec.nvlinks % 3 == 0:
            self._add_direct(dict.fromkeys(sorted(pairs), spec.nvlinks // 3))
            self.notes.append(f"The NVLinks were not reported. They are those of the usual board of four {spec.name}s.")
        elif len(gpus) <= 8:
            self._add_direct(dict.fromkeys(sorted(pairs)))
            self.notes.append(
                f"The NVLinks were not reported, and {len(gpus)} {spec.name}s can be wired in several ways, "
                "so the number of links between them is unknown."
            )

    def _reach(self, a: Gpu, b: Gpu) -> bool:
        return self._topology.can_access(a.index, b.index) is not False

    def _add_switch(self, widths: dict[str, int]) -> None:
        hosts = {self._topology.parts[gpu].host for gpu in widths}
        switch = Bridge(next(self._switch_ids), BridgeKind.NVSWITCH, host=hosts.pop() if len(hosts) == 1 else None)
        self.switches.append(switch)
        self._add_direct({(switch.id, gpu): width for gpu, width in widths.items()})

    def _add_direct(self, widths: Widths) -> None:
        self.links += [Link(a, b, LinkKind.NVLINK, width=width, inferred=True) for (a, b), width in widths.items()]


def _cube_mesh(gpus: Sequence[Gpu], spec: GpuSpec) -> Widths:
    widths = (1, spec.nvlinks // 2 - 1)
    return {
        (gpus[min(pair)].id, gpus[max(pair)].id): width
        for ring, width in zip(_CUBE_RINGS, widths, strict=True)
        for pair in pairwise(ring)
    }
