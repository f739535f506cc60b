"""A topology, its measurements, and where they came from."""

import os
from collections import Counter
from typing import TYPE_CHECKING, Any

import msgspec

from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.files import write_atomically
from gpuexplorer.core.measurement import Measurement, Origin, ProbeInfo
from gpuexplorer.core.record import Record
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import counted

if TYPE_CHECKING:
    import pandas as pd

FORMAT_NAME = "gpuexplorer-snapshot"
FORMAT_VERSION = 1

_FRAME_DTYPES = {
    "probe": "str",
    "series": "str",
    "src": "str",
    "dst": "str",
    "initiator": "object",
    "engine": "object",
    "size_bytes": "float64",
    "step": "float64",
    "value": "float64",
    "unit": "str",
    "status": "str",
    "reason": "object",
    "origin": "str",
    "spread": "float64",
    "samples": "object",
    "profile": "object",
    "loops": "float64",
    "note": "object",
    "placement": "object",
    "shared_gpu": "bool",
}


class Source(Record, frozen=True):
    """One run, or one imported output."""

    origin: Origin
    label: str  # a host, model or file name
    tool: str  # with its version, where known
    created: str | None = None  # ISO 8601, UTC
    duration_s: float | None = None
    options: dict[str, str | int | tuple[int, ...]] = {}  # noqa: RUF012 - msgspec copies it. Arguments of run().


class Snapshot(Record, frozen=True):
    """Everything known about one machine at one time."""

    topology: Topology
    measurements: tuple[Measurement, ...] = ()
    probes: tuple[ProbeInfo, ...] = ()
    sources: tuple[Source, ...] = ()
    notes: tuple[str, ...] = ()  # warnings for the reader, such as a table that was cut off
    conditions: tuple[Conditions, ...] = ()

    @property
    def origins(self) -> tuple[Origin, ...]:
        found = {source.origin for source in self.sources} | {each.origin for each in self.measurements}
        return tuple(origin for origin in Origin if origin in found)

    def to_frame(self) -> "pd.DataFrame":
        """One row per measurement. An unknown number is NaN."""
        import pandas as pd

        columns = {}
        for name, dtype in _FRAME_DTYPES.items():
            values = (getattr(measurement, name) for measurement in self.measurements)
            column = pd.Series([str(each) if isinstance(each, str) else each for each in values], dtype=dtype)
            whole = name in ("size_bytes", "step", "loops") and column.notna().all()
            columns[name] = column.astype("int64") if whole else column
        return pd.DataFrame(columns)

    def to_json(self) -> bytes:
        """The contents of a snapshot file."""
        return msgspec.json.encode({"format": FORMAT_NAME, "version": FORMAT_VERSION, **msgspec.structs.asdict(self)})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON. An earlier file there is replaced whole or not at all."""
        write_atomically(path, self.to_json() + b"\n")

    def __repr__(self) -> str:
        statuses = Counter(measurement.status for measurement in self.measurements)
        cells = ", ".join(f"{count} {status}" for status, count in statuses.items()) or "no measurements"
        ranks = self.topology.ranks
        size = counted(len(ranks), "rank") if ranks else counted(len(self.topology.gpus), "GPU")
        return f"<Snapshot ({', '.join(self.origins)}): {size}; {cells}>"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        from gpuexplorer.views.display import snapshot_bundle

        return snapshot_bundle(self)
