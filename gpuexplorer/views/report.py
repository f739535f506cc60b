"""One HTML file that opens offline, with the dashboard's own front end and the snapshot inside."""

import base64
import gzip
import os
from functools import cache

import msgspec

from gpuexplorer.core.files import write_atomically
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.views import frontend, sketches
from gpuexplorer.views.journal import Journal
from gpuexplorer.views.markdown import markdown_of
from gpuexplorer.views.panels import REPORT, find_panels, scene
from gpuexplorer.views.survey import survey_to_share
from gpuexplorer.views.templating import render
from gpuexplorer.views.words import snapshot_title


def report(snapshot: Snapshot, path: str | os.PathLike[str], *, redact: bool = False) -> None:
    """Write the report, which `load` reads back. `redact` keeps only what is known to be safe."""
    write_atomically(path, report_html(snapshot, redact=redact).encode())


def report_html(snapshot: Snapshot, *, redact: bool = False) -> str:
    survey = survey_to_share(snapshot, redact=redact)
    journal = Journal(survey.completed)
    for chart in survey.charts:
        journal.add_chart(chart, code="")
    markdown = markdown_of(survey)
    view = {
        "modules": frontend.module_sources(),
        "scene": scene(survey, find_panels(REPORT)),
        "journal": msgspec.Raw(journal.since(0)),
        "markdown": markdown,
    }
    printed = [chart for chart in survey.charts if len(chart.cells) > 1 and chart.digest().middle is not None]
    return render(
        "report.html",
        title=snapshot_title(survey.snapshot),
        markdown=markdown,
        stylesheet=frontend.stylesheet(),
        loader=frontend.loader_source(),
        sketch_width=sketches.WIDTH,
        sketches=map(sketches.sketch_chart, printed),
        snapshot=_script_safe(survey.snapshot.to_json()),
        view=_packed(msgspec.json.encode(view)),
        plotly=_packed_plotly(),
    )


def _script_safe(json: bytes) -> str:
    return json.decode().replace("<", "\\u003c")


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, compresslevel=6, mtime=0)).decode()


@cache
def _packed_plotly() -> str:
    return _packed(frontend.plotly_source())
