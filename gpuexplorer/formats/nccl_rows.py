"""One row of an nccl-tests table, in any of its layouts."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

DATA_TYPES = {  # each with its size in bytes
    **dict.fromkeys(("int8", "uint8", "char", "f8e4m3", "f8e5m2", "fp8_e4m3", "fp8_e5m2"), 1),
    **dict.fromkeys(("half", "bfloat16"), 2),
    **dict.fromkeys(("int", "int32", "uint32", "float"), 4),
    **dict.fromkeys(("int64", "uint64", "double"), 8),
}
ROW_START = re.compile(rf"([0-9]{{1,15}})\s+([0-9]{{1,15}})\s+({'|'.join(DATA_TYPES)})(?:\s+|$)")
_OPERATION = re.compile(r"[a-z]{2,12}")
_NUMBER = re.compile(r"-?[0-9]{1,12}(?:\.[0-9]{1,9})?(?:e[+-][0-9]{1,2})?|N/A")
_RATE = re.compile(r"[0-9]{1,12}\.[0-9]{2,9}|[0-9]{4,12}\.[0-9]")  # newer versions drop a decimal to fit the column
_WRONG = re.compile(r"0|[1-9][0-9]{0,11}|[0-9](?:\.[0-9]{1,9})?e[+-][0-9]{2}|N/A")
_FIELDS_A_PLACEMENT = 4
_FIELDS_WITH_ITERATION_TIMES = 8


@dataclass(frozen=True)
class Timing:
    time: float
    algorithm_gbps: float
    bus_gbps: float
    wrong: float  # a count, or in old versions the largest error


@dataclass(frozen=True)
class ResultRow:
    size_bytes: int
    per_rank: bool  # its element count is one rank's share
    data_type: str
    operation: str | None
    root: int | None
    timings: dict[str, Timing]  # by placement
    whole: bool

    @property
    def adds_up(self) -> bool:
        """Whether each algorithm bandwidth is the size over the time, in us or in NCCL 1's ms."""
        return all(
            any(
                math.isclose(each.algorithm_gbps, self.size_bytes / (each.time * unit_ns), rel_tol=0.02, abs_tol=0.01)
                for unit_ns in (1e3, 1e6)
            )
            for each in self.timings.values()
            if each.time
        )


@lru_cache(maxsize=256)  # a reader tries each line several times
def parse_row(line: str, *, iteration_times: bool) -> ResultRow | None:
    if not (start := ROW_START.match(line)):
        return None
    words = line[start.end() :].split()
    operation = words.pop(0) if words and _OPERATION.fullmatch(words[0]) else None
    words = words[: next((at for at, word in enumerate(words) if not _NUMBER.fullmatch(word)), len(words))]
    # A time can be a whole number too, but then the fourth figure is no rate.
    rooted = words[:1] == ["-1"] or (len(words) > 3 and words[0].isdigit() and bool(_RATE.fullmatch(words[3])))
    root = int(words.pop(0)) if rooted else None
    wide = iteration_times or len(words) >= 2 * _FIELDS_WITH_ITERATION_TIMES
    step = _FIELDS_WITH_ITERATION_TIMES if wide else _FIELDS_A_PLACEMENT
    blocks = {"out-of-place": words[:_FIELDS_A_PLACEMENT], "in-place": words[step : step + _FIELDS_A_PLACEMENT]}
    size_bytes, counted_bytes = int(start[1]), int(start[2]) * DATA_TYPES[start[3]]
    if size_bytes < counted_bytes:  # the paste starts inside the size
        return None
    timings = {placement: timing for placement, block in blocks.items() if (timing := _timing(block))}
    # A count of wrong values that ends a row early, or follows an error such as 2e-07, is a piece of such an error.
    checks = [block[-1] for block in blocks.values() if block]
    if timings and checks[-1].isdigit() and int(checks[-1]) and (len(checks) == 1 or "e" in checks[0]):
        timings.popitem()
    return ResultRow(
        size_bytes=size_bytes,
        per_rank=counted_bytes < size_bytes,
        data_type=start[3],
        operation=None if operation == "none" else operation,
        root=root,
        timings=timings,
        whole=len(timings) == len(blocks),
    )


def _timing(words: list[str]) -> Timing | None:
    """The check's column must be there too: it shows that the rate before it is whole."""
    if len(words) < _FIELDS_A_PLACEMENT or not words[0][0].isdigit() or not all(map(_RATE.fullmatch, words[1:3])):
        return None
    if not _WRONG.fullmatch(words[3]):
        return None
    return Timing(float(words[0]), float(words[1]), float(words[2]), 0.0 if words[3] == "N/A" else float(words[3]))
