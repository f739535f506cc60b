"""One row of an nccl-tests table, in any of its layouts."""

import re
from dataclasses import dataclass

_TYPE_BYTES = {
    **dict.fromkeys(("int8", "uint8", "char", "f8e4m3", "f8e5m2", "fp8_e4m3", "fp8_e5m2"), 1),
    **dict.fromkeys(("half", "bfloat16"), 2),
    **dict.fromkeys(("int", "int32", "uint32", "float"), 4),
    **dict.fromkeys(("int64", "uint64", "double"), 8),
}
ROW_START = re.compile(rf"([0-9]{{1,15}})\s+([0-9]{{1,15}})\s+({'|'.join(_TYPE_BYTES)})(?:\s+|$)")
_OPERATION = re.compile(r"[a-z]{2,12}")
_NUMBER = re.compile(r"-?[0-9]{1,12}(?:\.[0-9]{1,9})?(?:e[+-][0-9]{1,2})?|N/A")
_RATE = re.compile(r"[0-9]{1,12}\.[0-9]{1,9}")
_FIELDS_A_PLACEMENT = 4
_FIELDS_WITH_ITERATION_TIMES = 8


@dataclass(frozen=True)
class Timing:
    time: float
    algorithm_gbps: float
    bus_gbps: float
    wrong: float  # a count, or in old versions the largest error


@dataclass(frozen=True)
class Row:
    size_bytes: int
    per_rank: bool  # its element count is one rank's share
    data_type: str
    operation: str | None
    root: int | None
    timings: dict[str, Timing]  # by placement
    whole: bool


def parse_row(line: str, *, iteration_times: bool) -> Row | None:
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
    size_bytes, counted_bytes = int(start[1]), int(start[2]) * _TYPE_BYTES[start[3]]
    if size_bytes < counted_bytes:  # the paste starts inside the size
        return None
    return Row(
        size_bytes=size_bytes,
        per_rank=counted_bytes < size_bytes,
        data_type=start[3],
        operation=None if operation == "none" else operation,
        root=root,
        timings={placement: timing for placement, block in blocks.items() if (timing := _timing(block))},
        whole=len(blocks["in-place"]) == _FIELDS_A_PLACEMENT,
    )


def _timing(words: list[str]) -> Timing | None:
    """The check's column must be there too: it shows that the rate before it is whole."""
    if len(words) < _FIELDS_A_PLACEMENT or not words[0][0].isdigit() or not all(map(_RATE.fullmatch, words[1:3])):
        return None
    return Timing(float(words[0]), float(words[1]), float(words[2]), 0.0 if words[3] == "N/A" else float(words[3]))
