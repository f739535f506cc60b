"""Reading what `nvidia-smi` prints with no arguments, and its messages about GPUs that it cannot reach."""

import re
from collections.abc import Iterator, Sequence

from gpuexplorer.core.bus_ids import bus_id
from gpuexplorer.core.health import GpuHealth
from gpuexplorer.core.parts import UNNUMBERED, Gpu
from gpuexplorer.core.snapshot import Reading
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import MIB
from gpuexplorer.formats.reading import check_gpu_count, gpu_number, partial_reading, quoted, runs
from gpuexplorer.formats.smi.gpu_fields import BUS_ID, NO_ANSWERS

NO_HANDLE = "nvidia-smi cannot reach this GPU."

_BANNER = re.compile(
    r"NVIDIA-SMI [0-9]\S{0,20} +(?:Driver|KMD) Version: ([0-9.]{1,20})(?: +CUDA \D{0,14}([0-9.]{1,9}))?"
)
_ROW = re.compile(rf"([0-9]{{1,9}}) (.{{1,60}}?) (?:On|Off|N/A|TCC|WDDM|MCDM|ERR!) ({BUS_ID}) \S{{1,4}} (\S{{1,12}})")
_MEMORY = re.compile(r"/ ([0-9]{1,9})MiB")
_NO_HANDLE = re.compile(
    rf"Unable to determine the device handle for (?:GPU|gpu)(?: ?[0-9]{{1,4}}: )? ?({BUS_ID}): ?(.{{0,99}})"
)
_NO_DRIVER = re.compile(r"NVIDIA-SMI has failed because|Failed to initialize NVML|^No devices were found")
_FEWEST_ERRORS = 2  # a healthy card may fail on its fan or its power alone


def read_summary(lines: Sequence[str], label: str) -> Iterator[Reading]:
    for _, part in runs(lines, _BANNER):
        if gpus := list(_table_gpus([" ".join(line.replace("|", " ").split()) for line in part])):
            banner = _BANNER.search(part[0])
            numbers = [gpu.index for gpu in gpus]
            whole = banner and numbers == list(range(len(gpus))) and any("Processes:" in line for line in part)
            driver, cuda = banner.groups() if banner else (None, None)
            topology = Topology(
                tuple(gpus), driver_version=driver, cuda_version=cuda, gpus_hidden=None if whole else True
            )
            yield partial_reading(label, "nvidia-smi", topology)
    failures = filter(None, map(_NO_HANDLE.search, lines))
    if lost := sorted({bus_id(each[1]) or "" for each in failures if "Permission" not in each[2]}):
        check_gpu_count(len(lost))
        gpus = [Gpu(at, bus_id=address, unusable=NO_HANDLE, unknown=UNNUMBERED) for at, address in enumerate(lost)]
        yield partial_reading(label, "nvidia-smi's errors", Topology(tuple(gpus), gpus_hidden=True))
    if message := next(filter(_NO_DRIVER.search, lines), None):
        note = f"nvidia-smi said: {quoted(message).rstrip('.')}. For the cause, give the output of `sudo dmesg`."
        yield partial_reading(label, "nvidia-smi's errors", Topology(), notes=[note])


def _table_gpus(lines: Sequence[str]) -> Iterator[Gpu]:
    seen = set()
    for at, line in enumerate(lines):
        if (row := _ROW.fullmatch(line)) and (index := gpu_number(row[1])) not in seen:
            seen.add(index)
            readings, mode = [*lines[at + 1 : at + 3], "", ""][:2]
            memory = _MEMORY.search(readings)
            yield Gpu(
                index,
                None if "..." in row[2] or "ERR!" in row[2] else quoted(row[2]),
                bus_id=bus_id(row[3]),
                memory_bytes=int(memory[1]) * MIB if memory else None,
                mig={"Enabled": True, "Disabled": False}.get(mode),
                unusable=NO_ANSWERS if f"{line} {readings} {mode}".count("ERR!") >= _FEWEST_ERRORS else None,
                health=GpuHealth(ecc_errors=int(row[4])) if row[4].isdecimal() else None,
            )
