"""A JUnit XML report. A finding is a failure, what rules out a pass is an error, and any other gap is skipped."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gpuexplorer._version import __version__
from gpuexplorer.analysis.diagnosis import Diagnosis, Severity
from gpuexplorer.core.units import one_line
from gpuexplorer.views.text.verdicts import subject_words

_RESULTS = {"pass": None, "warn": "failure", "fail": "failure", "unknown": "error", "error": "error"}


class _Case(NamedTuple):
    group: str
    name: str
    verdict: str | None  # None if it was skipped
    message: str = ""
    details: Sequence[str] = ()

    @property
    def result(self) -> str | None:
        return _RESULTS[self.verdict] if self.verdict else "skipped"


def render(diagnosis: Diagnosis, duration_s: float, scope: str) -> bytes:
    properties = {"verdict": diagnosis.verdict, "origins": ", ".join(diagnosis.origins), "scope": scope}
    output = [
        *(str(each) for each in diagnosis if each.severity is Severity.INFO),
        *(f"Note: {note}" for note in diagnosis.notes),
        *(f"Checked: {what}" for what in diagnosis.checked),
    ]
    hosts = diagnosis.provenance.hosts
    return _report(list(_cases(diagnosis)), duration_s, properties, output, hosts[0] if len(hosts) == 1 else None)


def render_error(message: str, duration_s: float) -> bytes:
    return _report([_Case("check", "verdict", "error", message)], duration_s, {"verdict": "error"}, (), None)


def _cases(diagnosis: Diagnosis) -> Iterator[_Case]:
    yield _Case("check", "verdict", diagnosis.verdict, diagnosis.headline)
    for run in diagnosis.runs:
        yield _Case("runs", run.name, run.verdict, f"The verdict on this run is {run.verdict}.")
    for each in diagnosis.alarms:
        advice = [f"Why: {each.cause}"] * bool(each.cause) + (
            [f"Next: {each.next_step.words}"] if each.next_step else []
        )
        details = [*each.device_lines, *each.evidence, *advice, f"Confirm: {each.confirm}"]
        yield _Case("findings", subject_words(each), each.severity, each.title, details)
    yield from (_Case("undecided", each.what, "unknown", each.why) for each in diagnosis.undecided)
    yield from (_Case("unchecked", each.what, None, each.why) for each in diagnosis.other_unchecked)
    # `checked` says that a check had data. Only a pass says that all of it was there, and was right.
    if diagnosis.verdict == "pass":
        yield from (_Case("checked", what, "pass") for what in diagnosis.checked)


def _report(
    cases: Sequence[_Case], duration_s: float, properties: Mapping[str, str], output: Sequence[str], host: str | None
) -> bytes:
    results = Counter(case.result for case in cases)
    totals = {
        "tests": len(cases),
        "failures": results["failure"],
        "errors": results["error"],
        "time": f"{duration_s:.3f}",
    }
    root = Element("testsuites", {"name": "gpuexplorer", **{name: str(value) for name, value in totals.items()}})
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S")  # the schema has no time zone
    suite = _add(
        root, "testsuite", name="gpuexplorer check", **totals, skipped=results["skipped"], timestamp=now, hostname=host
    )
    listing = _add(suite, "properties")
    for name, value in {**properties, "version": __version__}.items():
        if value:
            _add(listing, "property", name=name, value=value)
    seen: Counter[tuple[str, str]] = Counter()
    for case in cases:
        seen[key := (case.group, one_line(case.name))] += 1  # some readers keep only one case of a name
        name = case.name + f" ({seen[key]})" * (seen[key] > 1)
        element = _add(suite, "testcase", classname=f"gpuexplorer.{case.group}", name=name, time=0)
        if case.result:
            result = _add(element, case.result, message=case.message, type=case.verdict)
            result.text = "\n".join(map(one_line, [case.message, *case.details]))
    _add(suite, "system-out").text = "\n".join(map(one_line, output))
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    """XML has no way to write most control characters."""
    return SubElement(
        parent, tag, {name: one_line(str(value)) for name, value in attributes.items() if value is not None}
    )
