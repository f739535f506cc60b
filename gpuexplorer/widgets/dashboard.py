"""`explore`, its widget, and the requests that its front end makes."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, overload

import ipywidgets
import traitlets

from gpuexplorer.analysis.fleet.results import Fleet
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.engine.run import Run
from gpuexplorer.views.notebook_client import NotebookClient, notebook_client
from gpuexplorer.views.panels import Panel, default_panels, find_panels
from gpuexplorer.views.picture import snapshot_picture
from gpuexplorer.views.view_model import ViewModel
from gpuexplorer.widgets.controls import Controls
from gpuexplorer.widgets.downloads import download
from gpuexplorer.widgets.fleet import FleetExplorer
from gpuexplorer.widgets.lifetime import close_on_rerun
from gpuexplorer.widgets.recent import RecentStore
from gpuexplorer.widgets.screen import Screen
from gpuexplorer.widgets.session import Session
from gpuexplorer.widgets.source_menu import SourceMenu
from gpuexplorer.widgets.sources import FALLBACK_MODEL, DataSource, Explorable, data_source_of, named_source
from gpuexplorer.widgets.traffic import TrafficFeed
from gpuexplorer.widgets.uploads import UploadBuffer, read_uploads

_PICTURE_WAIT_S = 0.5  # long enough for a model's opening run to reach the static picture
_DEFAULT_PICTURE = ("findings", "summary", "topology", "heatmap")


@overload
def explore(source: Fleet) -> FleetExplorer: ...
@overload
def explore(source: Explorable = None, *, panels: str | Iterable[str] | None = None) -> "Explorer": ...
def explore(
    source: Explorable | Fleet = None, *, panels: str | Iterable[str] | None = None
) -> "Explorer | FleetExplorer":
    """The dashboard, as a widget.

    `source` is a machine, a run, a snapshot, a model's or a sample's name, a file, a list of files or a fleet. Without
    one it is this machine, or a model if there is no GPU. `panels` names the only panels to show, such as `"topology"`.
    """
    if isinstance(source, Fleet):
        if panels is not None:
            raise ExplorerError("`panels` chooses among one machine's panels. Leave it out for a fleet.")
        return FleetExplorer(source)
    chosen = None if panels is None else find_panels(panels)
    data_source = data_source_of(source)
    menu = SourceMenu(RecentStore.of_user() if notebook_client() is NotebookClient.JUPYTERLAB else None)
    if source is None and data_source.notice:
        host, data_source = data_source, named_source(FALLBACK_MODEL)
        host.release()
        menu.add(host)
        data_source.notice = f"{host.notice} This is a model; the source “{host.name}” measures your CPU and memory."
    return Explorer(data_source, menu, chosen, source if isinstance(source, Run) else None)


class Explorer(Controls):
    """A dashboard. It closes a machine that it opened, and leaves open one that it was given."""

    _screen = traitlets.Any().tag(sync=True, **ipywidgets.widget_serialization)

    def __init__(self, data_source: DataSource, menu: SourceMenu, panels: list[Panel] | None, run: Run | None) -> None:
        screen = Screen()
        self._panels, self._shows_own_run = panels, run is None
        self._uploads = UploadBuffer()
        self._traffic = TrafficFeed(lambda update: self.send({"type": "traffic", "update": update}))
        self._session = Session(screen, self, menu, data_source, panels)
        super().__init__(_screen=screen)
        self.on_msg(self._on_request)
        self._session.begin(run)
        close_on_rerun(self.close)

    @property
    def snapshot(self) -> Snapshot:
        """Everything measured or loaded for the source on screen."""
        return self._session.snapshot

    def close(self) -> None:
        """Remove the dashboard, and end its threads and its worker."""
        if self.comm is None:
            return
        self._traffic.close()
        self._session.release()
        super().close()
        self._screen.close()

    def __repr__(self) -> str:
        return f"<Explorer of {self.snapshot!r}>"

    def _static_bundle(self) -> dict[str, str]:
        if self._shows_own_run:
            self._session.wait(None if notebook_client() is NotebookClient.BATCH else _PICTURE_WAIT_S)
        return {"text/plain": repr(self), "image/svg+xml": self._picture()}

    def _picture(self) -> str:
        snapshot, view_model = self.snapshot, self._session.data_source.view_model
        if snapshot is not view_model.snapshot:
            view_model = ViewModel(snapshot, view_model)
        panels = self._panels or default_panels(_DEFAULT_PICTURE, snapshot)
        return snapshot_picture(view_model, [panel.name for panel in panels], (self.probe, self.series))

    def _on_request(self, _: object, request: dict[str, Any], buffers: list[memoryview]) -> None:
        session = self._session
        actions: dict[str, Callable[[], None]] = {
            "hello": lambda: self._greet(request),
            "open": lambda: session.open(request["name"]),
            "recall": lambda: session.recall(request["id"]),
            "forget": session.forget_recent,
            "model": session.model,
            "run": lambda: session.run(request["probes"], request["options"]),
            "cancel": session.cancel,
            "fault": lambda: session.toggle(request["name"]),
            "upload": lambda: self._uploads.receive(
                request["file"], request["name"], request["offset"], b"".join(buffers)
            ),
            "load": lambda: self._load(request),
            "export": lambda: self._export(request),
            "traffic": lambda: self._traffic.set_shown(request["shown"]),
            "dismiss": lambda: self._screen.show(error=None),
            "unseen": self._rest,
        }
        session.guarded(lambda: actions[request["type"]]())

    def _greet(self, request: dict[str, Any]) -> None:
        """A new view has opened."""
        self._screen.resend_missed(request["revisions"])
        self.send_state(["probe", "series", "selection"])
        self._session.use_recent(RecentStore.of_visitor(request["visitor"]))

    def _load(self, request: dict[str, Any]) -> None:
        uploads, add_to = self._uploads.take(), self._session.data_source if request["add"] else None
        read = partial(read_uploads, uploads, request["oversized"], pasted=request["pasted"], add_to=add_to)
        self._session.switch("Reading", read)

    def _export(self, request: dict[str, Any]) -> None:
        name, content = download(self.snapshot, request["ending"], redact=request["redact"])
        self.send({"type": "download", "ticket": request["ticket"], "name": name}, [content])

    def _rest(self) -> None:
        """The last view has gone, as when its cell is cleared or deleted."""
        self._traffic.set_shown(False)
        if self._shows_own_run:
            self._session.release()
