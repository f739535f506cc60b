"""See how data moves in a GPU machine. Start with `explore()` in a notebook, or `connect()` in a script."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuexplorer._version import __version__
from gpuexplorer.core.display import RENDERERS
from gpuexplorer.core.errors import ExplorerError

if TYPE_CHECKING:
    from gpuexplorer.analysis.advice import advise
    from gpuexplorer.analysis.comparison import compare
    from gpuexplorer.analysis.diagnosis import diagnose
    from gpuexplorer.analysis.fleet import fleet
    from gpuexplorer.analysis.outliers import outliers
    from gpuexplorer.analysis.placement import best_gpus, best_groups
    from gpuexplorer.core.measurement import Measurement
    from gpuexplorer.core.samples import sample
    from gpuexplorer.core.snapshot import Snapshot
    from gpuexplorer.core.topology import Topology
    from gpuexplorer.engine.connection import Connection, connect
    from gpuexplorer.engine.run import Run
    from gpuexplorer.formats.exports import export
    from gpuexplorer.formats.loading import load, parse
    from gpuexplorer.model.guessing import guess
    from gpuexplorer.views.figures import figure
    from gpuexplorer.views.markdown import summary
    from gpuexplorer.views.report import report
    from gpuexplorer.widgets.dashboard import explore

__all__ = [
    "Connection",
    "ExplorerError",
    "Measurement",
    "Run",
    "Snapshot",
    "Topology",
    "__version__",
    "advise",
    "best_gpus",
    "best_groups",
    "compare",
    "connect",
    "diagnose",
    "explore",
    "export",
    "figure",
    "fleet",
    "guess",
    "load",
    "outliers",
    "parse",
    "report",
    "sample",
    "summary",
]

# Each name is imported on first use, so that a headless run never loads a UI library.
_HOMES = {
    "Connection": "engine.connection",
    "Measurement": "core.measurement",
    "Run": "engine.run",
    "Snapshot": "core.snapshot",
    "Topology": "core.topology",
    "advise": "analysis.advice",
    "best_gpus": "analysis.placement",
    "best_groups": "analysis.placement",
    "compare": "analysis.comparison",
    "connect": "engine.connection",
    "diagnose": "analysis.diagnosis",
    "explore": "widgets.dashboard",
    "export": "formats.exports",
    "figure": "views.figures",
    "fleet": "analysis.fleet",
    "guess": "model.guessing",
    "load": "formats.loading",
    "outliers": "analysis.outliers",
    "parse": "formats.loading",
    "report": "views.report",
    "sample": "core.samples",
    "summary": "views.markdown",
}

RENDERERS.update(
    {
        "Advice": "gpuexplorer.views.text.advice:advice_bundle",
        "Comparison": "gpuexplorer.views.changes:comparison_bundle",
        "Comparison.figure": "gpuexplorer.views.difference:difference_figure",
        "Diagnosis": "gpuexplorer.views.verdicts:diagnosis_bundle",
        "Fleet": "gpuexplorer.views.fleet.display:fleet_bundle",
        "Run": "gpuexplorer.widgets.display:run_bundle",
        "Snapshot": "gpuexplorer.views.display:snapshot_bundle",
        "Topology": "gpuexplorer.views.display:topology_bundle",
    }
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'gpuexplorer' has no attribute {name!r}")
        return getattr(import_module(f"gpuexplorer.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
