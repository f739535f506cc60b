"""NVML queries as plain values. Any of them may raise UnavailableError with the reason."""

import ctypes
import math
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import pynvml

from gpuexplorer.core.health import NvlinkErrors
from gpuexplorer.drivers.errors import NoPermissionError, UnavailableError

# nvmlNvlinkVersion_t counts 2.2 and 3.1 too, so an A100 answers 5.
_NVLINK_GENERATIONS = {1: 1, 2: 2, 3: 2, 4: 3, 5: 3, 6: 4, 7: 5, 8: 6}
_LINE_CODES = (66 / 64, 17 / 16)  # a V100's 25.781 GB/s and an H100's 26.562 both carry 25
_NVLINK_STEP_GBPS = 3.125
_NVLINK_PEERS: dict[int, Literal["gpu", "cpu", "switch"]] = {0: "gpu", 1: "cpu", 2: "switch"}
_VIRTUALISATION = {0: "none", 1: "passthrough", 2: "vGPU", 3: "vGPU host", 4: "vSGA host"}
_PEER_REFUSALS = {
    1: "the chipset does not support it",
    2: "the GPU does not support it",
    3: "the PCIe topology does not support it",
    4: "a driver setting turns it off",
    5: "the driver does not support it",
}
_THROTTLE_REASONS = {
    0x1: "idle",
    0x2: "application clocks",
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "software thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
    0x100: "display clocks",
}
_FABRIC_STATES = {1: "not started", 2: "in progress", 3: "completed"}
_FABRIC_SUMMARIES = {1: "completed", 2: "unhealthy", 3: "degraded"}
_DEGRADED_BANDWIDTH_SHIFT, _ROUTE_UNHEALTHY_SHIFT, _CONFIGURATION_SHIFT = 0, 4, 8  # in the fabric's health mask
_ALL_LINKS = 0xFFFFFFFF
# Field ids of replays, recoveries and corrupt data, on NVLink 5 and before it. Older bindings lack their names.
_NVLINK_ERROR_FIELDS = ((None, 215, 221), (161, 162, 163))
_RECOVERY_ACTION_FIELD = 230
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by nvmlValueType_t


def _query(name: str, *arguments: object) -> Any:
    try:
        return getattr(pynvml, name)(*arguments)
    except pynvml.NVMLError as error:
        kind = NoPermissionError if error.value == pynvml.NVML_ERROR_NO_PERMISSION else UnavailableError
        raise kind(f"NVML: {error}") from error


@dataclass(frozen=True)
class NvLink:
    up: bool
    generation: int | None = None
    peer_kind: Literal["gpu", "cpu", "switch"] | None = None
    peer_bus_id: str | None = None
    gbps: float | None = None  # one way, after line encoding


class Nvml:
    def __init__(self) -> None:
        _query("nvmlInit")

    def driver_version(self) -> str:
        return str(_query("nvmlSystemGetDriverVersion"))

    def device_count(self) -> int:
        return int(_query("nvmlDeviceGetCount"))

    def device(self, index: int) -> "NvmlDevice":
        """NVML numbers GPUs by bus id, and ignores CUDA_VISIBLE_DEVICES."""
        return NvmlDevice(_query("nvmlDeviceGetHandleByIndex", index))


class NvmlDevice:
    def __init__(self, handle: object) -> None:
        self._handle = handle

    def name(self) -> str:
        return str(self._get("Name"))

    def uuid(self) -> str:
        return str(self._get("UUID"))

    def serial(self) -> str:
        return str(self._get("Serial"))

    def vbios_version(self) -> str:
        return str(self._get("VbiosVersion"))

    def bus_id(self) -> str:
        return _sysfs_bus_id(self._get("PciInfo"))

    def mig(self) -> bool:
        return bool(self._get("MigMode")[0])

    def virtualisation(self) -> str:
        mode = self._get("VirtualizationMode")
        return _VIRTUALISATION.get(mode, f"mode {mode}")

    def cpus(self) -> set[int]:
        words = self._get("CpuAffinity", (os.cpu_count() or 1) // 64 + 1)
        return {64 * at + bit for at, word in enumerate(words) for bit in range(64) if word >> bit & 1}

    def pcie_generation(self) -> int:
        return int(self._get("CurrPcieLinkGeneration"))

    def pcie_width(self) -> int:
        return int(self._get("CurrPcieLinkWidth"))

    def max_pcie_generation(self) -> int:
        return int(self._get("MaxPcieLinkGeneration"))

    def max_pcie_width(self) -> int:
        return int(self._get("MaxPcieLinkWidth"))

    def nvlinks(self) -> list[NvLink]:
        links, refusals = [], []
        for number in range(pynvml.NVML_NVLINK_MAX_LINKS):
            try:
                up = self._get("NvLinkState", number)
            except UnavailableError as error:
                refusals.append(error)
                continue
            links.append(self._active_nvlink(number) if up else NvLink(up=False))
        if not links:
            raise refusals[0]
        return links

    def c2c_links(self) -> int:
        """Active or not."""
        return self._field(pynvml.NVML_FI_DEV_C2C_LINK_COUNT)

    def active_c2c_gbps(self) -> list[float]:
        """The rate of each link that is active."""
        active = (at for at in range(self.c2c_links()) if self._field(pynvml.NVML_FI_DEV_C2C_LINK_GET_STATUS, at))
        return [self._field(pynvml.NVML_FI_DEV_C2C_LINK_GET_MAX_BW, at) / 1e3 for at in active]

    def peer_refusal(self, peer: "NvmlDevice") -> str | None:
        return _PEER_REFUSALS.get(self._get("P2PStatus", peer._handle, 0))  # 0 asks about reads

    def pcie_gbps(self, *, inward: bool) -> float:
        """The traffic over 20 ms, for which the call blocks."""
        counter = pynvml.NVML_PCIE_UTIL_RX_BYTES if inward else pynvml.NVML_PCIE_UTIL_TX_BYTES
        return float(self._get("PcieThroughput", counter)) * 1024 / 1e9

    def nvlink_bytes(self, *, inward: bool) -> int:
        """The payload of all links since the driver started."""
        rx, tx = pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX
        return self._field(rx if inward else tx, _ALL_LINKS) * 1024

    def sm_clock_mhz(self) -> int:
        return int(self._get("ClockInfo", pynvml.NVML_CLOCK_SM))

    def memory_clock_mhz(self) -> int:
        return int(self._get("ClockInfo", pynvml.NVML_CLOCK_MEM))

    def throttle_reasons(self) -> tuple[str, ...]:
        mask = self._get("CurrentClocksEventReasons")
        return tuple(reason for bit, reason in _THROTTLE_REASONS.items() if mask & bit)

    def pcie_replays(self) -> int:
        return int(self._get("PcieReplayCounter"))

    def bar1_bytes(self) -> int:
        return int(self._get("BAR1MemoryInfo").bar1Total)

    def ecc_errors(self) -> int:
        return int(self._get("TotalEccErrors", pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC))

    def lifetime_ecc_errors(self) -> int:
        return int(self._get("TotalEccErrors", pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_AGGREGATE_ECC))

    def lifetime_sram_errors(self) -> int:
        kind = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_AGGREGATE_ECC, pynvml.NVML_MEMORY_LOCATION_SRAM
        return int(self._get("MemoryErrorCounter", *kind))

    def sram_threshold_exceeded(self) -> bool:
        self._get("SramEccErrorStatus", ctypes.byref(status := pynvml.c_nvmlEccSramErrorStatus_v1_t()))
        return bool(status.bThresholdExceeded)

    def remapped_rows(self) -> int:
        return int(self._get("RemappedRows")[1])

    def remap_pending(self) -> bool:
        return bool(self._get("RemappedRows")[2])

    def remap_failed(self) -> bool:
        return bool(self._get("RemappedRows")[3])

    def retired_pages(self) -> int:
        return self._field(pynvml.NVML_FI_DEV_RETIRED_SBE) + self._field(pynvml.NVML_FI_DEV_RETIRED_DBE)

    def retirement_pending(self) -> bool:
        return bool(self._get("RetiredPagesPendingStatus"))

    def needs_reset(self) -> bool:
        """Every recovery action but none ends in a reset or a reboot."""
        return bool(self._field(_RECOVERY_ACTION_FIELD))

    def nvlink_errors(self) -> tuple[NvlinkErrors, ...]:
        """Of the links that have any."""
        up = [at for at in range(pynvml.NVML_NVLINK_MAX_LINKS) if self._get_or_none("NvLinkState", at)]
        if not up:
            raise UnavailableError("No NVLink is up.")
        return tuple(errors for errors in map(self._errors_of_nvlink, up) if any(errors.counts))

    def compute_processes(self) -> int:
        return len(self._get("ComputeRunningProcesses"))

    def busy_percent(self) -> int:
        return int(self._get("UtilizationRates").gpu)

    def fabric(self) -> str:
        info = self._fabric_info()
        if info.state not in _FABRIC_STATES:
            raise UnavailableError("This GPU is in no NVSwitch fabric.")
        if (state := _FABRIC_STATES[info.state]) != "completed":
            return state
        return "failed" if info.status else _fabric_health(info)

    def _fabric_info(self) -> Any:
        """The newest layout that both the bindings and the driver know. The oldest has no health."""
        for layout in ("c_nvmlGpuFabricInfo_v3_t", "c_nvmlGpuFabricInfoV_t"):
            with suppress(UnavailableError):
                if kind := getattr(pynvml, layout, None):
                    self._get("GpuFabricInfoV", ctypes.byref(info := kind()))
                    return info
        self._get("GpuFabricInfo", ctypes.byref(info := pynvml.c_nvmlGpuFabricInfo_t()))
        return info

    def _get(self, what: str, *arguments: object) -> Any:
        return _query(f"nvmlDeviceGet{what}", self._handle, *arguments)

    def _get_or_none(self, what: str, *arguments: object) -> Any:
        try:
            return self._get(what, *arguments)
        except UnavailableError:
            return None

    def _field(self, field: int, scope: int = 0) -> int:
        (answer,) = self._get("FieldValues", [(field, scope)])
        if answer.nvmlReturn:
            raise UnavailableError(f"NVML: {pynvml.NVMLError(answer.nvmlReturn)}")
        return int(getattr(answer.value, _VALUE_MEMBERS[answer.valueType]))

    def _errors_of_nvlink(self, link: int) -> NvlinkErrors:
        """Old drivers have no fields for them."""
        answers = []
        for fields in _NVLINK_ERROR_FIELDS:
            with suppress(UnavailableError):
                answers.append([self._field(field, link) if field else 0 for field in fields])
        if answers:
            return NvlinkErrors(link, *map(max, zip(*answers, strict=True)))
        replays, recoveries, flit_crc = (self._get("NvLinkErrorCounter", link, counter) for counter in range(3))
        data_crc = self._get_or_none("NvLinkErrorCounter", link, pynvml.NVML_NVLINK_ERROR_DL_CRC_DATA) or 0
        return NvlinkErrors(link, replays, recoveries, flit_crc + data_crc)

    def _active_nvlink(self, number: int) -> NvLink:
        peer = self._get_or_none("NvLinkRemotePciInfo", number)
        # A switch that is not on this host's PCIe bus has an address of all ones.
        on_this_bus = peer is not None and (peer.bus, peer.device) != (0xFF, 0xFF) and peer.bus <= 0xFF
        return NvLink(
            up=True,
            generation=_NVLINK_GENERATIONS.get(self._get_or_none("NvLinkVersion", number)),
            peer_kind=_NVLINK_PEERS.get(self._get_or_none("NvLinkRemoteDeviceType", number)),
            peer_bus_id=_sysfs_bus_id(peer) if on_this_bus else None,
            gbps=self._nvlink_gbps(number),
        )

    def _nvlink_gbps(self, number: int) -> float | None:
        """Older drivers have a field for each of the first twelve links, and one for all."""
        own = getattr(pynvml, f"NVML_FI_DEV_NVLINK_SPEED_MBPS_L{number}", None)
        fields = (
            (pynvml.NVML_FI_DEV_NVLINK_GET_SPEED, number),
            (own, 0),
            (pynvml.NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, 0),
        )
        for field, scope in fields:
            with suppress(UnavailableError):
                if field and (raw_mbps := self._field(field, scope)):
                    return _payload_gbps(raw_mbps / 1e3)
        return None


def _payload_gbps(raw_gbps: float) -> float:
    """NVML gives the rate on the wire, which includes the line code for only some generations."""
    for steps in (raw_gbps / code / _NVLINK_STEP_GBPS for code in _LINE_CODES):
        if math.isclose(steps, round(steps), rel_tol=0.001):
            return round(steps) * _NVLINK_STEP_GBPS
    return raw_gbps


def _fabric_health(info: Any) -> str:
    if summary := _FABRIC_SUMMARIES.get(getattr(info, "healthSummary", 0)):
        return summary
    mask = getattr(info, "healthMask", 0)  # in its two-bit fields 1 is true; a configuration above 1 is wrong
    if mask >> _ROUTE_UNHEALTHY_SHIFT & 0x3 == 1 or mask >> _CONFIGURATION_SHIFT & 0xF > 1:
        return "unhealthy"
    return "degraded" if mask >> _DEGRADED_BANDWIDTH_SHIFT & 0x3 == 1 else "completed"


def _sysfs_bus_id(pci: Any) -> str:
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
