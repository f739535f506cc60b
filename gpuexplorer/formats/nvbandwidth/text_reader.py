"""Reading what nvbandwidth prints."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from gpuexplorer.core.snapshot import Reading
from gpuexplorer.core.units import MIB
from gpuexplorer.formats.number_table import NumberTable, Rows
from gpuexplorer.formats.nvbandwidth.results import Results
from gpuexplorer.formats.nvbandwidth.testcases import RUN_ORDER
from gpuexplorer.formats.nvbandwidth.titles import is_title, likely_testcase, series_number
from gpuexplorer.formats.reading import gpu_number, quoted, runs

_NAME = r"((?:multinode|host|device|all|one)_[a-z0-9_]{1,100})"
_BANNER = re.compile(r"nvbandwidth\s{1,9}Version:\s{0,9}(\S{0,20})")
_BUFFER_OPTION = re.compile(r"nvbandwidth\s[^\n]{0,400}?(?<!\S)(?:-b|--bufferSize)[ =]?([0-9]{1,7})\b")
_HOST = re.compile(r"[\w.-]{1,255}")
_LISTED = re.compile(r"(?:Device|Process) ([0-9]{1,9})[: ]")
_REST_OF_A_DEVICE = re.compile(r"[\w ()-]{0,60}[0-9a-fA-F:.]{0,20}\)?")
_SERIES_SUFFIX = re.compile(r"_((?:read|write)[12]|total)$")
_SUM_ROUNDING = 0.00501  # of each printed figure


class _TextRun:
    def __init__(self, above: str) -> None:
        self.results = Results()
        self._note_command(above)
        self._previous_line = ""
        self._host: str | None = None
        self._running: str | None = None
        self._tables_of_running = 0
        self._errors: list[str] = []
        self._title = ""
        self._table: NumberTable | None = None
        self._last_named = -1  # in RUN_ORDER
        self._nameless_waivers = 0
        self._unplaced_waivers = 0

    def feed(self, line: str) -> None:
        if not line[0].isdigit():
            line = " ".join(line.split())
            for pattern, handle in _LINE_KINDS:
                if match := pattern.match(line):
                    handle(self, match)
                    break
            else:
                self._other_line(line)
        else:
            self._table_line(line)
        self._previous_line = line

    def finish(self) -> Results:
        self._end_test()
        if self.results.tool_version and self.results.gpus and not (self.results.measurements or self.results.gaps):
            self.results.gaps.append("The nvbandwidth output is cut off before its first table.")
        if count := self._unplaced_waivers + self._nameless_waivers:
            self.results.notes.append(f"nvbandwidth waived {count} more of its tests, without naming them.")
        return self.results

    def _other_line(self, line: str) -> None:
        if self._drop_wrapped_device(line):
            return
        if is_title(line):
            self._end_table()
            self._title, self._table = line, NumberTable()
        elif banner := _BANNER.search(line):
            self.results.tool_version = banner[1]
        elif "P2P" in line and "Matrix" in line:  # another tool's table begins
            self._end_test()
        elif "smaller than the default buffer size" in line:
            self.results.small_buffer = True
        elif self._table:
            self._table_line(line)
        elif not self.results.measurements:
            self._note_command(line)

    def _drop_wrapped_device(self, line: str) -> bool:
        """What is left of a wrapped name may be another model's."""
        if self._running or self.results.measurements:
            return False
        if not (device := _LISTED.match(self._previous_line)) or not _REST_OF_A_DEVICE.fullmatch(line):
            return False
        self.results.add_gpu(gpu_number(device[1]), "", self._host)
        self.results.notes.append("A device line of nvbandwidth is damaged, and was not read whole.")
        return True

    def _table_line(self, line: str) -> None:
        if self._drop_wrapped_device(line):
            return
        table_is_due = not self._tables_of_running or self._previous_line.startswith("SUM")
        if self._table is None and self._running and table_is_due and line.split()[0] == "0":
            self._title, self._table = "", NumberTable()
        if self._table and not self._table.feed(line):
            # Another table, whose title and name were cut away.
            self._end_table()
            self._running, self._title, self._table = None, "", NumberTable()
            self._table.feed(line)

    def _note_command(self, text: str) -> None:
        if option := _BUFFER_OPTION.search(text):
            self.results.size_bytes = int(option[1]) * MIB or None

    def on_cuda_version(self, match: re.Match[str]) -> None:
        self.results.set_cuda_version(match[1])

    def on_driver_version(self, match: re.Match[str]) -> None:
        self.results.driver_version = match[1]

    def on_device(self, match: re.Match[str]) -> None:
        if self._running or self.results.measurements:
            return  # another program's list of devices
        if not self.results.gpus and self.results.driver_version and _HOST.fullmatch(self._previous_line):
            self._host = self._previous_line if self._previous_line.strip(".") else None
        self.results.add_gpu(gpu_number(match[1]), match[2], self._host)

    def on_process(self, match: re.Match[str]) -> None:
        self.results.add_gpu(gpu_number(match[1]), match[3], quoted(match[2]))
        self.results.over_ranks = True

    def on_running(self, match: re.Match[str]) -> None:
        self._end_test()
        self._name_waivers(match[1])
        self._running = match[1]

    def on_waived(self, match: re.Match[str]) -> None:
        if match[1] == self._running and not self._table:
            self._running = None
        self._end_test()
        if match[1]:
            self.results.add_waived(match[1], match[2].strip(".: "))
        else:
            self._nameless_waivers += 1

    def on_error(self, match: re.Match[str]) -> None:
        if self._running and not self._tables_of_running and not self._table:
            self._errors.append(match.string)
        elif self.results.tool_version and match.string.startswith(("[", "ASSERT", "NVML")):
            self.results.gaps.append(f"nvbandwidth reported: {quoted(match.string)}")

    def on_sum(self, match: re.Match[str]) -> None:
        # The pattern wants a figure after the name, which shows that the name is whole.
        self._end_table(match[1], float(match[2]) if re.search(r"\.[0-9]{2}", match[2]) else None)

    def _end_test(self) -> None:
        self._end_table()
        if self._running and self._errors:
            self.results.add_error(self._running, " ".join(self._errors))
        elif self._running and not self._tables_of_running:
            self.results.gaps.append(f"The output of {self._running} is cut off before its table.")
        self._running, self._tables_of_running, self._errors = None, 0, []

    def _end_table(self, sum_name: str | None = None, stated_sum: float | None = None) -> None:
        table, self._table = self._table, None
        if table is None:
            return
        rows = table.rows()
        suffix = _SERIES_SUFFIX.search(sum_name or "")
        number = series_number(suffix[1] if suffix else self._title)
        name = _SERIES_SUFFIX.sub("", sum_name) if sum_name else self._name_without_sum(table, number)
        self._tables_of_running += 1
        if not name or not table.width:
            self.results.gaps.append(f"A table of {name or 'nvbandwidth'} is cut off, and was left out.")
            return
        version = self.results.version
        one_matrix = number is None and (bool(self._title or sum_name) or (version is not None and version < (0, 6)))
        if not (testcase := self.results.testcase(name, one_matrix=one_matrix)):
            return
        if testcase.three_matrices and number is None:
            self.results.gaps.append(f"A table of {name} lacks its title, and was left out.")
            return
        self.results.add_matrix(
            testcase, testcase.series[number or 0] if testcase.three_matrices else "", rows, table.width
        )
        if stated_sum is not None and not _adds_up(rows, stated_sum):
            self.results.gaps.append(f"The cells of {sum_name} do not add up to its SUM line, so the text was changed.")

    def _name_without_sum(self, table: NumberTable, number: int | None) -> str | None:
        if self._running and (not self._tables_of_running or number == self._tables_of_running):
            return self._running
        if name := likely_testcase(self._title, len(table.rows())):
            self.results.notes.append(f"A table does not name its test; by its title it was taken to be {name}.")
        return name

    def _name_waivers(self, next_name: str) -> None:
        """0.5 to 0.9 do not say what they waive, but a full run keeps a fixed order."""
        place = RUN_ORDER.index(next_name) if next_name in RUN_ORDER else -1
        between = RUN_ORDER[self._last_named + 1 : place] if 0 <= self._last_named < place else []
        if len(between) == self._nameless_waivers and not any("host" in name for name in between):
            for name in between:
                self.results.add_waived(name)
        else:
            self._unplaced_waivers += self._nameless_waivers
        self._last_named, self._nameless_waivers = place, 0


_LINE_KINDS: list[tuple[re.Pattern[str], Callable[[_TextRun, re.Match[str]], None]]] = [
    (re.compile(pattern), handle)
    for pattern, handle in (
        (r"CUDA Runtime Version: ([0-9.]{1,12})", _TextRun.on_cuda_version),
        (r"Driver Version: ([0-9.]{1,20})", _TextRun.on_driver_version),
        (r"Device ([0-9]{1,9}): (.*)", _TextRun.on_device),
        (r"Process ([0-9]{1,9}) \((.{0,255}?)\): device [0-9]{1,9}: (.*)", _TextRun.on_process),
        (rf"Running {_NAME}(?:\.|$)", _TextRun.on_running),
        (rf"(?:Waiving|Waived|WAIVED)(?: {_NAME}|:)(.*)", _TextRun.on_waived),
        (rf"(?:SUM|&&&& PERF) {_NAME} ([0-9]{{1,15}}(?:\.[0-9]{{1,12}})?)", _TextRun.on_sum),
        (
            r"\[(?:CUDA_ERROR|cudaError)|NVML_ERROR|ASSERT in|ERROR\b|Error:|Invalid value when|Segmentation fault"
            r"|Aborted|Killed|terminate called",
            _TextRun.on_error,
        ),
    )
]


def read_nvbandwidth_text(lines: Sequence[str], label: str) -> Iterator[Reading]:
    for above, run_lines in runs(lines, _BANNER):
        run = _TextRun(above)
        for before, line in pairwise(["", *run_lines]):
            run.feed(f"{before} {line}" if before in ("Running", "SUM") else line)  # wrapped before a long name
        results = run.finish()
        if results.measurements or results.notes or results.gaps:
            yield results.reading(label)


def _adds_up(rows: Rows, stated_sum: float) -> bool:
    values = [value for values in rows.values() for value in values if value and not math.isnan(value)]
    return abs(sum(values) - stated_sum) <= _SUM_ROUNDING * (len(values) + 1)
