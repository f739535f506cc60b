"""The cells of a snapshot that time a protocol, grouped by pattern and placement."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from statistics import median
from typing import NamedTuple

from gpuexplorer.analysis.advice.question import EXCHANGES, MAX_BYTES, Situation
from gpuexplorer.core.ends import gpu_index
from gpuexplorer.core.measurement import Measurement, Origin, Status
from gpuexplorer.core.messages import Exchange
from gpuexplorer.core.probe_info import ProbeInfo, Tool
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.ranks import Placement
from gpuexplorer.core.record import Record
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.units import BYTES_PER_GB, MIB

PROBE_OF_PATTERN = {"pair": "rank_latency", "halo": "rank_halo", "all_reduce": "rank_all_reduce"}

_PATTERNS: dict[Exchange | None, str] = {exchange: pattern for pattern, exchange in EXCHANGES.items()}
_OSU_BANDWIDTH_FROM_BYTES = MIB  # smaller messages overlap in osu_bw's window, so its rate hides their time

_BY_TRUST = (Origin.MEASURED, Origin.IMPORTED, Origin.MODELLED)


class Sweep(Record, frozen=True):
    """One protocol's times, or why it has none."""

    origin: Origin
    ranks: int | None
    times_s: dict[int, float]
    unsupported_reason: str | None = None
    corrupt: bool = False


class CudaAwareness(NamedTuple):
    aware: bool | None
    reason: str
    assumed: bool = False


class Evidence:
    def __init__(self, snapshot: Snapshot, osu_placement: str | None = None, gpus: Sequence[int] | None = None) -> None:
        """OSU does not print where its ranks were, so its times count only if `osu_placement` says."""
        self._snapshot, self._osu_placement = snapshot, osu_placement
        self._cells: dict[tuple[str, str, str, bool], list[Measurement]] = defaultdict(list)
        self._direct: list[Measurement] = []
        self.has_osu = self.has_unplaced_nccl = False
        probes = self._probes = {probe.name: probe for probe in snapshot.probes}
        for cell in snapshot.measurements:
            if not cell.protocol or cell.status is Status.CANCELLED or not 0 < (cell.size_bytes or 0) <= MAX_BYTES:
                continue
            probe = probes[cell.probe]
            if cell.protocol is Protocol.DIRECT_GPU and probe.exchange:
                self._direct.append(cell)
            pattern, placement, shared_gpu = self._situation_of(cell, probe)
            if (
                placement
                and pattern
                and (not gpus or (probe.tool is not Tool.OSU and self._gpus_of(cell) == set(gpus)))
            ):
                self._cells[cell.protocol, pattern, placement, shared_gpu].append(cell)

    def situations(self) -> set[tuple[str, str, bool]]:
        """The pattern, placement and sharing of every sweep that has a time."""
        return {key[1:] for key, cells in self._cells.items() if any(cell.value for cell in cells)}

    def sweep(self, protocol: str, situation: Situation) -> Sweep | None:
        """GPU sharing is part of the key, so figures from ranks that share a GPU apply to no others."""
        shared_gpu = situation.shared_gpu and protocol != "host"
        if cells := self._cells.get((protocol, situation.pattern, situation.placement, shared_gpu)):
            return self._sweep_of(cells)
        # A protocol that fails for one message also fails for the other patterns.
        cells = self._cells.get((protocol, "pair", situation.placement, shared_gpu))
        pair = self._sweep_of(cells) if cells else None
        return pair if pair and pair.unsupported_reason else None

    def cuda_aware(self) -> "CudaAwareness":
        """Whether MPI takes GPU pointers, which does not depend on where the ranks are, and how that is known."""
        real = [cell for cell in self._direct if cell.origin is not Origin.MODELLED]
        if any(cell.value for cell in real):
            return CudaAwareness(True, "MPI has moved GPU buffers on this machine.")
        if real:
            return CudaAwareness(False, real[0].reason or "")
        if self._snapshot.origins == (Origin.MODELLED,):
            reason = "A model's MPI is assumed to be CUDA-aware, unless a what-if says otherwise."
            return CudaAwareness(True, reason, assumed=True)
        return CudaAwareness(
            None, "MPI is not known to be CUDA-aware, and a device pointer would crash it if it is not."
        )

    def _situation_of(self, cell: Measurement, probe: ProbeInfo) -> tuple[str | None, str | None, bool]:
        """The pattern, the placement, and whether the ranks share a GPU. With a None the cell is not used."""
        pattern = _PATTERNS.get(probe.exchange) if probe.sweep else None
        if probe.tool is Tool.OSU and probe.exchange:
            self.has_osu = True
            usable = cell.unit == "ns" or (cell.size_bytes or 0) >= _OSU_BANDWIDTH_FROM_BYTES or not cell.value
            return "pair", self._osu_placement if usable else None, False
        if probe.tool is Tool.NCCL_TESTS and cell.value and cell.unit != "ns":
            return None, None, False  # bus bandwidth is not the size over the time
        if probe.tool is Tool.NCCL_TESTS and pattern and cell.unit == "ns" and not cell.placement:
            self.has_unplaced_nccl = self._nccl_ranks[0] is None
            return pattern, *self._nccl_ranks
        return pattern, cell.placement, cell.shared_gpu

    @cached_property
    def _nccl_ranks(self) -> tuple[Placement | None, bool]:
        """The placement and sharing of nccl-tests' ranks, which are the topology's GPUs."""
        gpus = self._snapshot.topology.gpus
        if len(gpus) < 2:
            return None, False
        rank_places = {(gpu.host, gpu.uuid or gpu.bus_id or gpu.index) for gpu in gpus}
        placement = Placement.ONE_NODE if len({gpu.host for gpu in gpus}) == 1 else Placement.SEVERAL_NODES
        return placement, len(rank_places) < len(gpus)

    def _sweep_of(self, cells: list[Measurement]) -> Sweep:
        if wrong := next((cell for cell in cells if cell.status is Status.CORRUPT), None):
            return Sweep(wrong.origin, None, {}, wrong.reason, corrupt=True)
        timed = [cell for cell in cells if cell.value]
        if not timed:
            return Sweep(cells[0].origin, None, {}, cells[0].reason or "Its times are all zero.")
        origin = min((cell.origin for cell in timed), key=_BY_TRUST.index)
        timed = [cell for cell in timed if cell.origin is origin]
        # The rank probes time what a Python program would see, and NCCL's probes only the GPU.
        timed = [cell for cell in timed if self._probes[cell.probe].tool is not Tool.NCCL_TESTS] or timed
        latencies = {cell.size_bytes for cell in timed if cell.unit == "ns"}
        samples_s = defaultdict(list)
        for cell in timed:
            size_bytes, value = cell.size_bytes or 0, cell.value or 0
            if cell.unit == "ns":
                samples_s[size_bytes].append(value / 1e9)
            elif size_bytes not in latencies:
                samples_s[size_bytes].append(size_bytes / value / BYTES_PER_GB)
        return Sweep(origin, self._ranks(timed[0]), {size: median(times) for size, times in samples_s.items()})

    def _ranks(self, cell: Measurement) -> int:
        return len(self._gpus_of(cell))

    def _gpus_of(self, cell: Measurement) -> set[int | None]:
        """The numbers of the ranks that took part, which are those of their GPUs."""
        if cell.src != cell.dst:
            return {gpu_index(cell.src), gpu_index(cell.dst)}
        topology, chosen = self._snapshot.topology, self._snapshot.chosen_gpus
        return set(range(len(topology.ranks or topology.gpus)) if chosen is None else chosen)
