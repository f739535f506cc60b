"""What a notebook shows for a fleet: plain HTML, which needs no kernel."""

from collections.abc import Sequence

from gpuexplorer.analysis.fleet.results import WORST_FIRST, Fleet, FleetFigure
from gpuexplorer.core.measurement import Status
from gpuexplorer.views import palette
from gpuexplorer.views.fleet_digest import digest_of
from gpuexplorer.views.templating import render

_MOST_NODES_DRAWN = 32


def fleet_bundle(fleet: Fleet) -> dict[str, str]:
    names = fleet.node_order if fleet.pairs and len(fleet.nodes) <= _MOST_NODES_DRAWN else []
    cells = {frozenset(pair.nodes): _cell(pair.figures) for pair in fleet.pairs if names and pair.figures}
    heatmap = [(row, [cells.get(frozenset((row, column))) for column in names]) for row in names]
    html = render("fleet.html", fleet=fleet, digest=digest_of(fleet), heatmap=heatmap, colours=palette.VERDICT_COLOURS)
    return {"text/plain": repr(fleet), "text/html": html}


def _cell(figures: Sequence[FleetFigure]) -> tuple[str, str, str]:
    """The fill, the ink and the mark of a pair's worst figure."""
    worst = min(figures, key=lambda each: (WORST_FIRST.index(each.verdict), each.gbps is not None, each.share or 1))
    if worst.gbps is None and worst.verdict != "unknown":
        fill, mark = palette.LOOKS[Status.FAILED]
    else:
        fill = (
            palette.colour_at(palette.SLOW_TO_FAST, worst.share) if worst.share else palette.LOOKS[palette.OFF_SCALE][0]
        )
        mark = {"pass": "", "unknown": "?"}.get(worst.verdict, "▼")
    return fill, palette.ink_on(fill), mark
