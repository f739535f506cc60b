"""What the kernel log's Xids mean. docs/state.md gives the source of each severity."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import DeviceIdentity, Finding, NextStep, Severity, Unchecked
from gpuexplorer.core.grouping import grouped
from gpuexplorer.core.health import EventKind, KernelEvent
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.units import counted, listed

_RECENT_S = 2 * 3600  # as far as Azure's health checks look back
_LAST_IN_THE_CATALOGUE = 172
_MOST_LINES = 4
_REMAPPING_RECORDED = 63


class XidMeaning(NamedTuple):
    code: str
    severity: Severity
    words: str


def _each(code: str, severity: Severity, words: dict[int, str]) -> dict[int, XidMeaning]:
    return {xid: XidMeaning(code, severity, text) for xid, text in words.items()}


_APPLICATION = XidMeaning("xid-application", Severity.INFO, "an error that ends one program, or needs no action")
XIDS = {
    **_each("xid-bus", Severity.FAIL, {79: "the GPU fell off the bus"}),
    **_each("xid-bus", Severity.WARN, {54: "a power cable is not connected"}),
    **_each(
        "xid-memory",
        Severity.FAIL,
        {
            48: "a double-bit ECC error",
            64: "bad memory could not be taken out of use",
            95: "a memory error that was not contained",
            140: "an ECC error that the GPU did not recover from",
        },
    ),
    **_each(
        "xid-memory",
        Severity.WARN,
        {
            _REMAPPING_RECORDED: "bad memory was marked, to be taken out of use at the next reset",
            92: "a high rate of corrected ECC errors",
            94: "a memory error that was contained to one program",
            **dict.fromkeys((171, 172), "an uncorrectable ECC error"),
        },
    ),
    **_each("xid-nvlink", Severity.FAIL, dict.fromkeys((74, *range(144, 151)), "an NVLink error")),
    **_each("xid-nvlink", Severity.WARN, {136: "a link failed to train", 155: "an NVLink was taken down"}),
    **_each(
        "xid-gpu",
        Severity.FAIL,
        {
            62: "a microcontroller halted",
            119: "its firmware, the GSP, stopped answering",
            120: "an error in its firmware, the GSP",
            143: "it failed to start",
            158: "a fatal timeout",
        },
    ),
    **_each(
        "xid-gpu",
        Severity.WARN,
        {
            46: "it stopped processing",
            78: "its vGPU failed to start",
            109: "a context switch timed out",
            110: "a security fault",
            142: "a video encoder failed",
            151: "an encryption key could not be changed",
            154: "the driver asked for a reset or a reboot",
            156: "a faulty unit was marked, to be taken out of use at the next reset",
        },
    ),
    **_each(
        "xid-application",
        Severity.INFO,
        {
            13: "a kernel's illegal instruction or address",
            31: "a kernel's page fault",
            43: "a program was stopped by its own fault",
            45: "a program was killed while it had work on the GPU",
        },
    ),
}


def event_name(event: KernelEvent) -> str:
    """`Xid 74 on link 3`."""
    if event.kind is EventKind.INIT_FAILED:
        return "RmInitAdapter failed"
    link = "" if event.link is None else f" on link {event.link}"
    return f"{'S' * (event.kind is EventKind.SXID)}Xid {event.code}{link}"


def is_of_hardware(event: KernelEvent) -> bool:
    return event.kind is EventKind.XID and XIDS.get(event.code, _APPLICATION).severity is not Severity.INFO


def xid_findings(context: Context) -> Iterator[Finding]:
    """One for each device and kind of error."""
    judged = [(event, _judged(context, event)) for event in context.kernel_events]
    judged.sort(key=lambda each: (each[1].severity.rank, not each[0].fatal, -each[0].code))
    for alike in grouped(judged, lambda each: (each[0].gpu, each[0].bus_id, each[1].code)):
        yield _finding(context, alike)


def xid_gaps(context: Context) -> Iterator[Unchecked]:
    current = (each for each in context.kernel_events if each.kind is EventKind.XID and not _is_past(each))
    if newer := sorted({f"Xid {each.code}" for each in current if each.code > _LAST_IN_THE_CATALOGUE}):
        yield Unchecked(listed(newer), "It is newer than this release. Look it up in NVIDIA's catalogue of Xids.")


def _is_old(event: KernelEvent) -> bool:
    return (event.age_s or 0) > _RECENT_S


def _is_past(event: KernelEvent) -> bool:
    return event.before_reload or _is_old(event)


def _judged(context: Context, event: KernelEvent) -> XidMeaning:
    """A reset leaves no line in the log, so an old error is past if its GPU has just been seen to work."""
    gpu = context.gpus.get(context.topology.part_of(event) or "")
    if event.kind is EventKind.INIT_FAILED:
        has_started = gpu and gpu.uuid and not gpu.unusable
        meaning = XidMeaning(
            "gpu-init-failed", Severity.INFO if has_started else Severity.FAIL, "the driver gave up on it"
        )
    elif event.kind is EventKind.SXID:
        words = "a fatal error" if event.fatal else "an error that the switch survived"
        meaning = XidMeaning("nvswitch-error", Severity.FAIL if event.fatal else Severity.INFO, words)
    else:
        meaning = XIDS.get(event.code, _APPLICATION)
        if event.code > _LAST_IN_THE_CATALOGUE:
            meaning = XidMeaning("xid-gpu", Severity.INFO, "an error that is not known here")
        elif event.fatal is False:
            meaning = meaning._replace(severity=Severity.WARN, words=f"{meaning.words} that was not fatal")
    works = gpu.id in context.working_gpus if gpu else event.kind is EventKind.SXID and bool(context.working_gpus)
    if (_is_old(event) and works) or (event.code == _REMAPPING_RECORDED and gpu and _has_remapped(context, gpu)):
        return meaning._replace(severity=Severity.INFO)
    if event.before_reload:
        return meaning._replace(severity=Severity.WARN if meaning.severity is Severity.FAIL else Severity.INFO)
    return meaning


def _has_remapped(context: Context, gpu: Gpu) -> bool:
    health = context.health.get(gpu.id)
    return health is not None and {health.remap_pending, health.retirement_pending} - {None} == {False}


def _finding(context: Context, alike: Sequence[tuple[KernelEvent, XidMeaning]]) -> Finding:
    first, meaning = alike[0]
    part, noun = context.topology.part_of(first), "NVSwitch" if first.kind is EventKind.SXID else "GPU"
    names = list(dict.fromkeys(event_name(event) for event, each in alike if each.severity is meaning.severity))
    what = f"logged {listed([*names[:2], f'{len(names) - 2} more'] if names[3:] else names)}"
    who = part or (f"The {noun} at {first.bus_id}" if first.bus_id else f"Another {noun}")
    title = f"{who} {'failed to start' if first.kind is EventKind.INIT_FAILED else what}"
    evidence = [_evidence(event, each) for event, each in alike[:_MOST_LINES]]
    if not part and noun == "GPU":
        evidence.append(_why_unplaced(context))
    finding = context.finding(meaning.code, meaning.severity, filter(None, [part]), title, evidence)
    logged = DeviceIdentity(part or noun, None, first.bus_id, first.uuid, first.serial)
    devices = finding.devices or ((logged,) if first.bus_id else ())
    is_unknown = first.kind is EventKind.XID and first.code > _LAST_IN_THE_CATALOGUE
    step = None if is_unknown else NextStep.IGNORE if meaning.severity is Severity.INFO else finding.next_step
    return replace(finding, devices=devices, next_step=step)


def _evidence(event: KernelEvent, meaning: XidMeaning) -> str:
    return f"{', '.join([event_name(event), *event_times(event)])}: {meaning.words}."


def event_times(event: KernelEvent) -> list[str]:
    """How often, and when."""
    when = []
    if event.count > 1:
        when.append(f"{event.count:,} times")
    if event.age_s is not None:
        minutes = round(event.age_s / 60)
        when.append(f"{counted(minutes, 'minute') if minutes < 120 else counted(round(minutes / 60), 'hour')} ago")
    if event.before_reload:
        when.append("before the driver was last loaded")
    return when


def _why_unplaced(context: Context) -> str:
    if context.gpus and all(gpu.bus_id for gpu in context.gpus.values()):
        return "It is none of the GPUs listed: it is lost, hidden or replaced, or the log is another machine's."
    return "To learn which GPU that is, add the output of `nvidia-smi`."
