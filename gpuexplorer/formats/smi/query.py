"""Reading `nvidia-smi -q`, as text and as XML. Both become the same fields, named here by their XML tags."""

import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from gpuexplorer.core.snapshot import Reading
from gpuexplorer.formats.device_trees import whole_number
from gpuexplorer.formats.reading import check_gpu_count
from gpuexplorer.formats.smi.gpu_fields import BUS_ID, Fields, query_reading

_GPU = re.compile(rf"GPU ({BUS_ID})")
_ENTRY = re.compile(r"([A-Z][\w ./-]{0,70}?)\s*+:\s++(.{1,200})")
_HEADING = re.compile(r"[A-Z][\w ./-]{0,70}")
_MOST_WORDS = 3
_PERIODS = ("volatile", "aggregate")
_UNCORRECTABLE = {
    "SRAM Uncorrectable": "sram_uncorrectable",
    "SRAM Uncorrectable Parity": "sram_uncorrectable_parity",
    "SRAM Uncorrectable SEC-DED": "sram_uncorrectable_secded",
    "DRAM Uncorrectable": "dram_uncorrectable",
}
# Labels that mean the same under any heading, so they are read from what grep leaves too.
_ANYWHERE = {
    "Product Name": "product_name",
    "Serial Number": "serial",
    "GPU UUID": "uuid",
    "VBIOS Version": "vbios_version",
    "GPU C2C Mode": "c2c_mode",
    "Virtualization Mode": "virtualization_mode",
    "Virtualization mode": "virtualization_mode",
    "Reset Required": "reset_required",
    "GPU Recovery Action": "gpu_recovery_action",
    "Replays Since Reset": "replay_counter",
    "Performance State": "performance_state",
    "Idle": "gpu_idle",
    "SW Power Cap": "sw_power_cap",
    "HW Slowdown": "hw_slowdown",
    "HW Thermal Slowdown": "hw_thermal_slowdown",
    "HW Power Brake Slowdown": "hw_power_brake_slowdown",
    "SW Thermal Slowdown": "sw_thermal_slowdown",
    "SRAM Threshold Exceeded": "aggregate/sram_threshold_exceeded",
    "Channel Repair Pending": "channel_repair_pending",
    "TPC Repair Pending": "tpc_repair_pending",
    "Unrepairable Memory": "unrepairable_memory",
    "Pending Page Blacklist": "pending_blacklist",
    "Remapping Failure Occurred": "remapped_row_failure",
}
_UNDER = {
    ("MIG Mode", "Current"): "current_mig",
    ("PCIe Generation", "Max"): "max_link_gen",
    ("PCIe Generation", "Current"): "current_link_gen",
    ("Link Width", "Max"): "max_link_width",
    ("Link Width", "Current"): "current_link_width",
    ("FB Memory Usage", "Total"): "fb_memory_usage/total",
    ("BAR1 Memory Usage", "Total"): "bar1_memory_usage/total",
    ("Retired Pages", "Single Bit ECC"): "multiple_single_bit_retirement/retired_count",
    ("Retired Pages", "Double Bit ECC"): "double_bit_retirement/retired_count",
    ("Retired Pages", "Pending"): "pending_blacklist",
    ("Remapped Rows", "Uncorrectable Error"): "remapped_row_unc",
    ("Remapped Rows", "Pending"): "remapped_row_pending",
    ("Fabric", "State"): "fabric/state",
    ("Fabric", "Status"): "fabric/status",
    ("Health", "Summary"): "health/summary",
    ("Health", "Bandwidth"): "health/bandwidth",
    ("Health", "Route Unhealthy"): "health/route_unhealthy",
}
_REASON_TAG = re.compile(r"clocks_(?:event|throttle)_reason_")
_NESTED = frozenset({"total", "retired_count", "state", "status", "summary", "bandwidth", "route_unhealthy"})
_SKIPPED = ("mig_devices", "processes", "accounted_processes", "supported_clocks")


class _Log:
    """One output. Headings are followed by name, since pastes lose their indents."""

    def __init__(self) -> None:
        self.gpus: list[Fields] = []
        self.about: Fields = {}
        self._heading, self._period = "", _PERIODS[-1]

    def feed(self, line: str) -> None:
        if gpu := _GPU.fullmatch(line):
            self._start_gpu({"id": gpu[1]})
        elif entry := _ENTRY.fullmatch(line):
            self._add(entry[1], entry[2].strip())
        elif _HEADING.fullmatch(line):
            self._heading = line
            self._period = line.lower() if line.lower() in _PERIODS else self._period

    def _start_gpu(self, fields: Fields) -> None:
        check_gpu_count(len(self.gpus) + 1)
        self.gpus.append(fields)

    def _add(self, label: str, value: str) -> None:
        if label in ("Driver Version", "CUDA Version", "Attached GPUs"):
            self.about[label] = value
        elif (tag := self._tag(label)) and not (label.endswith("Slowdown") and value.endswith(" us")):
            if not self.gpus and len(value.split()) > _MOST_WORDS and tag != "product_name":  # its help text
                return
            # Without headers, a field that comes again is the next GPU's.
            if not self.gpus or (tag in self.gpus[-1] and "id" not in self.gpus[-1]):
                self._start_gpu({})
            self.gpus[-1][tag] = value

    def _tag(self, label: str) -> str | None:
        if label in _UNCORRECTABLE:
            return f"{self._period}/{_UNCORRECTABLE[label]}"
        if (self._heading, label) == ("Double Bit", "Total"):
            return f"{self._period}/double_bit"
        return _UNDER.get((self._heading, label)) or _ANYWHERE.get(label)


def read_query_text(lines: Sequence[str], label: str) -> Iterator[Reading]:
    logs = [_Log()]
    for line in lines:
        if "NVSMI LOG" in line:
            logs.append(_Log())
        logs[-1].feed(" ".join(line.split()))
    for log in logs:
        attached, driver, cuda = map(log.about.get, ("Attached GPUs", "Driver Version", "CUDA Version"))
        # Other tools print a product's name and a serial number too.
        if gpus := [each for each in log.gpus if each.keys() - {"product_name", "serial"}]:
            yield query_reading(label, gpus, whole_number(attached), driver, cuda)


def read_query_xml(log: Element, label: str) -> Reading:
    check_gpu_count(len(elements := log.findall("gpu")))
    gpus = [{"id": gpu.get("id", ""), **dict(_leaves(gpu, ""))} for gpu in elements]
    attached, driver, cuda = map(log.findtext, ("attached_gpus", "driver_version", "cuda_version"))
    return query_reading(label, gpus, whole_number(attached), driver, cuda)


def _leaves(parent: Element, period: str) -> Iterator[tuple[str, str]]:
    for child in (each for each in parent if each.tag not in _SKIPPED):
        text = (child.text or "").strip()
        if len(child):
            yield from _leaves(child, child.tag if child.tag in _PERIODS else period)
        elif period and (parent.tag, child.tag) == ("double_bit", "total"):
            yield f"{period}/double_bit", text
        elif parent.tag == period or child.tag in _NESTED:
            yield f"{parent.tag}/{child.tag}", text
        else:
            yield _REASON_TAG.sub("", child.tag), text
