"""Reading the CUDA sample bandwidthTest."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpuexplorer.core.ends import HOST
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.measurement import Measurement, Origin, Status
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.probe_info import Convention, Ends, ProbeInfo, ProbeKind, Tool
from gpuexplorer.core.snapshot import Reading, ReadingKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.formats.reading import gpu_number, imported, quoted, runs, with_cause

_START = re.compile(r"Bandwidth Test\] - Starting")
_DEVICE = re.compile(r"Device ([0-9]{1,9}): ([^,]{1,80})")
_TITLE = re.compile(r"(Host to Device|Device to Host|Device to Device) Bandwidth, ([0-9]{1,4}) Device")
_UNIT = re.compile(r"Transfer Size \(Bytes\) Bandwidth ?\(([GM])B/s\)")
_ROW = re.compile(r"([0-9]{1,12}) ([0-9]{1,9})(\.[0-9])?")
_CSV = re.compile(
    r"bandwidthTest-(H2D|D2H|D2D)(-Paged|-Pinned)?, Bandwidth = ([0-9]{1,9}\.[0-9]) ([GM])B/s, .{0,40}"
    r"Size = ([0-9]{1,12}) bytes, NumDevsUsed = ([0-9]{1,4})"
)
_CSV_DIRECTIONS = {"H2D": "Host to Device", "D2H": "Device to Host", "D2D": "Device to Device"}
_ERROR = re.compile(r"CUDA error at bandwidthTest|cudaGetDevice(?:Count|Properties) returned")
_GBPS = {"G": 1.0, "M": 1.024e-3}  # it takes 1,024 ms for a second, and a MiB for an MB
_DIRECTIONS = {"Host to Device": "host_to_device", "Device to Host": "device_to_host"}

_LOCAL = ProbeInfo(
    "bandwidth_test_local_copy",
    "Within one GPU, bandwidthTest",
    "It counts each byte twice, and its 32 MB fit in the L2 cache of many GPUs, so it says little of their memory.",
    Convention.DUPLEX_SUMMED,
    ProbeKind.OTHER,
    Ends.ONE_GPU,
    Tool.CUDA_SAMPLE,
    verified=False,
)
_WITH_HOST = {
    (direction, variant): ProbeInfo(
        "_".join(filter(None, ["bandwidth_test", name, variant])),
        ", ".join(filter(None, [direction.capitalize(), variant, "bandwidthTest"])),
        f"The copy engine, with {'pageable' if variant == 'pageable' else 'pinned'} host memory on any NUMA node.",
        Convention.ONE_WAY,
        ProbeKind.COPY,
        Ends.HOST_AND_GPU,
        Tool.CUDA_SAMPLE,
        verified=False,
        sweep=bool(variant),
    )
    for direction, name in _DIRECTIONS.items()
    for variant in ("", "sweep", "pageable")
}
PROBES = (_LOCAL, *_WITH_HOST.values())


class _Run:
    def __init__(self) -> None:
        self.gpus: list[Gpu] = []
        self.rates_gbps: dict[tuple[str, bool], dict[int, float]] = defaultdict(dict)  # by direction, and if pageable
        self.summed = self.cut = False
        self.error: str | None = None
        self._direction: str | None = None
        self._pageable = False
        self._unit_gbps: float | None = None

    def feed(self, line: str) -> None:
        if title := _TITLE.match(line):
            self._direction, self._unit_gbps, self._pageable = title[1], None, False
            self.summed |= int(title[2]) > 1
            self.cut = True
        elif unit := _UNIT.match(line):
            self._unit_gbps = _GBPS[unit[1]]
        elif self._direction and self._unit_gbps and (row := _ROW.fullmatch(line)):
            self.cut = not row[3]
            if row[3]:
                gbps = round(float(row[2] + row[3]) * self._unit_gbps, 6)
                self.rates_gbps[self._direction, self._pageable][int(row[1])] = gbps
        elif csv := _CSV.match(line):
            self.summed |= int(csv[6]) > 1
            by_size = self.rates_gbps[_CSV_DIRECTIONS[csv[1]], csv[2] == "-Paged"]
            by_size[int(csv[5])] = round(float(csv[3]) * _GBPS[csv[4]], 6)
        elif _ERROR.match(line) or (self.error and line.startswith("->")):
            self.error = f"{self.error or 'bandwidthTest stopped:'} {quoted(line)}"[:400]
        elif not self._direction and (device := _DEVICE.fullmatch(line)):
            self.gpus = [Gpu(gpu_number(device[1]), quoted(device[2]))]
        else:
            self._pageable |= line.startswith("PAGEABLE")
            self._unit_gbps = None

    def cells(self, gpu: str) -> Iterator[Measurement]:
        """Of a sweep, the largest size is the plain copy too."""
        if self.error:
            cell = _cell(_WITH_HOST["Host to Device", ""], HOST, gpu, 0, 0)
            yield with_cause(
                replace(cell, size_bytes=None, value=None, status=Status.FAILED, reason=self.error), self.error
            )
        for (direction, pageable), by_size in self.rates_gbps.items():
            largest = max(by_size)
            if direction not in _DIRECTIONS:
                yield _cell(_LOCAL, gpu, gpu, largest, by_size[largest])
                continue
            src, dst = (HOST, gpu) if direction == "Host to Device" else (gpu, HOST)
            if not pageable:
                yield _cell(_WITH_HOST[direction, ""], src, dst, largest, by_size[largest])
            if pageable or len(by_size) > 1:
                probe = _WITH_HOST[direction, "pageable" if pageable else "sweep"]
                yield from (_cell(probe, src, dst, *row) for row in by_size.items())


def read_bandwidth_test(lines: Sequence[str], label: str) -> Iterator[Reading]:
    for _, part in runs(lines, _START):
        run = _Run()
        for line in part:
            run.feed(" ".join(line.split()))
        if run.summed:
            note = "bandwidthTest added up several GPUs, which hides a slow one. Run it with --device=N for each."
            yield imported(ReadingKind.PARTIAL, label, "bandwidthTest", Topology(), notes=[note])
        elif run.rates_gbps or run.cut or run.error:
            gpus = tuple(run.gpus or [Gpu(0)])
            gaps = ["bandwidthTest's output is cut off."] * run.cut
            topology, cells = Topology(gpus, gpus_hidden=True), run.cells(gpus[0].id)
            yield imported(ReadingKind.PARTIAL, label, "bandwidthTest", topology, cells, PROBES, gaps=gaps)


def _cell(probe: ProbeInfo, src: str, dst: str, size_bytes: int, gbps: float) -> Measurement:
    return Measurement(
        probe=probe.name,
        src=src,
        dst=dst,
        initiator=dst if src == HOST else src,
        engine=Engine.CE,
        size_bytes=size_bytes,
        unit="GB/s",
        value=gbps,
        status=Status.OK,
        origin=Origin.IMPORTED,
    )
