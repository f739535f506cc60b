"""One finding for one fault: a GPU's state joins the symptom that it explains, and its other states."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis.codes import CODES
from gpuexplorer.analysis.diagnosis.findings import Finding, NextStep, Severity
from gpuexplorer.core.grouping import grouped

_STOPPED = ("gpu-unusable", "gpu-missing", "measurement-failed")
_OF_NVLINK = ("nvlink-down", "nvlink-slow", "copy-type-slow", "p2p-corrupt", "p2p-hang", *_STOPPED)
_OF_MEMORY = ("data-corrupt", "p2p-corrupt", "memory-slow", *_STOPPED)
_EXPLAINS = {
    **dict.fromkeys(("xid-nvlink", "nvlink-errors"), _OF_NVLINK),
    **dict.fromkeys(("xid-memory", "memory-failing", "ecc-errors", "remap-pending"), _OF_MEMORY),
    **dict.fromkeys(("xid-gpu", "gpu-init-failed", "reset-required"), (*_STOPPED, "nvlink-down", "memory-slow")),
    "xid-bus": (*_STOPPED, "pcie-width", "pcie-generation", "pcie-replays", "pcie-slow"),
    "small-bar1": ("p2p-corrupt", "p2p-hang", "measurement-failed"),
}
_DRASTIC_FIRST = (NextStep.REPLACE, NextStep.RESEAT, NextStep.RESET)


def finding_order(finding: Finding) -> tuple[int, int]:
    """A sort key: the most severe first, and a cause before its symptoms."""
    return finding.severity.rank, list(CODES).index(finding.code)


def joined(symptoms: Sequence[Finding], states: Iterable[Finding]) -> list[Finding]:
    """A symptom keeps its code. A note, such as an old Xid, joins one too, but does not set its cause."""
    findings, left = list(symptoms), []
    for state in sorted(states, key=finding_order):
        explained = (at for at, symptom in enumerate(findings) if _explains(state, symptom))
        if (at := next(explained, None)) is None:
            left.append(state)
        else:
            findings[at] = _with_state(findings[at], state)
    alarms = [each for each in left if each.severity is not Severity.INFO]
    for first, *others in grouped(alarms, lambda each: (each.subjects, each.devices)):
        for state in others:
            first = _with_state(first, state)
        findings.append(first)
    return [*findings, *(each for each in left if each.severity is Severity.INFO)]


def _explains(state: Finding, symptom: Finding) -> bool:
    if symptom.severity is Severity.INFO or symptom.code not in _EXPLAINS.get(state.code, ()):
        return False
    if not state.subjects:  # a GPU that is gone is in no list
        return symptom.code == "gpu-missing" and not symptom.subjects
    if symptom.code in _STOPPED and len(symptom.subjects) > 2:  # one GPU's state does not stop all the others
        return set(symptom.subjects) <= set(state.subjects)
    return not set(state.subjects).isdisjoint(symptom.subjects)


def _with_state(finding: Finding, state: Finding) -> Finding:
    """The first state goes into the title, and any others into the evidence."""
    same_device = state.subjects == finding.subjects and len(state.subjects) == 1
    clause = (
        f"it{state.title.removeprefix(state.subjects[0])}" if same_device else state.title[0].lower() + state.title[1:]
    )
    in_title = not finding.joined_codes and bool(state.subjects or not finding.devices)
    steps = (step for step in _DRASTIC_FIRST if step in (finding.next_step, state.next_step))
    return replace(
        finding,
        severity=min(finding.severity, state.severity, key=lambda each: each.rank),
        title=f"{finding.title}, and {clause}" if in_title else finding.title,
        evidence=tuple(dict.fromkeys([*finding.evidence, *([] if in_title else [f"{state.title}."]), *state.evidence])),
        cause=state.cause
        if in_title and finding.code not in _EXPLAINS and state.next_step is not NextStep.IGNORE
        else finding.cause,
        devices=tuple(dict.fromkeys([*finding.devices, *state.devices])),
        next_step=next(steps, finding.next_step),
        joined_codes=tuple(dict.fromkeys([*finding.joined_codes, state.code])),
    )
