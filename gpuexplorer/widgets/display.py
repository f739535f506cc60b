"""What a notebook shows for a run in progress."""

from typing import Any

from gpuexplorer.engine.run import Run
from gpuexplorer.widgets.dashboard import explore


def run_bundle(run: Run) -> tuple[dict[str, Any], dict[str, Any]]:
    data, metadata = explore(run, panels=("run", "topology", "heatmap", "results"))._repr_mimebundle_()
    return data | {"text/plain": repr(run)}, metadata
