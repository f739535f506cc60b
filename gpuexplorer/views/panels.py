"""The panels of the dashboard and the report.

To add one, write widgets/NAME-panel.js, which exports `mount(element, {store, data})`, and give it a row here.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.model.mystery import is_of_mystery
from gpuexplorer.views import palette
from gpuexplorer.views.advice import advice_data
from gpuexplorer.views.analysis_plots import AnalysisPlot, curve_plots, hierarchy_plots
from gpuexplorer.views.charts import by_interest
from gpuexplorer.views.collectives import collectives_data
from gpuexplorer.views.findings import findings_data
from gpuexplorer.views.summary import method_data, summary_data
from gpuexplorer.views.topology import topology_payload
from gpuexplorer.views.view_model import ViewModel
from gpuexplorer.views.words import hardware_line, snapshot_title

Place = Literal["toolbar", "actions", "drawer", "verdict", "left", "right", "card", "tab"]


@dataclass(frozen=True)
class Panel:
    name: str
    title: str  # of its tab
    data: Callable[[ViewModel], Any] | None = None  # made when a source opens and when a run ends; None hides the panel
    places: tuple[Place, ...] = ("tab",)
    needs_kernel: bool = False


def _drawing(view_model: ViewModel) -> dict[str, Any] | None:
    return topology_payload(view_model.drawn) if view_model.drawn.parts else None


def _plain(plots: list[AnalysisPlot]) -> Any:
    return msgspec.to_builtins(plots) or None


PANELS = {
    panel.name: panel
    for panel in (
        Panel("source", "", places=("toolbar", "actions", "drawer"), needs_kernel=True),
        Panel("run", "", places=("toolbar", "drawer"), needs_kernel=True),
        Panel("faults", "", places=("toolbar", "drawer", "card"), needs_kernel=True),
        Panel("findings", "Findings", findings_data, ("verdict", "tab")),
        Panel("summary", "Summary", summary_data),
        Panel("traffic", "Live traffic", needs_kernel=True),
        Panel("results", "Results"),
        Panel("topology", "Devices", _drawing, ("left", "tab")),
        Panel("heatmap", "", places=("right", "card")),
        Panel("curves", "Size and SM count", lambda view_model: _plain(curve_plots(view_model.snapshot))),
        Panel("inside", "Inside the processor", lambda view_model: _plain(hierarchy_plots(view_model.snapshot))),
        Panel("collectives", "Collectives", collectives_data),
        Panel("advice", "How to send a buffer", advice_data),
        Panel("code", "In Python", needs_kernel=True),
        Panel("method", "Method", method_data),
    )
}

DASHBOARD = tuple(name for name in PANELS if name != "method")
REPORT = tuple(name for name, panel in PANELS.items() if not panel.needs_kernel)


def default_panels(names: Iterable[str], snapshot: Snapshot) -> list[Panel]:
    """A mystery's findings would give its answer away."""
    return [PANELS[name] for name in names if name != "findings" or not is_of_mystery(snapshot)]


def find_panels(names: str | Iterable[str]) -> list[Panel]:
    wanted = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not wanted:
        raise ExplorerError(f"Name at least one panel. Choose from {', '.join(PANELS)}.")
    for name in wanted:
        if not isinstance(name, str) or name not in PANELS:
            raise unknown_name("panel", name, PANELS)
    return [PANELS[name] for name in dict.fromkeys(wanted)]


def scene(view_model: ViewModel, panels: Iterable[Panel]) -> dict[str, Any]:
    """All that the browser shows of a snapshot, apart from the charts, which are in the update log."""
    snapshot = view_model.snapshot
    return {
        "title": snapshot_title(snapshot),
        "hardware": hardware_line(snapshot.topology),
        "origins": snapshot.origins,
        "warnings": snapshot.notes,
        "links": [(link.a, link.b) for link in view_model.completed.links],
        "interest": [chart.name for chart in by_interest(view_model.charts)],
        "palette": palette.FOR_THE_BROWSER,
        "panels": [
            {"name": panel.name, "title": panel.title, "places": panel.places, "data": data}
            for panel in panels
            if (data := panel.data(view_model) if panel.data else {}) is not None
        ],
    }
