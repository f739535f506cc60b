"""The traits of a dashboard that its user can set, from the page or from Python."""

from collections.abc import Iterable, Sequence
from typing import Any

import traitlets

from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.probes.lookup import PROBES
from gpuexplorer.views.charts import Chart, ChartName
from gpuexplorer.widgets.live_view import LiveView


class Controls(LiveView):
    probe = traitlets.Any(None, help="The name of the probe on show, or None.").tag(sync=True)
    series = traitlets.Any("", help="Which of that probe's matrices is on show.").tag(sync=True)
    selection = traitlets.Any(None, help="The selected cell as (src, dst), or None.").tag(sync=True)
    progress = traitlets.Float(0.0, read_only=True, help="The share of the latest run's cells that have ended.")
    # The open tab, the probe options and the like. Only the page reads them; they are here to outlive a reload.
    _settings = traitlets.Dict().tag(sync=True)

    _charts: Sequence[Chart] = ()
    _parts: Iterable[str] = ()

    def _offer(self, charts: Sequence[Chart], parts: Iterable[str]) -> None:
        """Set what may be chosen."""
        self._charts, self._parts = charts, parts

    def _has_selected_cell(self) -> bool:
        charts = (chart for chart in self._charts if chart.name == (self.probe, self.series))
        return any((cell.src, cell.dst) == self.selection for chart in charts for cell in chart.cells)

    def _show_chart(self, name: ChartName | None) -> None:
        with self.hold_sync():
            # In this order, an observer of `probe` reads the series that goes with it.
            self.series = name[1] if name else ""
            self.probe = name[0] if name else None

    @traitlets.validate("probe")
    def _known_probe(self, proposal: Any) -> str | None:
        known = [*(chart.probe.name for chart in self._charts), *PROBES]
        if proposal.value is not None and proposal.value not in known:
            raise unknown_name("probe", proposal.value, dict.fromkeys(known))
        return proposal.value  # type: ignore[no-any-return]

    @traitlets.validate("series")
    def _series_name(self, proposal: Any) -> str:
        if not isinstance(proposal.value, str):
            raise ExplorerError(f"A series is a name such as 'total', not {proposal.value!r}.")
        return proposal.value

    @traitlets.validate("selection")
    def _known_ends(self, proposal: Any) -> tuple[str, str] | None:
        if (ends := proposal.value) is None:
            return None
        if not isinstance(ends, tuple | list) or len(ends) != 2:
            raise ExplorerError(f"A selection is a pair such as ('gpu0', 'gpu1'), or None; not {ends!r}.")
        known = ["host", *self._parts, *(end for chart in self._charts for end in (*chart.rows, *chart.columns))]
        if unknown := [end for end in ends if end not in known]:
            raise unknown_name("end", unknown[0], dict.fromkeys(known))
        return ends[0], ends[1]
