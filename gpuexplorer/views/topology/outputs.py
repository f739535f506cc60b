"""The two forms of the drawing: data for the page, and an image that stands alone."""

import re
from typing import Any

from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import counted
from gpuexplorer.views.frontend import FRONTEND
from gpuexplorer.views.topology.facts import machine_facts, part_facts
from gpuexplorer.views.topology.layered import layered_scene
from gpuexplorer.views.topology.legend import drawing_key, legend
from gpuexplorer.views.topology.markup import element, image, rectangle, text, tooltip
from gpuexplorer.views.topology.matrix import Matrix
from gpuexplorer.views.topology.painting import Painter
from gpuexplorer.views.topology.scene import Rect, Scene, around
from gpuexplorer.views.topology.section import Section
from gpuexplorer.views.topology.trays import Tray, fold, tray_scene

_MARGIN, _LEAST_WIDTH = 10, 440
_WIDEST_BESIDE_MATRIX = 1400
_END_OF_DRAWING_STYLES = "/* The page around the drawing. */"


def topology_payload(topology: Topology) -> dict[str, Any]:
    """Everything that `mountTopology` shows of a completed topology, ready for JSON."""
    scene, trays = _overview(topology)
    tray_scenes = [layered_scene(tray.section) for tray in trays]
    boxes = {box.key: box for each in (scene, *tray_scenes) for box in each.boxes}
    tray_parts = {frame.tray: frame.parts for frame in scene.frames}
    matrix = Matrix(topology) if len(topology.gpus) > 1 else None
    return {
        "svg": _page_image(topology, scene),
        "trays": [
            {"title": tray.title, "parts": list(tray_parts[tray.index]), "svg": _page_image(topology, opened)}
            for tray, opened in zip(trays, tray_scenes, strict=True)
        ],
        "folds": {key: list(box.parts) for key, box in boxes.items() if len(box.parts) > 1},
        "ends": [gpu.id for gpu in topology.gpus] + [node.id for node in topology.numa_nodes],
        "facts": {
            key: part_facts(topology, [topology.parts[part] for part in box.parts]) for key, box in boxes.items()
        },
        "machine": machine_facts(topology),
        "matrix": matrix and {"svg": image("image", matrix.bounds, *matrix.elements), **matrix.described()},
    }


def topology_svg(topology: Topology) -> str:
    """A completed topology and its peer-access matrix as one SVG file that needs nothing else."""
    elements, bounds = _drawing(topology, _overview(topology)[0])
    if len(topology.gpus) > 1:
        matrix, beside = Matrix(topology), bounds.width <= _WIDEST_BESIDE_MATRIX
        left, top = (bounds.right + 14, bounds.y + 34) if beside else (bounds.x + _MARGIN, bounds.bottom + 34)
        heading = text("title", "Peer access", 0, -14, 17, "start")
        elements.append(element("g", "", heading, *matrix.elements, transform=f"translate({left:g} {top:g})"))
        bounds = around([bounds, Rect(left, top, matrix.bounds.width, matrix.bounds.height).grown(_MARGIN)])
    title = tooltip(f"Topology of a machine with {counted(len(topology.gpus), 'GPU')}")
    style = element("style", "", _drawing_styles())
    return image("image static", bounds, title, style, rectangle("paper", bounds, 8), *elements, role="img")


def _overview(topology: Topology) -> tuple[Scene, list[Tray]]:
    whole = Section.whole(topology)
    trays = fold(whole)
    return tray_scene(whole, trays) if trays else layered_scene(whole), trays


def _page_image(topology: Topology, scene: Scene) -> str:
    elements, bounds = _drawing(topology, scene)
    return image("image", bounds, *elements)


def _drawing(topology: Topology, scene: Scene) -> tuple[list[str], Rect]:
    if not scene.boxes:
        notice = text("subtitle", "The source says nothing of the machine's parts.", _LEAST_WIDTH / 2, 30, 15)
        return [notice], Rect(0, 0, _LEAST_WIDTH, 60)
    painter, drawn = Painter(topology, scene), scene.bounds()
    width = max(drawn.width, _LEAST_WIDTH)
    left = drawn.centre[0] - width / 2
    key, bottom = legend(drawing_key(painter), left, drawn.bottom + 14, width, centred=True)
    return [*painter.elements, key], Rect(left, drawn.y, width, bottom - drawn.y).grown(_MARGIN)


def _drawing_styles() -> str:
    """The page's own rules, each colour stated plainly first for converters that know no CSS variables."""
    styles = (FRONTEND / "topology.css").read_text(encoding="utf-8").partition(_END_OF_DRAWING_STYLES)[0]
    styles = re.sub(r"/\*.*?\*/", "", styles, flags=re.DOTALL)
    return " ".join(re.sub(r"([\w-]+): var\([\w-]+, ([^)]+)\);", r"\1: \2; \g<0>", styles).split())
