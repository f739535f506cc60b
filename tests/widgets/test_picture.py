"""The picture that stands in for a dashboard."""

import pytest

from gpuexplorer.views.panels import PANELS
from tests.views.snapshots import MARKUP, marked_up
from tests.views.test_figures import words_in

WORDS = {
    "findings": "No fault found",
    "summary": "Latency to the host",
    "results": "Median",
    "topology": "NUMA 0",
    "heatmap": "Latency within one GPU, by working set",
    "curves": "Bandwidth by size",
    "inside": "Memory hierarchy",
    "collectives": "Bus bandwidth among 8 GPUs",
    "advice": "Time by size",
    "method": "pinned host memory.",
}


def picture(driver):
    return " ".join(filter(None, words_in(driver.explorer._repr_mimebundle_()[0]["image/svg+xml"])))


@pytest.mark.parametrize("name", [name for name, panel in PANELS.items() if not panel.needs_kernel])
def test_it_has_the_panels_that_were_asked_for(drive, name):
    words = picture(drive("dgx-h100" if name == "collectives" else "h100", panels=name))
    assert WORDS[name] in words
    assert not any(WORDS[other] in words for other in ("findings", "curves", "inside", "advice") if other != name)


def test_names_stay_text(drive):
    assert MARKUP in picture(drive(marked_up(), panels=list(PANELS)))
