"""A textfile for node_exporter, which refuses a file with timestamps on its samples or with a series twice."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from gpuexplorer._version import __version__
from gpuexplorer.analysis.diagnosis import Diagnosis, Severity
from gpuexplorer.core.units import BYTES_PER_GB, one_line

_VERDICTS = ("pass", "warn", "fail", "unknown", "error")

_Series = tuple[Mapping[str, str | None], float]


class _Textfile(Collector):
    def __init__(self, verdict: str, duration_s: float) -> None:
        self._metrics: list[Metric] = []
        states = (({"verdict": each}, each == verdict) for each in _VERDICTS)
        self.gauges("verdict", "1 for the verdict of the last check, and 0 for the others.", states)
        self.gauge("timestamp_seconds", "When the last check ended, in Unix time.", round(time.time(), 3))
        self.gauge("duration_seconds", "How long the last check took.", round(duration_s, 3))

    def gauge(self, name: str, meaning: str, value: float) -> None:
        self.gauges(name, meaning, [({}, value)])

    def gauges(self, name: str, meaning: str, series: Iterable[_Series]) -> None:
        """Of series with the same labels, the lowest is kept."""
        lowest: dict[tuple[tuple[str, str], ...], float] = {}
        for labels, value in series:
            key = tuple((label, one_line(text)) for label, text in labels.items() if text)
            lowest[key] = min(value, lowest.get(key, value))
        metric = Metric(f"gpuexplorer_check_{name}", meaning, "gauge")
        for key, value in lowest.items():
            metric.add_sample(metric.name, dict(key), float(value))
        self._metrics += [metric] * bool(lowest)

    def collect(self) -> Iterator[Metric]:
        return iter(self._metrics)


def render(diagnosis: Diagnosis, duration_s: float, scope: str) -> bytes:
    file, provenance = _Textfile(diagnosis.verdict, duration_s), diagnosis.provenance
    about = {
        "version": __version__,
        "host": provenance.hosts[0] if len(provenance.hosts) == 1 else None,
        "driver": provenance.driver_version,
        "origin": ",".join(diagnosis.origins),
        "scope": scope,
    }
    file.gauges("info", "What was checked, and whether it was measured, imported or modelled.", [(about, 1)])
    with suppress(ValueError):
        started_s = datetime.fromisoformat(provenance.time or "").timestamp()
        file.gauge("run_timestamp_seconds", "When the latest run that was judged began, in Unix time.", started_s)
    file.gauge("timed_out", "1 if the time limit cut the check short.", diagnosis.timed_out)
    file.gauge("judged_figures", "The number of figures that were judged.", diagnosis.judged_cells)
    file.gauge("undecided", "The number of gaps in the evidence that rule out a pass.", len(diagnosis.undecided))
    counts = (({"severity": str(level)}, sum(each.severity is level for each in diagnosis)) for level in Severity)
    file.gauges("findings", "The number of findings of each severity.", counts)
    parts = (
        ({"code": each.code, "severity": str(each.severity), "part": part, "run": each.run}, 1)
        for each in diagnosis.alarms
        for part in each.subjects or [device.bus_id for device in each.devices] or [None]
    )
    file.gauges("finding", "1 for each part that a failure or a warning names.", parts)
    runs = (({"run": each.name, "verdict": each.verdict}, 1) for each in diagnosis.runs)
    file.gauges("run_verdict", "1 for the verdict on each of several runs.", runs)
    paths = [
        ({"probe": each.probe, "src": each.src, "dst": each.dst, "origin": str(each.origin), "run": each.run}, each)
        for each in diagnosis.rates
    ]
    figures = ((labels, each.measured_gbps * BYTES_PER_GB) for labels, each in paths)
    file.gauges("bandwidth_bytes_per_second", "The best figure of each path.", figures)
    expected = (
        ({**labels, "expected_from": each.expected_from}, each.expected_gbps * BYTES_PER_GB)
        for labels, each in paths
        if each.expected_gbps
    )
    file.gauges("expected_bandwidth_bytes_per_second", "What each path was judged against.", expected)
    return generate_latest(file)


def render_error(message: str, duration_s: float) -> bytes:
    return generate_latest(_Textfile("error", duration_s))
