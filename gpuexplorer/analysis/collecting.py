"""A machine's snapshot together with what its own tools say of it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.snapshot import Reading, ReadingKind, Snapshot
from gpuexplorer.drivers.kernel_log import KernelLog
from gpuexplorer.engine.outside_tools import Command, ToolOutput
from gpuexplorer.formats.kernel_log import is_only_kernel_log, log_reading
from gpuexplorer.formats.merging import can_merge
from gpuexplorer.formats.recognition import recognise
from gpuexplorer.formats.runs import combined
from gpuexplorer.machines.discovery.kmsg import own_events

SUMMARY, MATRIX = ("nvidia-smi",), ("nvidia-smi", "topo", "-m")
_KERNEL_LOGS = ("dmesg",), ("journalctl", "-k", "-b", "-n", "100000", "-o", "short-monotonic", "--no-pager")
# Each only reads.
COMMANDS: dict[Command, str] = {
    SUMMARY: "nvidia-smi.txt",
    ("nvidia-smi", "-q"): "nvidia-smi-q.txt",
    MATRIX: "nvidia-smi-topo.txt",
    ("nvidia-smi", "nvlink", "-s"): "nvidia-smi-nvlink-status.txt",
    ("nvidia-smi", "nvlink", "-e"): "nvidia-smi-nvlink-errors.txt",
    ("lspci", "-vvv"): "lspci-vvv.txt",
    ("lspci", "-tv"): "lspci-tv.txt",
    _KERNEL_LOGS[0]: "dmesg.txt",
    _KERNEL_LOGS[1]: "journal.txt",
    ("ibstat",): "ibstat.txt",
    ("ibv_devinfo",): "ibv_devinfo.txt",
}


def with_outputs(snapshot: Snapshot, outputs: Sequence[ToolOutput]) -> Snapshot:
    """Where the run found no GPU, the tools' word stands alone."""
    topology = snapshot.topology
    own = Reading(ReadingKind.SNAPSHOT, snapshot, snapshot.sources[0].label)
    readings = [own] if topology.gpus else []
    for reading in (each for output in outputs for each in readings_of(output)):
        if (events := reading.snapshot.topology.kernel_events) is not None:
            reading = log_reading(reading.file, own_events(events, topology), 0)
        # Discovery knows all that the matrix does. And a job is not judged on the host's other GPUs.
        adds_nothing = topology.gpus and reading.kind is not ReadingKind.PARTIAL
        if not adds_nothing and can_merge([*readings, reading], whole=bool(topology.gpus and topology.gpus_hidden)):
            readings.append(reading)
    if topology.gpus or not readings:
        return combined(readings or [own])
    merged = combined(readings)
    return replace(merged, notes=(*snapshot.notes, *merged.notes))


def readings_of(output: ToolOutput) -> Iterator[Reading]:
    label = COMMANDS[output.command]
    with suppress(ExplorerError):  # a tool with nothing to report prints nothing, or only an error
        if output.command not in _KERNEL_LOGS:
            yield from recognise(output.text, label)
        elif "NVRM: " in output.text or is_only_kernel_log(output.text):  # a user's own journal is empty, and no error
            (log := KernelLog()).feed_text(output.text)
            yield log_reading(label, log.events(time.monotonic()), 0)
