"""Reading nccl-tests: all_reduce_perf and its siblings."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import asdict, replace

from gpuexplorer.core.bus_ids import bus_id
from gpuexplorer.core.measurement import Cell, Measurement, Origin, Status
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.probe_info import ProbeInfo
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.snapshot import Reading, ReadingKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.drivers.nccl_log import NcclLog, is_of_interest
from gpuexplorer.formats.nccl_rows import ROW_START, ResultRow, parse_row
from gpuexplorer.formats.reading import as_stopped, gpu_number, imported, quoted, with_cause
from gpuexplorer.probes.collectives import OUT_OF_PLACE, collective_cell, collective_probes

_COLLECTIVES = (
    "all_reduce|all_gather|reduce_scatter|alltoallv|alltoall|broadcast|reduce|sendrecv|scatter|gather|hypercube"
)
_PROGRAM = re.compile(rf"\b({_COLLECTIVES})_perf")
_START = re.compile(r"#? ?(?:nccl-tests version|Collective test starting|nThread [0-9])")
_END = re.compile(r"Out of bounds values|Avg bus bandwidth|Collective test concluded")
_VERSION = re.compile(r"#? ?nccl-tests version (\S{1,20})")
_RANK = re.compile(
    r"#? ?Rank ([0-9]{1,9}) (?:Group ([0-9]{1,9}) )?(?:Pid [0-9]{1,12} )?on (\S{1,255}) "
    r"device [0-9]{1,9} \[(\S{1,20})\] (.{1,100})"
)
_MOST_BYTES = re.compile(r"maxBytes (?:to )?([0-9]{1,15}) (?:step: ([0-9]{1,15})\((factor|bytes)\))?")
_HEADER = re.compile(r"#? ?(?:size count type|bytes N type)")
_OUT_OF_BOUNDS = re.compile(r"#? ?Out of bounds values ?: ([0-9]{1,15})")
_FAILURE = re.compile(r"Test (?:NCCL|CUDA) failure|Test timeout")
_REST_OF_A_NAME = re.compile(r"(?!out-of-place|Reducing maxBytes)[\w -]{1,40}")
_LOG = re.compile(r"(?<!\S)\S{1,300}:[0-9]{1,9}:[0-9]{1,9} \[[0-9]{1,4}\] |NCCL version ")
UNNAMED = "collective"
_OUR_SUM = ("float", "sum", None)
_LONGEST_ROW_CHARS = 300
_ALL_REDUCE_RATIO = 1.2  # bus over algorithm bandwidth: only an all-reduce of three or more ranks exceeds 1


class _Logged(NamedTuple):
    """A line of NCCL's own log."""

    text: str


@dataclass
class _Run:
    collective: str | None = None
    version: str = ""
    gpus: dict[int, Gpu] = field(default_factory=dict)
    rows: list[ResultRow] = field(default_factory=list)
    ns_per_time_unit: float = 1e3
    iteration_times: bool = False
    split: bool = False
    started: bool = False
    closed: bool = False
    just_listed: int | None = None
    most_bytes: int = 0
    step: tuple[int, int] = (2, 0)  # a factor, and bytes to add
    out_of_bounds: int | None = None
    failure: str | None = None
    log: NcclLog = field(default_factory=NcclLog)

    def feed(self, line: str) -> None:
        just_listed, self.just_listed = self.just_listed, None
        self.started = self.started or bool(_START.match(line))
        self.closed = self.closed or bool(_END.search(line))
        if row := parse_row(line, iteration_times=self.iteration_times):
            self.rows.append(row)
        elif just_listed is not None and _REST_OF_A_NAME.fullmatch(line) and not _RANK.match(line):
            self.gpus[just_listed] = replace(self.gpus[just_listed], name=None)
        elif rank := _RANK.match(line):
            index = self.just_listed = gpu_number(rank[1])
            self.gpus[index] = Gpu(index, rank[5], bus_id=bus_id(rank[4]), host=rank[3])
            self.split |= int(rank[2] or 0) > 0
        elif most := _MOST_BYTES.search(line):
            self.most_bytes = int(most[1])
            self.step = (int(most[2]), 0) if most[3] == "factor" else (1, int(most[2])) if most[3] else self.step
        elif _HEADER.match(line):
            self.iteration_times = "i_min" in line
            self.ns_per_time_unit = 1e6 if line.endswith(" res") else 1e3  # the tests for NCCL 1 print ms
        elif summary := _OUT_OF_BOUNDS.match(line):
            self.out_of_bounds = int(summary[1])
        elif version := _VERSION.match(line):
            self.version = version[1]
        elif _FAILURE.search(line):
            self.failure = self.failure or quoted(line)

    def reading(self, label: str) -> Reading:
        collective = self.collective or _deduced_collective(self.rows)
        probes = collective_probes(collective)
        measurements = list(self._measurements(probes))
        if self.failure:
            reason = f"nccl-tests stopped: {self.failure}"
            stopped = _outcome(collective_cell(probes[0], "", None), None, Status.FAILED, reason)
            measurements.append(with_cause(stopped, _FAILURE.split(self.failure)[-1]))  # a host's name comes first
        ranks_whole = len(self.gpus) == max(self.gpus, default=-1) + 1
        cut = not self.failure and self._is_cut()
        warnings = {
            "The nccl-tests output lacks its closing lines.": not (self.failure or cut) and self.out_of_bounds is None,
            "The nccl-tests list of ranks has gaps, and was left out.": not ranks_whole,
            "Some names of GPUs were wrapped, and left out.": any(not gpu.name for gpu in self.gpus.values()),
            "nccl-tests ran several groups at once; its figures are for one group.": self.split,
            "The nccl-tests output does not name its collective. Paste the command too.": collective == UNNAMED,
        }
        gpus = tuple(self.gpus[index] for index in sorted(self.gpus)) if ranks_whole else ()
        notes = [warning for warning, applies in warnings.items() if applies]
        tool = f"nccl-tests {self.version}".strip()
        gaps = ["The nccl-tests table is cut off or damaged; only its whole figures were read."] if cut else []
        topology = Topology(gpus, gpus_hidden=True)
        setup = self.log.setup(split=self.split)
        reading = imported(ReadingKind.BENCHMARK, label, tool, topology, measurements, probes, notes, gaps, nccl=setup)
        if not self.closed and (cut or self.gpus):  # an excerpt of rows lists no ranks
            reading = as_stopped(reading)
        if measurements or not self.collective:
            return reading
        return replace(reading, snapshot=replace(reading.snapshot, probes=probes[:1]))  # which test it stopped in

    def _is_cut(self) -> bool:
        """An excerpt of whole rows is not. A sweep that stops short of its stated end is."""
        if not self.rows or not all(row.whole for row in self.rows):
            return True
        factor, added_bytes = self.step
        return self.out_of_bounds is None and self.rows[-1].size_bytes * factor + added_bytes <= self.most_bytes

    def _measurements(self, probes: Sequence[ProbeInfo]) -> Iterator[Measurement]:
        # A log line that lands in a row takes the word before it for part of its host's name.
        columns = zip(*((row.data_type, row.operation, row.root) for row in self.rows), strict=True)
        varied = any(len(set(column) - {None}) > 1 for column in columns)
        located = any(timing.wrong >= 1 for row in self.rows for timing in row.timings.values())
        unlocated = f"nccl-tests found wrong values in {self.out_of_bounds} checks, and does not say at which sizes."
        for row in (row for row in self.rows if row.size_bytes):
            root = f"root {row.root}" if row.root is not None and row.root >= 0 else None
            for placement, timing in row.timings.items():
                series = (
                    ", ".join(filter(None, (placement, row.data_type, row.operation, root))) if varied else placement
                )
                fault = f"nccl-tests found wrong values: {timing.wrong:g}." if timing.wrong >= 1 else None
                fault = unlocated if self.out_of_bounds and not located else fault
                figures = (timing.bus_gbps, timing.algorithm_gbps, round(timing.time * self.ns_per_time_unit, 3))
                # The buffer libraries' own sum is out of place, in float32.
                like_ours = placement == OUT_OF_PLACE and (
                    not varied or (row.data_type, row.operation, root) == _OUR_SUM
                )
                for probe, figure in zip(probes, figures, strict=True):
                    status = Status.CORRUPT if fault else Status.OK
                    cell = collective_cell(probe, series, row.size_bytes, Protocol.NCCL if like_ours else None)
                    yield _outcome(cell, None if fault else figure, status, fault)


def read_nccl_tests(lines: Sequence[str], label: str) -> Iterator[Reading]:
    runs = [_Run()]
    for line in _whole_lines(lines):
        run = runs[-1]
        if isinstance(line, _Logged):
            run.log.feed(line.text)
            continue
        program = _PROGRAM.search(line) if "concluded" not in line else None
        starts = _START.match(line) or _HEADER.match(line) or _RANK.match(line)
        finished = run.out_of_bounds is not None or run.failure
        command = "NCCL_" in line and "=" in line
        if (starts and run.rows) or (finished and (program or command or _START.match(line) or ROW_START.match(line))):
            runs.append(run := _Run())
        if program and not run.rows:
            run.collective = program[1]
        elif program:
            runs.append(run := _Run(program[1]))
        elif "concluded" in line and (named := _PROGRAM.search(line)):
            run.collective = named[1]
        if command:
            run.log.feed_command(line)
        run.feed(line)
    # A test that began after another, and never listed its ranks, hung while they connected.
    hung = runs[-1] if len(runs) > 1 and runs[-1].started else None
    yield from (run.reading(label) for run in runs if run.rows or run.gpus or run.failure or run is hung)


def _whole_lines(lines: Sequence[str]) -> Iterator[str | _Logged]:
    """Rows in pieces are joined. If one then does not add up, figures were split, and none of them is trusted."""
    found = list(_pieces(lines))
    printed = [pieces for pieces in found if isinstance(pieces, list)]
    rows = (parse_row(" ".join(pieces), iteration_times=False) for pieces in printed[:-1] if len(pieces) > 1)
    trusted = all(row and row.whole and row.adds_up for row in rows)
    for pieces in found:
        if isinstance(pieces, _Logged):
            yield pieces
        else:
            text = " ".join(pieces)
            yield text if trusted or len(pieces) == 1 else " ".join(text.split()[:3])


def _pieces(lines: Sequence[str]) -> Iterator[list[str] | _Logged]:
    """A row is printed in pieces, so NCCL's log can land in the middle of one."""
    pieces: list[str] = []
    for line in lines:
        log = _LOG.search(line) if "NCCL" in line and not _FAILURE.search(line) else None
        if log and is_of_interest(line):
            yield _Logged(line[log.end() :].rstrip())
        if not (words := " ".join((line[: log.start()] if log else line).split())):
            continue
        if pieces and (ROW_START.match(words) or not words[0].isdigit()):
            yield pieces
            pieces = []
        pieces.append(words)
        row = parse_row(text := " ".join(pieces), iteration_times=False)
        if row is None or row.whole or len(text) > _LONGEST_ROW_CHARS:
            yield pieces
            pieces = []
    if pieces:
        yield pieces


def _deduced_collective(rows: Sequence[ResultRow]) -> str:
    """Old versions print no name. Four collectives can be told from a row; the others look alike."""
    row = max((row for row in rows if row.timings), key=lambda row: row.size_bytes, default=None)
    if row is None or not row.size_bytes:
        return UNNAMED
    timing = next(iter(row.timings.values()))
    rooted = row.root is not None and row.root >= 0
    if row.operation and timing.bus_gbps > _ALL_REDUCE_RATIO * timing.algorithm_gbps > 0.1:
        return "all_reduce"
    if row.per_rank:
        return "reduce_scatter" if row.operation and not rooted else UNNAMED
    return ("reduce" if row.operation else "broadcast") if rooted else UNNAMED


def all_probes() -> Iterator[ProbeInfo]:
    return (probe for collective in (*_COLLECTIVES.split("|"), UNNAMED) for probe in collective_probes(collective))


def _outcome(cell: Cell, value: float | None, status: Status, reason: str | None) -> Measurement:
    return Measurement(**asdict(cell), value=value, status=status, reason=reason, origin=Origin.IMPORTED)
