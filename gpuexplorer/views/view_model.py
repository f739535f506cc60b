"""The view model: a snapshot prepared for drawing."""

from functools import cached_property

from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis import Diagnosis, diagnose
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.topology import Topology
from gpuexplorer.formats.redaction import redacted
from gpuexplorer.formats.runs import separate_runs
from gpuexplorer.routing.ceilings import Router
from gpuexplorer.routing.completion import as_built, completed
from gpuexplorer.views.charts import Chart, charts_of


class ViewModel:
    """What every view of a snapshot starts from: the completed topology, its routes, and the charts."""

    def __init__(self, snapshot: Snapshot, earlier: "ViewModel | None" = None) -> None:
        """Routes are reused from an `earlier` view model of the same machine."""
        if not isinstance(snapshot, Snapshot):
            raise ExplorerError(
                f"A snapshot is needed, from run(), result() or gx.load(), but this is a {type(snapshot).__name__}."
            )
        self.snapshot = snapshot
        self.completed: Topology = earlier.completed if earlier else completed(snapshot.topology)
        self.router: Router = earlier.router if earlier else Router(self.completed, snapshot.chosen_gpus)
        self.router_as_built: Router = earlier.router_as_built if earlier else self._router_as_built()

    @cached_property
    def charts(self) -> list[Chart]:
        return charts_of(self.snapshot, self.router)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnose(self.snapshot)

    @cached_property
    def drawn(self) -> Topology:
        """The completed topology. Of several runs, each faulty link is as the run that found the fault saw it."""
        alarms = [each for each in self.diagnosis if each.run and each.links] if self.snapshot.readings else []
        if not alarms:
            return self.completed
        runs = {run.name: run.snapshot.topology for run in separate_runs(self.snapshot.readings)}
        faulty = {
            (link.a, link.b, link.kind): link
            for finding in reversed(alarms)
            for link in completed(runs[finding.run or ""]).links
            if (link.a, link.b) in finding.links
        }
        links = (faulty.get((link.a, link.b, link.kind), link) for link in self.completed.links)
        return replace(self.completed, links=tuple(links))

    def _router_as_built(self) -> Router:
        built = as_built(self.completed)
        return self.router if built == self.completed else Router(built, self.snapshot.chosen_gpus)


def view_model_to_share(snapshot: Snapshot, *, redact: bool) -> ViewModel:
    view_model = ViewModel(snapshot)  # first, since it checks what it is given
    return ViewModel(redacted(snapshot)) if redact else view_model
