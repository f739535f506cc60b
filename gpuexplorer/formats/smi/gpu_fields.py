"""From the fields of `nvidia-smi -q` to a machine."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from gpuexplorer.core.bus_ids import bus_id
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.health import GpuHealth
from gpuexplorer.core.parts import UNNUMBERED, Gpu, Link, LinkKind
from gpuexplorer.core.snapshot import Reading
from gpuexplorer.core.units import MIB
from gpuexplorer.formats.graph import Graph
from gpuexplorer.formats.reading import partial_reading, quoted

Fields = dict[str, str]

BUS_ID = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]"
NO_ANSWERS = "nvidia-smi gets errors in place of this GPU's readings."
FRAGMENT = "Part of `nvidia-smi -q` names no GPU, so its numbers are only a count. Give the whole output."

_NUMBER = re.compile(r"([0-9]{1,18})(?:x| MiB)?")
_VERSION = re.compile(r"[0-9][0-9.]{1,15}")
_VBIOS = re.compile(r"[0-9A-F]{2}(?:\.[0-9A-F]{2}){4}", re.IGNORECASE)
_LOST = re.compile(r"GPU is lost|GPU requires reset")
_ERROR = re.compile(r"Unknown Error|ERR!")
_FEWEST_ERRORS = 3  # healthy GPUs fail on a field or two
_VIRTUALISATION = {"none": "none", "pass-through": "passthrough", "vgpu": "vGPU", "host vgpu": "vGPU host"}
_THROTTLE_REASONS = {
    "gpu_idle": "idle",
    "sw_power_cap": "power cap",
    "hw_slowdown": "hardware slowdown",
    "sw_thermal_slowdown": "software thermal",
    "hw_thermal_slowdown": "hardware thermal",
    "hw_power_brake_slowdown": "power brake",
}
_SRAM = ("sram_uncorrectable", "sram_uncorrectable_parity", "sram_uncorrectable_secded")
_UNCORRECTABLE = (*_SRAM, "dram_uncorrectable", "double_bit")


def query_reading(
    label: str, listed: Sequence[Fields], attached: int | None, driver: str | None, cuda: str | None
) -> Reading:
    whole = len(listed) == attached and all("id" in each for each in listed)
    graph = Graph()
    conditions = []
    for index, fields in enumerate(listed):
        graph.gpus.append(gpu := _gpu(index, fields, numbered=whole))
        widths = _number(fields, "current_link_width"), _number(fields, "max_link_width")
        best = _number(fields, "max_link_gen")
        if best or widths[0]:
            generation = _number(fields, "current_link_gen") if best else None
            root = graph.add_root(None, inferred=True)
            state = generation or None, widths[0] or None, best or None, widths[1] or None
            graph.links.append(Link(root, gpu.id, LinkKind.PCIE, *state, inferred=True))
        if (reasons := _throttle_reasons(fields)) is not None:
            conditions.append(Conditions(index, throttle_reasons=reasons))
    versions = [number[0] if (number := _VERSION.match(text or "")) else None for text in (driver, cuda)]
    topology = replace(
        graph.topology(), driver_version=versions[0], cuda_version=versions[1], gpus_hidden=None if whole else True
    )
    notes = [] if whole else [FRAGMENT if any("id" not in each for each in listed) else _some(len(listed), attached)]
    return partial_reading(label, "nvidia-smi -q", topology, conditions=conditions, notes=notes)


def _some(count: int, attached: int | None) -> str:
    return f"`nvidia-smi -q` describes {count} of {attached or 'its'} GPUs, so only bus ids identify them."


def _gpu(index: int, fields: Fields, *, numbered: bool) -> Gpu:
    memory_mib, bar1_mib = (_number(fields, f"{kind}_memory_usage/total") for kind in ("fb", "bar1"))
    values = list(fields.values())
    lost = any(map(_LOST.search, values)) or sum(bool(_ERROR.search(each)) for each in values) >= _FEWEST_ERRORS
    name, uuid, serial, vbios = (fields.get(tag, "") for tag in ("product_name", "uuid", "serial", "vbios_version"))
    return Gpu(
        index,
        None if name in ("", "N/A") or _ERROR.search(name) or _LOST.search(name) else quoted(name),
        uuid=quoted(uuid) if uuid.startswith("GPU-") else None,
        serial=serial if serial.isdecimal() and serial.strip("0") else None,
        bus_id=bus_id(fields.get("id")),
        memory_bytes=memory_mib and memory_mib * MIB,
        c2c=_flag(fields, "c2c_mode") or None,
        mig=_flag(fields, "current_mig"),
        virtualisation=_VIRTUALISATION.get(fields.get("virtualization_mode", "").lower()),
        unusable=NO_ANSWERS if lost else None,
        unknown={} if numbered else UNNUMBERED,
        bar1_bytes=bar1_mib and bar1_mib * MIB,
        health=_health(fields),
        vbios_version=vbios if _VBIOS.fullmatch(vbios) else None,
    )


def _health(fields: Fields) -> GpuHealth:
    action = fields.get("gpu_recovery_action", "")
    recovers = False if action == "None" else bool(re.match("Reset|Reboot|Drain|GPU Reset|Node", action)) or None
    reset = _flag(fields, "reset_required", "channel_repair_pending", "tpc_repair_pending")
    return GpuHealth(
        ecc_errors=_number(fields, *(f"volatile/{tag}" for tag in _UNCORRECTABLE)),
        lifetime_ecc_errors=_number(fields, *(f"aggregate/{tag}" for tag in _UNCORRECTABLE)),
        lifetime_sram_errors=_number(fields, *(f"aggregate/{tag}" for tag in _SRAM)),
        sram_threshold_exceeded=_flag(fields, "aggregate/sram_threshold_exceeded"),
        remapped_rows=_number(fields, "remapped_row_unc"),
        remap_pending=_flag(fields, "remapped_row_pending"),
        remap_failed=_flag(fields, "remapped_row_failure", "unrepairable_memory"),
        retired_pages=_number(
            fields, *(f"{bits}_bit_retirement/retired_count" for bits in ("multiple_single", "double"))
        ),
        retirement_pending=_flag(fields, "pending_blacklist", "pending_retirement"),
        needs_reset=max((each for each in (recovers, reset) if each is not None), default=None),
        pcie_replays=_number(fields, "replay_counter"),
        fabric=_fabric(fields),
    )


def _fabric(fields: Fields) -> str | None:
    state, status = (fields.get(f"fabric/{tag}", "N/A").lower() for tag in ("state", "status"))
    if state != "completed":
        return state if state in ("not started", "in progress") else None
    if status not in ("success", "n/a"):
        return "failed"
    if fields.get("health/summary") == "Unhealthy" or _flag(fields, "health/route_unhealthy"):
        return "unhealthy"
    degraded = fields.get("health/summary") == "Limited Capacity" or fields.get("health/bandwidth") == "Degraded"
    return "degraded" if degraded else state


def _throttle_reasons(fields: Fields) -> tuple[str, ...] | None:
    """An idle GPU at a low clock often claims a software thermal limit, which costs it nothing."""
    if _flag(fields, *_THROTTLE_REASONS) is None:
        return None
    active = [reason for tag, reason in _THROTTLE_REASONS.items() if _flag(fields, tag)]
    at_rest = "idle" in active or fields.get("performance_state") == "P8"
    return tuple(reason for reason in active if not (at_rest and reason == "software thermal"))


def _number(fields: Fields, *tags: str) -> int | None:
    """The sum of those that are numbers."""
    numbers = [int(number[1]) for tag in tags if (number := _NUMBER.fullmatch(fields.get(tag, "")))]
    return sum(numbers) if numbers else None


def _flag(fields: Fields, *tags: str) -> bool | None:
    """Whether any is set."""
    words = {fields.get(tag) for tag in tags}
    if words & {"Yes", "Active", "Enabled", "True"}:
        return True
    return False if words & {"No", "Not Active", "Disabled", "False"} else None
