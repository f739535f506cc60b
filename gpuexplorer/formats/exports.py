"""Writing a snapshot for other programs."""

import csv
import io
import os
from enum import StrEnum
from pathlib import Path

from gpuexplorer.core.errors import unknown_name
from gpuexplorer.core.files import write_atomically
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.formats.nvbandwidth.json_writer import to_nvbandwidth_json

__all__ = ["ExportFormat", "export", "rendered", "to_csv", "to_nvbandwidth_json"]

_CSV_COLUMNS = (
    *("probe", "series", "src", "dst", "initiator", "engine", "size_bytes", "value", "unit"),
    *("status", "reason", "origin", "spread", "loops", "note", "step", "placement", "shared_gpu"),
)
_FORMULA_STARTS = ("=", "+", "-", "@")


class ExportFormat(StrEnum):
    SNAPSHOT = "snapshot"
    CSV = "csv"
    NVBANDWIDTH = "nvbandwidth"


def export(snapshot: Snapshot, path: str | os.PathLike[str], format: ExportFormat | str | None = None) -> None:
    """Write a `snapshot` file, `csv` or `nvbandwidth` JSON. By default a `.csv` path gets CSV, any other a snapshot."""
    if format is None:
        format = ExportFormat.CSV if Path(path).suffix.lower() == ".csv" else ExportFormat.SNAPSHOT
    write_atomically(path, rendered(snapshot, format))


def rendered(snapshot: Snapshot, format: ExportFormat | str) -> bytes:
    """The contents of a file in that format."""
    match format:
        case ExportFormat.SNAPSHOT:
            return snapshot.to_json() + b"\n"
        case ExportFormat.CSV:
            return to_csv(snapshot).encode()
        case ExportFormat.NVBANDWIDTH:
            return to_nvbandwidth_json(snapshot).encode()
        case _:
            raise unknown_name("format", format, ExportFormat)


def to_csv(snapshot: Snapshot) -> str:
    """One row per measurement, ending with what its figure counts."""
    probes = {probe.name: probe for probe in snapshot.probes}
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow((*_CSV_COLUMNS, "convention"))
    for measurement in snapshot.measurements:
        probe = probes.get(measurement.probe)
        fields = (as_text(getattr(measurement, column)) for column in _CSV_COLUMNS)
        writer.writerow((*fields, probe.convention_of(measurement.series) if probe else None))
    return text.getvalue()


def as_text(field: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    return f"'{field}" if isinstance(field, str) and field.lstrip().startswith(_FORMULA_STARTS) else field
