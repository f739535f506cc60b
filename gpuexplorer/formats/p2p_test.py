"""Reading the CUDA sample p2pBandwidthLatencyTest."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuexplorer.core.bus_ids import bus_id
from gpuexplorer.core.ends import ALL, gpu_end
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.measurement import Measurement, Origin, Status
from gpuexplorer.core.parts import Gpu, Peering
from gpuexplorer.core.snapshot import Reading, ReadingKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.formats.number_table import NumberTable, missing_cells
from gpuexplorer.formats.p2p_test_probes import P2pTest
from gpuexplorer.formats.reading import gpu_number, imported, quoted, runs, with_cause

_BANNER = re.compile(r"\[P2P \(Peer-to-Peer\) GPU Bandwidth Latency Test\]")
_DEVICE = re.compile(
    r"Device: ([0-9]{1,9}), (.{1,100}?), pciBusID: ?(\w{1,2}), pciDeviceID: ?(\w{1,2}), pciDomainID: ?(\w{1,8})"
)
_DEVICE_START = re.compile(r"Device: [0-9]{1,9}, ")
_REST_OF_A_DOMAIN = re.compile("[0-9a-f]{1,7}")
_ACCESS = re.compile(r"Device=([0-9]{1,9}) (CAN|CANNOT) Access Peer Device=([0-9]{1,9})")
_TITLE = re.compile(
    r"(?:(Uni|Bi)directional |(?=P2P=\w+ Latency))P2P=(Enabled|Disabled) (Bandwidth|Latency) "
    r"(?:\(P2P (Writes|Reads)\) )?Matrix"
)
_FAILURE = re.compile(r"Cuda failure|CUDA error at")
_ELEMENTS_OPTION = re.compile(r"--numElems=([0-9]{1,12})")
_TOOL = "p2pBandwidthLatencyTest"
_CONNECTIVITY = "P2P Connectivity Matrix"
_UNTITLED = "A p2pBandwidthLatencyTest table lacks its title, and was left out."
_DAMAGED_DEVICE = "A device line of p2pBandwidthLatencyTest is damaged, and was not read whole."
_EARLY_LAYOUT = (
    "This p2pBandwidthLatencyTest does not say whether it reads or writes. Its cells are shown from row to column, "
    "but early versions copied from column to row, so a pair's two directions may be swapped."
)
_ELEMENT_BYTES = 4
_NS_PER_US = 1000


@dataclass
class _Matrix:
    title: str
    experiment: P2pTest | None  # None is the connectivity matrix
    table: NumberTable


class _Run:
    def __init__(self, command: str) -> None:
        self.gpus: dict[int, Gpu] = {}
        self.access: dict[tuple[int, int], bool] = {}
        self.matrices: list[_Matrix] = []
        self.failure: str | None = None
        self.notes: list[str] = []
        self.gaps: list[str] = []
        self._command = command
        self._just_listed: int | None = None
        self._open = False
        self._engine = Engine.SM if "--sm_copy" in command else Engine.CE
        elements = _ELEMENTS_OPTION.search(command)
        self._size_bytes = int(elements[1]) * _ELEMENT_BYTES if elements else None

    def next_run(self, line: str) -> "_Run | None":
        """A new run, if the line starts this one over: its banner may have been cut away."""
        if not self.matrices or line[0].isdigit():
            return None
        words = " ".join(line.split())
        title = match[0] if (match := _TITLE.search(words)) else _CONNECTIVITY if _CONNECTIVITY in words else None
        again = words.startswith("Device: 0,") or any(matrix.title == title for matrix in self.matrices)
        return _Run(self._command) if again else None

    def feed(self, line: str) -> None:
        words = line if line[0].isdigit() else " ".join(line.split())
        just_listed, self._just_listed = self._just_listed, None
        if just_listed is not None and _REST_OF_A_DOMAIN.fullmatch(words):
            self.gpus[just_listed] = Gpu(just_listed, self.gpus[just_listed].name)
            self.notes.append(_DAMAGED_DEVICE)
        elif device := _DEVICE.match(words):
            index = self._just_listed = gpu_number(device[1])
            self.gpus[index] = Gpu(index, device[2], bus_id=bus_id(":".join(device.group(5, 3, 4))))
        elif _DEVICE_START.match(words):
            self.notes.append(_DAMAGED_DEVICE)
        elif access := _ACCESS.match(words):
            self.access[gpu_number(access[1]), gpu_number(access[3])] = access[2] == "CAN"
        elif title := _TITLE.search(words):
            experiment = P2pTest(title[3] == "Latency", title[1] == "Bi", title[2] == "Enabled", title[4] == "Reads")
            if experiment.enabled and not experiment.duplex and not title[4]:
                self.notes.append(_EARLY_LAYOUT)
            self._start(title[0], experiment, words[title.end() :].partition(")")[2])
        elif _CONNECTIVITY in words:
            self._start(_CONNECTIVITY, None, words.partition(_CONNECTIVITY)[2])
        elif _FAILURE.match(words) and (self.gpus or self.matrices):
            self.failure = quoted(words)
        elif words.startswith(("NOTE: The CUDA Samples", "Running ", "memcpy ", "# ")):
            self._open = False
        elif self._open and not self.matrices[-1].table.feed(line):
            self._after_table(line)
        elif not self._open and line.startswith("D\\D"):
            self.gaps.append(_UNTITLED)

    def reading(self, label: str) -> Reading:
        listed = len(self.gpus)
        for matrix in self.matrices:
            rows, width = matrix.table.rows(), matrix.table.width
            self.gpus = {index: Gpu(index) for index in (*range(width), *rows)} | self.gpus
            if width or not self.failure:
                count = max(width, listed) if width else 0
                self.gaps += missing_cells(f"'{matrix.title}'", rows, count, count)
            if matrix.experiment is None:
                self.access |= {(a, b): bool(flag) for a, flags in rows.items() for b, flag in enumerate(flags)}
        measurements = [cell for matrix in self.matrices for cell in self._cells(matrix)]
        if self.failure:
            measurements.append(with_cause(self._failed_cell(), self.failure))
        else:
            self.gaps += self._early_end()
        peerings = tuple(
            Peering(a, b, access, reason=None if access else "CUDA reports none")
            for (a, b), access in self.access.items()
            if a != b and a in self.gpus and b in self.gpus
        )
        topology = Topology(tuple(self.gpus[index] for index in sorted(self.gpus)), peerings=peerings)
        probes = P2pTest.all_probes()
        return imported(ReadingKind.BENCHMARK, label, _TOOL, topology, measurements, probes, self.notes, self.gaps)

    def _early_end(self) -> Iterator[str]:
        tables = [matrix for matrix in self.matrices if matrix.experiment]
        if not tables and self.gpus and not self.gaps:
            yield f"The {_TOOL} output is cut off before its first figure."
        elif tables and (last := tables[-1]).experiment and last.experiment.enabled and not last.table.rows():
            yield "The output ends as peer copies begin. If the program stopped there, they hang."

    def _after_table(self, line: str) -> None:
        """Only the CPU's latency table has no title of its own."""
        last = self.matrices[-1]
        self._open = False
        if last.experiment and last.experiment.latency and line.startswith("CPU") and last.table.corner != "CPU":
            self._start(last.title, last.experiment, line)
        else:
            self.gaps.append(_UNTITLED)

    def _start(self, title: str, experiment: P2pTest | None, fused_header: str) -> None:
        self.matrices.append(_Matrix(title, experiment, NumberTable(flags=experiment is None)))
        self._open = True
        if fused_header.strip():
            self.matrices[-1].table.feed(fused_header.strip())

    def _cells(self, matrix: _Matrix) -> Iterator[Measurement]:
        if (experiment := matrix.experiment) is None:
            return
        enqueue = matrix.table.corner == "CPU"
        between, within = experiment.probe_name(enqueue=enqueue), experiment.local_probe_name(enqueue=enqueue)
        for row, values in matrix.table.rows().items():
            for column, value in enumerate(values):
                if value is None:
                    continue
                failed = math.isnan(value) or (value == 0 and not experiment.latency)
                # With P2P "enabled" the sample still stages the pairs that have no access.
                fell_back = experiment.enabled and row != column and self.access.get((row, column)) is False
                staged = fell_back or (not experiment.enabled and row != column)
                src, dst = (column, row) if experiment.read else (row, column)
                yield Measurement(
                    probe=within if row == column else between,
                    series=experiment.name if row == column else "",
                    src=gpu_end(src),
                    dst=gpu_end(dst),
                    initiator=ALL if experiment.duplex and row != column else gpu_end(row),
                    engine=(Engine.STAGED if staged else self._engine if experiment.enabled else Engine.CE).value,
                    size_bytes=None if experiment.latency else self._size_bytes,
                    unit="ns" if experiment.latency else "GB/s",
                    value=None if failed else round(value * _NS_PER_US, 3) if experiment.latency else value,
                    status=Status.FAILED if failed else Status.OK,
                    reason=f"{_TOOL} printed {'nan or inf' if value else '0.00'} for this copy." if failed else None,
                    origin=Origin.IMPORTED,
                    note="No peer access, so this copy went through host memory." if fell_back else None,
                )

    def _failed_cell(self) -> Measurement:
        """The sample prints a title before it measures, so the last title is the test that failed."""
        experiment = (self.matrices[-1].experiment if self.matrices else None) or P2pTest()
        return Measurement(
            probe=experiment.probe_name(),
            src=ALL,
            dst=ALL,
            unit="ns" if experiment.latency else "GB/s",
            status=Status.FAILED,
            origin=Origin.IMPORTED,
            reason=f"p2pBandwidthLatencyTest stopped: {self.failure}",
        )


def read_p2p_test(lines: Sequence[str], label: str) -> Iterator[Reading]:
    for above, run_lines in runs(lines, _BANNER):
        found = [_Run(above)]
        for line in run_lines:
            found += filter(None, [found[-1].next_run(line)])
            found[-1].feed(line)
        yield from (run.reading(label) for run in found if run.gpus or run.matrices or run.gaps)
