"""One nvbandwidth run, filled in from its text or its JSON."""

import math
import re
from dataclasses import dataclass, field
from itertools import permutations

from gpuexplorer.core.bus_ids import bus_id
from gpuexplorer.core.ends import ALL
from gpuexplorer.core.measurement import Measurement, Origin, Status
from gpuexplorer.core.parts import Gpu, Peering
from gpuexplorer.core.probe_info import ProbeInfo
from gpuexplorer.core.snapshot import Reading, ReadingKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import MIB
from gpuexplorer.formats.number_table import Rows, missing_cells
from gpuexplorer.formats.nvbandwidth.testcases import Testcase, Version, find_testcase
from gpuexplorer.formats.reading import check_gpu_count, imported, quoted, with_cause
from gpuexplorer.probes.probe import Shape

CHASE_BYTES = 2 * MIB
WAIVED = "nvbandwidth waived this test."
SKIPPED = "nvbandwidth gave no figure: no peer access, or not selected."

_VERSION = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})")
_DEVICE = re.compile(r"(.{0,100}?)(?: ?\(([0-9a-fA-F:.]{5,20})\))?(?:: \((.{0,255})\))?")
_WRONG_VALUES = re.compile(r"Invalid value when checking the pattern|h_errorFlag")
_MOST_GPUS_WITHOUT_PEERS = 64  # beyond any one host; keeps a short text from implying a million pairs


@dataclass
class Results:
    tool_version: str = ""
    cuda_version: str | None = None
    driver_version: str | None = None
    size_bytes: int | None = None  # nvbandwidth does not print it
    small_buffer: bool = False
    origin: Origin = Origin.IMPORTED
    exported: bool = False  # written by gpuexplorer, where N/A has other causes too
    gpus: dict[int, Gpu] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    over_ranks: bool = False
    measurements: list[Measurement] = field(default_factory=list)
    matrix_gpus: int = 0
    _probes: list[ProbeInfo] = field(default_factory=list)
    _access: dict[tuple[int, int], bool] = field(default_factory=dict)
    _pairs_waived: bool = False

    @property
    def version(self) -> Version | None:
        match = _VERSION.match(self.tool_version)
        return (int(match[1]), int(match[2])) if match else None

    def set_cuda_version(self, printed: str) -> None:
        """From `13020` or `13.2`."""
        code = int(printed) if re.fullmatch("[0-9]{4,6}", printed) else None
        self.cuda_version = f"{code // 1000}.{code % 1000 // 10}" if code else quoted(printed) or None

    def add_gpu(self, index: int, description: str, host: str | None = None) -> None:
        """From `NVIDIA H100 (00000000:3b:00): (host)`, whose last two parts are optional."""
        name, address, own_host = match.groups() if (match := _DEVICE.fullmatch(description)) else ("", None, None)
        self.gpus[index] = Gpu(index, quoted(name) or None, bus_id=bus_id(address), host=quoted(own_host or "") or host)

    def testcase(self, name: str, *, one_matrix: bool = False) -> Testcase | None:
        if testcase := find_testcase(name.strip(), self.version, one_matrix=one_matrix):
            self._probes.append(testcase.info)
        else:
            self.notes.append(f"The nvbandwidth test {quoted(name)} was left out: which way it copies is not known.")
        return testcase

    def add_matrix(self, testcase: Testcase, series: str, rows: Rows, width: int) -> None:
        gpus = max(len(self.gpus), max(rows, default=0) + 1) if testcase.row.shape is Shape.BISECT else width
        check_gpu_count(gpus)
        height, columns = testcase.shape(gpus)
        title = f"{testcase.info.name} {series}".strip()
        if columns != width or max(rows, default=0) >= height:
            self.gaps.append(f"The table under {title} was left out: that test prints another shape.")
            return
        self.gaps += missing_cells(title, rows, height, width)
        if testcase.row.shape is not Shape.BROADCAST_ALL:
            if gpus < len(self.gpus) and not self.over_ranks:
                self.gaps.append(f"The table {title} is cut off: it has {gpus} of the {len(self.gpus)} GPUs.")
            self.matrix_gpus = max(self.matrix_gpus, gpus)
        size_bytes = CHASE_BYTES if testcase.row.chase else self.size_bytes
        note = self._caveat(testcase)
        for row, values in rows.items():
            for column, value in enumerate(values):
                if not (flow := testcase.flow(series, row, column, gpus)):
                    continue
                status, reason = self._outcome(testcase, rows, row, column)
                self.measurements.append(
                    Measurement(
                        probe=testcase.info.name,
                        series=series,
                        src=flow[0],
                        dst=flow[1],
                        initiator=flow[2],
                        engine=testcase.engine,
                        size_bytes=size_bytes,
                        unit=testcase.row.unit,
                        origin=self.origin,
                        status=status,
                        value=value if status is Status.OK else None,
                        reason=reason,
                        note=note,
                    )
                )
                ran = status is not Status.UNSUPPORTED
                if testcase.row.shape is Shape.PAIR and (ran or value == 0 or self._skips_only_without_access):
                    self._access[row, column] = ran or self._access.get((row, column), False)

    def add_waived(self, name: str, why: str = "") -> None:
        self._pairs_waived |= name == "device_to_device_memcpy_read_ce"
        self._add_outcome(name, Status.UNSUPPORTED, f"nvbandwidth waived this test: {quoted(why)}" if why else WAIVED)

    def add_error(self, name: str, message: str) -> None:
        if _WRONG_VALUES.search(message):
            self._add_outcome(name, Status.CORRUPT, f"nvbandwidth found wrong values: {quoted(message)}")
        else:
            self._add_outcome(name, Status.FAILED, f"nvbandwidth failed: {quoted(message) or 'it gave no reason.'}")

    def reading(self, label: str) -> Reading:
        gpus = {index: Gpu(index) for index in range(self.matrix_gpus)} | self.gpus
        if self._pairs_waived and self._skips_only_without_access and len(gpus) <= _MOST_GPUS_WITHOUT_PEERS:
            self._access = dict.fromkeys(permutations(gpus, 2), False) | self._access
        topology = Topology(
            gpus=tuple(gpus[index] for index in sorted(gpus)),
            peerings=tuple(
                Peering(src, dst, access, reason=None if access else "nvbandwidth skipped the pair")
                for (src, dst), access in self._access.items()
            ),
            driver_version=self.driver_version,
            cuda_version=self.cuda_version,
            gpus_hidden=self.over_ranks or None,
        )
        tool = "gpuexplorer, as nvbandwidth JSON" if self.exported else quoted(f"nvbandwidth {self.tool_version}")
        cells, probes = self.measurements, self._probes
        return imported(ReadingKind.BENCHMARK, label, tool, topology, cells, probes, self.notes, self.gaps, self.origin)

    def _outcome(self, testcase: Testcase, rows: Rows, row: int, column: int) -> tuple[Status, str | None]:
        value = rows[row][column]
        if value is None or (value == 0 and self._prints_zero_for_skipped(testcase, rows, row, column)):
            return Status.UNSUPPORTED, SKIPPED
        if value == 0 or math.isnan(value):
            return Status.FAILED, f"nvbandwidth printed {'0.00' if value == 0 else 'nan or inf'} for this copy."
        return Status.OK, None

    def _prints_zero_for_skipped(self, testcase: Testcase, rows: Rows, row: int, column: int) -> bool:
        """Before 0.2 there was no N/A. Only peer copies are skipped, and a pair is skipped both ways."""
        if testcase.row.shape is Shape.PAIR:
            diagonal, mirror = (rows.get(at, [])[row : row + 1] for at in (row, column))
            return diagonal != [None] and not any(mirror)
        return testcase.row.shape is Shape.FAN and (self.version or (0, 0)) < (0, 2)

    @property
    def _skips_only_without_access(self) -> bool:
        """From 0.9 on, a run can be told to sample pairs."""
        return not self.exported and self.version is not None and self.version < (0, 9)

    def _caveat(self, testcase: Testcase) -> str | None:
        if testcase.row.chase:
            unfixed = testcase.row.shape is Shape.PAIR and self.version is not None and self.version < (0, 8)
            return "From before nvbandwidth 0.8, which corrected this test." if unfixed else None
        return "The buffer was smaller than nvbandwidth's default." if self.small_buffer else None

    def _add_outcome(self, name: str, status: Status, reason: str) -> None:
        if testcase := self.testcase(name):
            cell = Measurement(
                probe=testcase.info.name,
                src=ALL,
                dst=ALL,
                engine=testcase.engine,
                unit=testcase.row.unit,
                origin=self.origin,
                status=status,
                reason=reason,
            )
            self.measurements.append(with_cause(cell, reason) if status is Status.FAILED else cell)
