"""Reading perftest's bandwidth tests: ib_write_bw, ib_read_bw and ib_send_bw."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpuexplorer.core.ends import rank_end
from gpuexplorer.core.measurement import Measurement, Origin, Status
from gpuexplorer.core.messages import Exchange
from gpuexplorer.core.probe_info import Convention, Ends, ProbeInfo, ProbeKind, Tool
from gpuexplorer.core.snapshot import Reading, ReadingKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import BITS_PER_BYTE, BYTES_PER_GB, MIB
from gpuexplorer.formats.reading import imported, quoted

_TITLE = re.compile(r"(RDMA_Write|RDMA_Read|Send)\S{0,9} (Bidirectional )?(?:Post List )?BW Test")
_COMMAND = re.compile(r"\bib_(write|read|send)_bw\b")
_DEVICE = re.compile(r"\bDevice ?: ([A-Za-z][\w.-]{0,39})")
_HEADER = re.compile(r"#? ?bytes #iterations BW peak\[(Gb|Mi?B)/sec\]")
_ROW = re.compile(
    r"([0-9]{1,12}) [0-9]{1,15} [0-9]{1,9}\.[0-9]{2,6} ([0-9]{1,9}\.[0-9]{2,6})( [0-9]{1,9}\.[0-9]{2,})?.{0,80}"
)
_ON_GPU = re.compile(r"--use_cuda|allocated GPU buffer|cuMemAlloc\(\)")
_FAILURE = re.compile(
    r"Failed status [0-9]{1,3}:|Completion with error at|Failed to complete run_iter|Couldn't allocate MR"
)
_GBPS = {"Gb": 1 / BITS_PER_BYTE, "MB": MIB / BYTES_PER_GB, "MiB": MIB / BYTES_PER_GB}  # its MB is a MiB

PROBES = {
    (verb, duplex): ProbeInfo(
        f"ib_{verb}_bw{'_duplex' * duplex}",
        f"RDMA {verb}s{', duplex' * duplex}, ib_{verb}_bw",
        f"One NIC {verb}s a stream of messages{', and the other does too. Both directions are added' * duplex}. "
        "The figure is perftest's average.",
        Convention.DUPLEX_SUMMED if duplex else Convention.ONE_WAY,
        ProbeKind.MESSAGES,
        Ends.RANKS,
        Tool.PERFTEST,
        verified=False,
        sweep=True,
        exchange=None if duplex else Exchange.STREAM,
    )
    for verb in ("write", "read", "send")
    for duplex in (False, True)
}


@dataclass
class _Test:
    verb: str = "write"
    duplex: bool = False
    titled: bool = False
    device: str | None = None
    on_gpu: bool = False
    unit_gbps: float | None = None
    rates_gbps: dict[int, float] = field(default_factory=dict)
    failure: str | None = None
    cut: bool = False

    def feed(self, line: str) -> None:
        if title := _TITLE.search(line):
            self.verb, self.duplex, self.titled = title[1].removeprefix("RDMA_").lower(), bool(title[2]), True
        elif header := _HEADER.match(line):
            self.unit_gbps = _GBPS[header[1]]
        elif self.unit_gbps and (row := _ROW.fullmatch(line)):
            self.cut |= not row[3]
            if row[3]:  # client and server may both print a row
                gbps = round(float(row[2]) * self.unit_gbps, 6)
                self.rates_gbps[int(row[1])] = min(gbps, self.rates_gbps.get(int(row[1]), gbps))
        elif _FAILURE.search(line):
            self.failure = quoted(line) if "status" in line or not self.failure else self.failure
        elif self.titled and (device := _DEVICE.search(line)):
            self.device = self.device or device[1]
        if command := _COMMAND.search(line):
            self.verb = command[1]
        self.on_gpu |= bool(_ON_GPU.search(line))

    def reading(self, label: str) -> Reading:
        probe = PROBES[self.verb, self.duplex]
        outcomes: list[tuple[int | None, float | None]] = [
            *self.rates_gbps.items(),
            *[(None, None)] * bool(self.failure),
        ]
        cells = (
            Measurement(
                probe=probe.name,
                series="CUDA buffers" if self.on_gpu else "host to host" if self.titled else "",
                src=rank_end(0),
                dst=rank_end(1),
                initiator=self.device,
                size_bytes=size_bytes,
                unit="GB/s",
                value=gbps,
                status=Status.FAILED if gbps is None else Status.OK,
                reason=f"perftest stopped: {self.failure}" if gbps is None else None,
                origin=Origin.IMPORTED,
            )
            for size_bytes, gbps in outcomes
        )
        gaps = [f"The output of {probe.name} is cut off."] if self.cut or not outcomes else []
        return imported(ReadingKind.PARTIAL, label, "perftest", Topology(gpus_hidden=True), cells, [probe], gaps=gaps)


def read_perftest(lines: Sequence[str], label: str) -> Iterator[Reading]:
    tests = [_Test()]
    for line in (" ".join(line.split()) for line in lines):
        starts = _TITLE.search(line) or _COMMAND.search(line) or _HEADER.match(line) or "initializing CUDA" in line
        if starts and (tests[-1].rates_gbps or tests[-1].failure):
            tests.append(_Test())
        tests[-1].feed(line)
    yield from (test.reading(label) for test in tests if test.titled or test.unit_gbps or test.failure)
