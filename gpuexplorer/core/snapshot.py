"""A topology, its measurements, and where they came from."""

import os
from collections import Counter
from enum import IntEnum
from typing import TYPE_CHECKING

import msgspec

from gpuexplorer.core.collectives import NcclSetup
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.display import Displayable
from gpuexplorer.core.files import write_atomically
from gpuexplorer.core.measurement import Measurement, Origin, Status
from gpuexplorer.core.probe_info import ProbeInfo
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
    host: str | None = None  # the label that a launcher put before its lines, where one text held several
    gaps: tuple[str, ...] = ()  # why it is incomplete; each rules out a pass
    nccl: NcclSetup | None = None
    stopped: bool = False  # an imported job ended before its output did, or its launcher reports an error


class ReadingKind(IntEnum):
    """Kinds of input, in order of priority for numbering the GPUs and defining the graph."""

    SNAPSHOT = 0
    DEVICE_TREE = 1  # hwloc and NCCL XML
    NVIDIA_SMI = 2
    BENCHMARK = 3  # numbered by CUDA or by rank
    PARTIAL = 4  # a machine's state, or a small test: it may cover only some of the GPUs, or none


class Reading(Record, frozen=True):
    """One output of one tool, or one saved run."""

    kind: ReadingKind
    snapshot: "Snapshot"
    file: str = ""

    @property
    def title(self) -> str:
        """Tells this output from another in the same paste."""
        return self.file + next((f" ({source.tool})" for source in self.snapshot.sources), "")


class Snapshot(Record, Displayable, frozen=True):
    """Everything known about one machine at one time."""

    topology: Topology
    measurements: tuple[Measurement, ...] = ()
    probes: tuple[ProbeInfo, ...] = ()
    sources: tuple[Source, ...] = ()
    notes: tuple[str, ...] = ()  # warnings for the reader, such as a table that was cut off
    conditions: tuple[Conditions, ...] = ()
    readings: tuple[Reading, ...] = ()  # its inputs, if it was merged from several runs, which are judged separately

    @property
    def origins(self) -> tuple[Origin, ...]:
        found = {source.origin for source in self.sources} | {each.origin for each in self.measurements}
        return tuple(origin for origin in Origin if origin in found)

    @property
    def gaps(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(gap for source in self.sources for gap in source.gaps))

    @property
    def chosen_gpus(self) -> tuple[int, ...] | None:
        """The `gpus` that its one run was limited to, if any."""
        chosen = self.sources[0].options.get("gpus") if len(self.sources) == 1 else None
        return chosen if isinstance(chosen, tuple) else None

    @property
    def is_screen(self) -> bool:
        """Whether it has a run of the `screen` preset, which leaves most pairs out by design."""
        return any(source.options.get("preset") == "screen" for source in self.sources)

    @property
    def was_stopped(self) -> bool:
        return any(cell.status is Status.CANCELLED for cell in self.measurements)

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
        fields = {name: value for name, value in msgspec.structs.asdict(self).items() if value or name != "readings"}
        return msgspec.json.encode({"format": FORMAT_NAME, "version": FORMAT_VERSION, **fields})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON. An earlier file there is replaced whole or not at all."""
        write_atomically(path, self.to_json() + b"\n")

    def __repr__(self) -> str:
        statuses = Counter(measurement.status for measurement in self.measurements)
        cells = ", ".join(f"{count} {status}" for status, count in statuses.items()) or "no measurements"
        ranks = self.topology.ranks
        size = counted(len(ranks), "rank") if ranks else counted(len(self.topology.gpus), "GPU")
        return f"<Snapshot ({', '.join(self.origins)}): {size}; {cells}>"
