"""Lays out the cube mesh of a DGX-1 as a cube, each GPU still under its own PCIe switch."""

from itertools import combinations
from math import atan2, dist

from gpuexplorer.views.topology.fabric import Pairs
from gpuexplorer.views.topology.scene import Frame, Point, Rect, Scene, Wire, around, between, line
from gpuexplorer.views.topology.section import Section
from gpuexplorer.views.topology.wording import link_label

# Four columns at these heights make a tilted square, and two such squares with level wires between them a cube.
_FACE_LEVELS = (1, 3, 0, 2)
_LEVEL_PITCH = 76
_ENOUGH_ROOM = 30


def gpu_drops(gpus: list[str], pairs: Pairs) -> dict[str, float]:
    """How far below their row the GPUs of a cube mesh sit, even one that has lost a link. Empty for other wiring."""
    left, right = gpus[:4], gpus[4:]
    across = [(a, b) for a, b in pairs if a in left and b in right]
    faces_are_meshes = all(sum(pair in pairs for pair in combinations(face, 2)) >= 5 for face in (left, right))
    matched = len({gpu for pair in across for gpu in pair}) == 2 * len(across)
    if len(gpus) != 8 or len(across) < 3 or not matched or not faces_are_meshes:
        return {}
    levels = dict(zip(left, _FACE_LEVELS, strict=True))
    levels |= {b: levels[a] for a, b in across}
    spare = set(_FACE_LEVELS) - {levels[b] for _, b in across}
    levels |= {gpu: spare.pop() for gpu in right if gpu not in levels}
    if any(
        (levels[right[b]] - levels[right[a]]) * (c - a) == (levels[right[c]] - levels[right[a]]) * (b - a)
        for a, b, c in combinations(range(4), 3)
    ):
        return {}  # three in a line: a wire would run through the middle one
    return {gpu: level * _LEVEL_PITCH for gpu, level in levels.items()}


def draw_cube(scene: Scene, section: Section, gpus: list[str], pairs: Pairs) -> None:
    rects = {gpu: rect for gpu, rect in scene.rects().items() if gpu in gpus}
    segments = {pair: (rects[pair[0]].centre, rects[pair[1]].centre) for pair in pairs}
    pcie_xs = [wire.middle[0] for wire in scene.wires if wire.label_beside and wire.middle[1] > _top(rects) - 30]
    drops = [((x, 0.0), (x, rect.y)) for x in pcie_xs for rect in rects.values() if rect.x <= x <= rect.right]
    for pair, links in pairs.items():
        obstacles = [*drops, *(segment for other, segment in segments.items() if other != pair)]
        spot = _clearest_spot(segments[pair], obstacles, list(rects.values()))
        scene.wires.append(Wire(tuple(links), line(*segments[pair]), spot, link_label(section.at(links))))
    for face in (gpus[:4], gpus[4:]):
        scene.shades.append(_outline([rects[gpu] for gpu in face]))
    whole = around(rects.values())
    scene.frames.append(Frame("cube", Rect(whole.x, whole.bottom, whole.width, 30), "NVLink cube mesh"))


def _top(rects: dict[str, Rect]) -> float:
    return min(rect.y for rect in rects.values())


def _outline(corners: list[Rect]) -> str:
    x, y = around(corners).centre
    return line(*sorted((rect.centre for rect in corners), key=lambda at: atan2(at[1] - y, at[0] - x))) + "Z"


def _clearest_spot(segment: tuple[Point, Point], obstacles: list[tuple[Point, Point]], boxes: list[Rect]) -> Point:
    """Where along a wire its label cannot be taken for another's: as near the middle as leaves room."""

    def room(spot: Point) -> float:
        to_boxes = (max(box.x - spot[0], spot[0] - box.right, box.y - spot[1], spot[1] - box.bottom) for box in boxes)
        return min(_ENOUGH_ROOM, *to_boxes, *(_distance(spot, *obstacle) for obstacle in obstacles))

    return max((between(*segment, 0.5 + step / 50) for step in sorted(range(-20, 21), key=abs)), key=room)


def _distance(spot: Point, start: Point, end: Point) -> float:
    along = (spot[0] - start[0]) * (end[0] - start[0]) + (spot[1] - start[1]) * (end[1] - start[1])
    return dist(spot, between(start, end, min(max(along / (dist(start, end) ** 2 or 1), 0), 1)))
