"""The data of the findings panel. widgets/findings-panel.js is its reader."""

from collections.abc import Container
from typing import Any

from gpuexplorer.analysis.comparison import worst_of_repeats
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.measurement import CellKey
from gpuexplorer.model.mystery import is_of_mystery
from gpuexplorer.views.charts import ChartName, by_interest
from gpuexplorer.views.palette import VERDICT_COLOURS
from gpuexplorer.views.view_model import ViewModel


def findings_data(view_model: ViewModel) -> dict[str, Any]:
    diagnosis = view_model.diagnosis
    positions = group_values(((link.a, link.b), position) for position, link in enumerate(view_model.completed.links))
    names = _ChartNames(view_model)
    return {
        "verdict": diagnosis.verdict,
        "headline": diagnosis.headline,
        "urgent": diagnosis.verdict in ("fail", "warn") or bool(diagnosis.judged_cells and diagnosis.undecided),
        "colours": VERDICT_COLOURS,
        "checked": diagnosis.checked,
        "unchecked": diagnosis.unchecked,
        "undecided": diagnosis.undecided if diagnosis.judged_cells else (),
        "findings": [
            _finding(each, [at for ends in each.links for at in positions.get(ends, ())], names) for each in diagnosis
        ],
    }


def opening_chart(view_model: ViewModel, probes: Container[str] | None = None) -> ChartName | None:
    """The chart that shows the worst finding, else the most telling. Those of `probes` come first."""
    names = _ChartNames(view_model)
    findings = () if is_of_mystery(view_model.snapshot) else view_model.diagnosis
    alarms = (each for each in findings if each.severity is not Severity.INFO)
    candidates = [*(name for finding in alarms for name in names.pairs_of(finding)), *names.ranked]
    return min(candidates, key=lambda name: probes is not None and name[0] not in probes, default=None)


def finding_words(finding: Finding) -> dict[str, Any]:
    """What widgets/findings.js shows."""
    fields = ("code", "severity", "subjects", "title", "evidence", "cause", "confirm")
    return {
        **{field: getattr(finding, field) for field in fields},
        "next": finding.next_step.words if finding.next_step else "",
        "devices": finding.device_lines,
    }


class _ChartNames:
    def __init__(self, view_model: ViewModel) -> None:
        self.ranked = {chart.name: rank for rank, chart in enumerate(by_interest(view_model.charts))}
        self._series_of = _series_of_worst_repeats(view_model)

    def pairs_of(self, finding: Finding) -> dict[ChartName, list[str]]:
        """A finding's cells as pairs of ends, with the most telling chart first."""
        pairs = group_values(
            ((key[0], self._series_of.get(key, key[1])), f"{key[2]} {key[3]}") for key in finding.cells
        )
        return {name: pairs[name] for name in self.ranked if name in pairs}


def _series_of_worst_repeats(view_model: ViewModel) -> dict[CellKey, str]:
    """Each run of a probe has a chart of its own, and a finding is about the worst."""
    cells = view_model.snapshot.measurements
    if not view_model.snapshot.readings or (worst := worst_of_repeats(cells)) is cells:
        return {}
    chosen = set(map(id, worst))
    return {cell.key: chart.series for chart in view_model.charts for cell in chart.cells if id(cell) in chosen}


def _finding(finding: Finding, links: list[int], names: _ChartNames) -> dict[str, Any]:
    """Most probes have the same pairs, so each set of pairs is sent once."""
    by_chart = names.pairs_of(finding)
    pair_sets: dict[frozenset[str], int] = {}
    charts = [(*chart, pair_sets.setdefault(frozenset(pairs), len(pair_sets))) for chart, pairs in by_chart.items()]
    return {
        **finding_words(finding),
        "links": links,
        "charts": charts,
        "pairSets": [sorted(pairs) for pairs in pair_sets],
    }
