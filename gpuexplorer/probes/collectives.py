"""NCCL's collectives, under the names and by the definitions of nccl-tests."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

from gpuexplorer.core.collectives import Collective, CollectiveCall
from gpuexplorer.core.ends import ALL
from gpuexplorer.core.measurement import Cell, Unit
from gpuexplorer.core.messages import Exchange
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.probe_info import Convention, Ends, ProbeInfo, ProbeKind, Tool
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import GIB, KIB
from gpuexplorer.probes.job import Job, PlannedProbe, impossible
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.requirements import NO_GPU, ONE_GPU

OUT_OF_PLACE, IN_PLACE = "out-of-place", "in-place"
PROBED = tuple(each for each in Collective if each is not Collective.REDUCE)

_QUICK_SIZES_BYTES = tuple(KIB << step for step in range(0, 23, 2))  # to 4 GiB
_FULL_SIZES_BYTES = tuple(KIB << step for step in range(25))  # to 16 GiB
_BUFFERS = 3  # sent, received, and expected
_UNKNOWN_MEMORY_BYTES = 16 * GIB


def collective_probes(name: str) -> tuple[ProbeInfo, ProbeInfo, ProbeInfo]:
    """Bus bandwidth, algorithm bandwidth and time, for nccl-tests' name of a collective."""
    collective = next((each for each in Collective if each == name), None)
    stem, title = f"nccl_{name}", f"NCCL {name.replace('_', '-')}"
    bus = "Algorithm bandwidth scaled by how much each rank must send, to compare with one link."
    info = partial(
        ProbeInfo,
        kind=ProbeKind.COLLECTIVE,
        ends=Ends.RANKS,
        tool=Tool.NCCL_TESTS,
        contended=True,
        sweep=True,
        exchange=Exchange.ALL_REDUCE if collective is Collective.ALL_REDUCE else None,
        collective=collective,
    )
    return (
        info(f"{stem}_busbw", f"{title}, bus bandwidth", bus, Convention.BUS),
        info(f"{stem}_algbw", f"{title}, algorithm bandwidth", "The size over the time.", Convention.ALGORITHM),
        info(f"{stem}_time", f"{title}, time", "The time of one operation.", Convention.MESSAGE),
    )


def collective_cell(probe: ProbeInfo, series: str, size_bytes: int | None, protocol: Protocol | None = None) -> Cell:
    return Cell(
        probe=probe.name,
        series=series,
        src=ALL,
        dst=ALL,
        initiator=ALL,
        engine="nccl",
        protocol=protocol,
        size_bytes=size_bytes,
        unit=_unit(probe),
    )


def _unit(probe: ProbeInfo) -> Unit:
    return "ns" if probe.convention is Convention.MESSAGE else "GB/s"


def _plan(probe: ProbeInfo, figure: int, _: Topology, gpus: Sequence[Gpu], options: RunOptions) -> Iterator[Job]:
    assert probe.collective
    if len(gpus) < 2:
        yield impossible(probe.name, _unit(probe), ONE_GPU if gpus else NO_GPU)
        return
    most_bytes = min(gpu.memory_bytes or _UNKNOWN_MEMORY_BYTES for gpu in gpus) / _BUFFERS
    sweep = (size for size in (_QUICK_SIZES_BYTES if options.quick else _FULL_SIZES_BYTES) if size <= most_bytes)
    indices, unusable = tuple(gpu.index for gpu in gpus), next(filter(None, (gpu.unusable for gpu in gpus)), None)
    for series, size_bytes in product((OUT_OF_PLACE, IN_PLACE), [options.size_bytes] if options.size_bytes else sweep):
        call = CollectiveCall(probe.collective, indices, size_bytes, series == IN_PLACE, options.loops)
        cell = collective_cell(probe, series, size_bytes, None if call.in_place else Protocol.NCCL)
        yield Job(call, ((cell, (figure,)),), unusable)


COLLECTIVE_PROBES = tuple(
    PlannedProbe(probe, partial(_plan, probe, figure))
    for collective in PROBED
    for figure, probe in enumerate(collective_probes(collective.value))
)
