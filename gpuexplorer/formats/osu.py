"""Reading the OSU micro-benchmarks between two ranks: osu_bw, osu_bibw and osu_latency."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from gpuexplorer.core.ends import rank_end
from gpuexplorer.core.measurement import Measurement, Origin, Status
from gpuexplorer.core.messages import Exchange
from gpuexplorer.core.probe_info import Convention, Ends, ProbeInfo, ProbeKind, Tool
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.snapshot import Reading, ReadingKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.formats.reading import imported, quoted

_BANNER = re.compile(r"OSU (?:MPI(-\w{1,12})? )?(.{1,60}?) Test(?: (v[0-9.]{1,12}))?")
_BUFFERS = re.compile(r"Send Buffer on \w{1,12} \((\w{1,2})\) and Receive Buffer on \w{1,12} \((\w{1,2})\)")
_COMMAND = re.compile(r"\b(osu_bw|osu_bibw|osu_latency)\b(?:.{0,200} ([DHM]) ([DHM])$)?")
_HEADER = re.compile(r"#? ?Size (?:Avg )?(Bi-)?(Bandwidth ?\(MB/s\)|Latency ?\(us\))")
_DATATYPE = re.compile(r"#? ?Datatype: (\w{1,30})")
_ROW = re.compile(
    r"([0-9]{1,15}) ([0-9]{1,12}(?:\.([0-9]{0,12}))?)(?: [0-9.]{1,24})*+(?: ([PF][a-z]{0,5})(?: [0-9.]{1,24})*+)?"
)
_ANOTHER_TOOL = re.compile(
    r"\(column\)|P2P Connectivity|P2P=|^Running \w{1,20}_|BW Test|BW peak|Device\(s\)|with error"
)
_MEMORIES = {"D": "device", "H": "host", "M": "managed", "MD": "managed", "MH": "managed"}

_PROTOCOLS = {
    "host to host": Protocol.HOST,
    "device to device": Protocol.DIRECT_GPU,
    "CUDA buffers": Protocol.DIRECT_GPU,
}
_probe = partial(ProbeInfo, kind=ProbeKind.MESSAGES, ends=Ends.RANKS, tool=Tool.OSU, verified=False, sweep=True)
PROBES = {
    "Bandwidth": _probe(
        "osu_bw",
        "MPI bandwidth, osu_bw",
        "One rank sends a window of messages to another and waits for its reply.",
        Convention.ONE_WAY,
        exchange=Exchange.STREAM,
    ),
    "Bi-Directional Bandwidth": _probe(
        "osu_bibw",
        "MPI duplex bandwidth, osu_bibw",
        "Two ranks send windows of messages to each other at once, and both directions are added.",
        Convention.DUPLEX_SUMMED,
    ),
    "Latency": _probe(
        "osu_latency",
        "MPI latency, osu_latency",
        "Two ranks send one message back and forth. The figure is half the round trip.",
        Convention.MESSAGE,
        exchange=Exchange.PING_PONG,
    ),
}
_BY_NAME = {probe.name: probe for probe in PROBES.values()}


@dataclass
class _Sweep:
    probe: ProbeInfo | None  # None is a benchmark that is not read
    version: str = ""
    buffers: str = ""
    datatype: str = "MPI_CHAR"
    validated: bool = False
    rows: list[Measurement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)

    def feed(self, line: str) -> bool:
        """Whether the sweep goes on after this line."""
        if buffers := _BUFFERS.search(line):
            self.buffers = _buffers(buffers[1], buffers[2])
        elif datatype := _DATATYPE.match(line):
            self.datatype = datatype[1]
        elif "DATA VALIDATION ERROR" in line:
            self.gaps.append(f"OSU reported: {quoted(line)}")
        elif row := _ROW.fullmatch(line):
            if self.rows and int(row[1]) <= (self.rows[-1].size_bytes or 0):
                self.gaps.append("Sizes start again under an OSU table, without a header. Those rows were left out.")
                return False
            self._add_row(row)
        return not _ANOTHER_TOOL.search(line)

    def _add_row(self, row: re.Match[str]) -> None:
        if self.probe is None:
            return
        if (len(row[3] or "") < 2 and row.end(2) == row.end()) or (self.validated and not row[4]):
            self.gaps.append(f"The {self.probe.name} row for {row[1]} bytes is cut off, and was left out.")
            return
        latency, passed = self.probe.convention is Convention.MESSAGE, not (row[4] or "").startswith("F")
        series = ", ".join(filter(None, (self.buffers, self.datatype.removeprefix("MPI_CHAR"))))
        self.rows.append(
            Measurement(
                probe=self.probe.name,
                series=series,
                src=rank_end(0),
                dst=rank_end(1),
                initiator=rank_end(0),
                engine="mpi",
                protocol=_PROTOCOLS.get(series),
                size_bytes=int(row[1]),
                unit="ns" if latency else "GB/s",
                # Its MB is a million bytes.
                value=round(float(row[2]) * (1e3 if latency else 1e-3), 9) if passed else None,
                status=Status.OK if passed else Status.CORRUPT,
                reason=None if passed else "OSU's validation found wrong data.",
                origin=Origin.IMPORTED,
            )
        )


def read_osu(lines: Sequence[str], label: str) -> Iterator[Reading]:
    sweeps: list[_Sweep] = []
    current: _Sweep | None = None
    command: re.Match[str] | None = None
    for line in (" ".join(line.split()) for line in lines):
        if banner := _BANNER.search(line):
            sweeps.append(current := _from_banner(banner, command))
            command = None
        elif header := _HEADER.match(line):
            if current is None or current.rows:
                sweeps.append(current := _without_banner(header, command))
                command = None
            current.validated = "Validation" in line
        elif named := _COMMAND.search(line):
            command = named
        elif current and current.rows and (datatype := _DATATYPE.match(line)):
            sweeps.append(current := replace(current, datatype=datatype[1], rows=[], notes=[], gaps=[]))
        elif current and not current.feed(line):
            current = None
    for sweep in sweeps:
        probes = [sweep.probe] if sweep.probe else []
        gaps = sweep.gaps or (["An OSU table is cut off before its first row."] if probes and not sweep.rows else [])
        tool, topology = f"OSU {sweep.version}".strip(), Topology(gpus_hidden=True)
        yield imported(ReadingKind.BENCHMARK, label, tool, topology, sweep.rows, probes, sweep.notes, gaps)


def _from_banner(banner: re.Match[str], command: re.Match[str] | None) -> _Sweep:
    accelerator, name, version = banner.groups()
    sweep = _Sweep(PROBES.get(name), version or "")
    # Later versions name the accelerator, but not which of the two buffers is on it.
    sweep.buffers = f"{accelerator[1:]} buffers" if accelerator else _buffers("H", "H")
    if command and command[2]:
        sweep.buffers = _buffers(command[2], command[3])
    if sweep.probe is None:
        sweep.notes.append(f"The OSU {name} Test was left out: only {', '.join(_BY_NAME)} are read.")
    return sweep


def _without_banner(header: re.Match[str], command: re.Match[str] | None) -> _Sweep:
    if command:
        return _Sweep(_BY_NAME[command[1]], buffers=_buffers(command[2], command[3]) if command[2] else "")
    name = "osu_latency" if header[2].startswith("Latency") else "osu_bibw" if header[1] else "osu_bw"
    return _Sweep(_BY_NAME[name], notes=[f"An OSU table lacks its banner; by its columns it was taken to be {name}."])


def _buffers(send: str, receive: str) -> str:
    return f"{_MEMORIES.get(send, send)} to {_MEMORIES.get(receive, receive)}"
