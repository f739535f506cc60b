"""One HTML file that opens offline, with the dashboard's own front end and the snapshot inside."""

import base64
import os

import msgspec

from gpuexplorer.analysis.fleet.results import Fleet
from gpuexplorer.analysis.redacted_fleet import redacted_fleet
from gpuexplorer.core.files import gzipped, write_atomically
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.units import MIB
from gpuexplorer.views import frontend, static_svg
from gpuexplorer.views.findings import opening_chart
from gpuexplorer.views.fleet.view import packed_view
from gpuexplorer.views.fleet_digest import fleet_title
from gpuexplorer.views.markdown import markdown_of, summary
from gpuexplorer.views.panels import REPORT, default_panels, scene
from gpuexplorer.views.templating import render
from gpuexplorer.views.update_log import UpdateLog
from gpuexplorer.views.view_model import view_model_to_share
from gpuexplorer.views.words import snapshot_title

_MOST_PLAIN_SNAPSHOT_BYTES = 3 * MIB  # a larger one is embedded gzipped


def report(snapshot: Snapshot | Fleet, path: str | os.PathLike[str], *, redact: bool = False) -> None:
    """Write the report of a fleet, or of a snapshot, which `load` reads back. `redact` keeps only what is safe."""
    if isinstance(snapshot, Fleet):
        html = _fleet_html(redacted_fleet(snapshot) if redact else snapshot)
    else:
        html = report_html(snapshot, redact=redact)
    write_atomically(path, html.encode())


def _fleet_html(fleet: Fleet) -> str:
    view = packed_view(fleet, modules=frontend.module_sources())
    return _page("fleet_report.html", fleet_title(fleet), summary(fleet), view, nodes=fleet.nodes)


def report_html(snapshot: Snapshot, *, redact: bool = False) -> str:
    view_model = view_model_to_share(snapshot, redact=redact)
    update_log = UpdateLog(view_model)
    for chart in view_model.charts:
        update_log.add_chart(chart, code="")
    markdown = markdown_of(view_model)
    view = {
        "modules": frontend.module_sources(),
        "scene": scene(view_model, default_panels(REPORT, snapshot)),
        "opening": opening_chart(view_model),
        "updates": msgspec.Raw(update_log.since(0)),
        "markdown": markdown,
    }
    printed = [chart for chart in view_model.charts if len(chart.cells) > 1 and chart.summary().middle is not None]
    json = view_model.snapshot.to_json()
    is_plain = len(json) <= _MOST_PLAIN_SNAPSHOT_BYTES
    return _page(
        "report.html",
        snapshot_title(view_model.snapshot),
        markdown,
        gzipped(msgspec.json.encode(view)),
        chart_width=static_svg.WIDTH,
        static_charts=map(static_svg.static_chart, printed),
        snapshot_type="json" if is_plain else "gzip",
        snapshot=json.decode().replace("<", "\\u003c") if is_plain else _base64(gzipped(json)),
        plotly=_base64(frontend.gzipped_plotly()),
    )


def _page(template: str, title: str, markdown: str, view: bytes, **more: object) -> str:
    shared = {"stylesheet": frontend.stylesheet(), "loader": frontend.loader_source()}
    return render(template, title=title, markdown=markdown, view=_base64(view), **shared, **more)


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
