"""Reading `nvbandwidth --json`."""

import math
import re

import msgspec

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.snapshot import Reading
from gpuexplorer.formats.nvbandwidth.results import Results
from gpuexplorer.formats.reading import check_gpu_count, gpu_number, quoted

_LISTED_DEVICE = re.compile(r"([0-9]{1,9}): (.*)")


class _Testcase(msgspec.Struct):
    name: str
    status: str = ""
    bandwidth_matrix: list[list[str | float | None]] | None = None
    error: str = ""
    reason: str = ""
    message: str = ""


class _Export(msgspec.Struct):
    origins: list[Origin] = []


class _Run(msgspec.Struct):
    version: str = ""
    cuda_version: float | str = msgspec.field(name="CUDA Runtime Version", default="")
    driver_version: str = msgspec.field(name="Driver Version", default="")
    devices: list[str] | None = msgspec.field(name="GPU Device list", default=None)
    testcases: list[_Testcase] | None = None
    error: str = ""
    warning: str = ""
    gpuexplorer: _Export | None = None


class _Document(msgspec.Struct):
    nvbandwidth: _Run


def read_nvbandwidth_json(document: object, label: str) -> Reading:
    try:
        run = msgspec.convert(document, _Document).nvbandwidth
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ExplorerError(f"Its nvbandwidth JSON is not laid out as nvbandwidth writes it: {error}.") from error
    results = Results(
        tool_version=run.version,
        driver_version=quoted(run.driver_version) or None,
        small_buffer="smaller than the default" in run.warning,
        exported=run.gpuexplorer is not None,
        origin=Origin.MODELLED if run.gpuexplorer and Origin.MODELLED in run.gpuexplorer.origins else Origin.IMPORTED,
    )
    cuda = run.cuda_version
    results.set_cuda_version(cuda.split(" ")[0] if isinstance(cuda, str) else f"{cuda:g}")
    for match in filter(None, map(_LISTED_DEVICE.match, run.devices or [])):
        results.add_gpu(gpu_number(match[1]), match[2])
    for entry in run.testcases or []:
        _add_testcase(results, entry, run.error)
    for messages, message in ((results.gaps, run.error), (results.notes, run.warning)):
        messages += [f"nvbandwidth reported: {quoted(message)}"] if message else []
    if results.matrix_gpus > len(results.gpus) and not results.exported:
        # Under MPI the list is the first host's, and says nothing of which rank has which GPU.
        results.gpus = {index: Gpu(index, gpu.name) for index, gpu in results.gpus.items()}
    return results.reading(label)


def _add_testcase(results: Results, entry: _Testcase, run_error: str) -> None:
    why = entry.error or entry.reason or entry.message
    if entry.bandwidth_matrix:
        _add_matrices(results, entry.name, entry.bandwidth_matrix)
    if entry.status == "Waived":
        results.add_waived(entry.name, why)
    elif entry.error or not entry.bandwidth_matrix:
        # A test that aborts is left as Running, and its error is the run's.
        results.add_error(entry.name, why or run_error or entry.status)


def _add_matrices(results: Results, name: str, stacked: list[list[str | float | None]]) -> None:
    """A duplex test from 0.6 on stacks its three matrices."""
    width = max(map(len, stacked))
    check_gpu_count(width)
    if not (testcase := results.testcase(name, one_matrix=len(stacked) == width)):
        return
    height, uneven = divmod(len(stacked), len(testcase.series))
    if (
        uneven
        or not width
        or any(len(row) != width for row in stacked)
        or (testcase.three_matrices and height != width)
    ):
        raise ExplorerError(f"The matrix of {quoted(name)} has rows missing, or rows of different lengths.")
    for number, series in enumerate(testcase.series):
        rows = stacked[number * height : (number + 1) * height]
        values = {at: [_figure(cell, name) for cell in row] for at, row in enumerate(rows)}
        results.add_matrix(testcase, series, values, width)


def _figure(cell: str | float | None, name: str) -> float | None:
    if cell is None or cell == "N/A":
        return None
    try:
        value = float(cell)
    except ValueError:
        raise ExplorerError(f"The matrix of {quoted(name)} holds {quoted(str(cell))!r}, not a number.") from None
    return value if math.isfinite(value) and value >= 0 else math.nan
