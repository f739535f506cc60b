"""The dashboard of a fleet. The page has all that it shows, so it asks nothing of the kernel."""

from typing import Any

import traitlets

from gpuexplorer.analysis.fleet.results import Fleet
from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.views.fleet.display import fleet_bundle
from gpuexplorer.views.fleet.view import packed_view
from gpuexplorer.widgets.lifetime import close_on_rerun
from gpuexplorer.widgets.live_view import LiveView


class FleetExplorer(LiveView):
    test = traitlets.Any(None, help="The test in the heatmap, or None for the worst of all.").tag(sync=True)
    selection = traitlets.Any(None, help="The names of the selected node or pair, or None.").tag(sync=True)
    _fleet = traitlets.Bytes().tag(sync=True)

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        super().__init__(_fleet=packed_view(fleet))
        close_on_rerun(self.close)

    def __repr__(self) -> str:
        return f"<Explorer of a fleet: {self.fleet.headline}>"

    def _static_bundle(self) -> dict[str, str]:
        return fleet_bundle(self.fleet)

    @traitlets.validate("test")
    def _known_test(self, proposal: Any) -> str | None:
        known = [test.name for test in self.fleet.tests if test.nodes == 2]
        if proposal.value is not None and proposal.value not in known:
            raise unknown_name("test of pairs", proposal.value, known)
        return proposal.value  # type: ignore[no-any-return]

    @traitlets.validate("selection")
    def _known_nodes(self, proposal: Any) -> tuple[str, ...] | None:
        names = (proposal.value,) if isinstance(proposal.value, str) else proposal.value
        if not isinstance(names, tuple | list | None):
            raise ExplorerError(f"A selection is a node's name, the names of a pair, or None; not {names!r}.")
        known = [node.name for node in self.fleet.nodes]
        if unknown := [name for name in names or () if name not in known]:
            raise unknown_name("node", unknown[0], known)
        return tuple(dict.fromkeys(names)) if names else None
