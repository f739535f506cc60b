"""Turns a scene into SVG elements. The colours and dashes are in the style sheet, under the classes given here."""

import math
import re
from urllib.parse import quote

from gpuexplorer.core.parts import Gpu, LinkKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.routing.hardware import link_gbps
from gpuexplorer.views.topology.health import state_tag
from gpuexplorer.views.topology.markup import element, fitted, rectangle, text, text_width, tooltip
from gpuexplorer.views.topology.scene import Box, Frame, Rect, Scene, Wire
from gpuexplorer.views.topology.section import is_deduced
from gpuexplorer.views.topology.wording import LINK_NAMES, is_degraded, links_details, part_name, parts_name

_TITLE_SIZES = {"gpu": 23, "cpu": 20, "nvswitch": 17, "chip": 21, "small-chip": 13}
_SMALL_SIZE, _LABEL_SIZE = 14, 13
_CHIP_KINDS = {"chip": "gpu", "small-chip": "gpu", "cpu-chip": "cpu"}
_HAIRLINE, _THINNEST, _UNKNOWN_WIDTH, _WIDEST = 2.0, 3.0, 4.0, 9.0


class Painter:
    """Paints one scene, and remembers what its legend must explain."""

    def __init__(self, topology: Topology, scene: Scene) -> None:
        self._topology, self._scene = topology, scene
        self._most_gbps = max(map(self._gbps, scene.wires), default=0.0)
        self._most_nvlinks = max(map(self._nvlink_count, scene.wires), default=0.0)
        self._widest = max(4.0, _WIDEST - sum(wire.crowded for wire in scene.wires) / 8)
        self.link_kinds = [kind for kind in LINK_NAMES if any(self._kind(wire) is kind for wire in scene.wires)]
        self.has_widths = len({self._gbps(wire) for wire in scene.wires} - {0}) > 1
        self.has_degraded = any(map(is_degraded, topology.links))
        self.has_deduced = any(map(self._is_deduced, scene.boxes)) or any(
            wire.label and self._is_inferred(wire) for wire in scene.wires
        )
        reading_order = sorted(scene.boxes, key=lambda box: (box.rect.y, box.rect.x))
        self.elements = [
            *map(self._frame, scene.frames),
            *(element("path", "shade", d=path) for path in scene.shades),
            *map(self._wire, sorted(scene.wires, key=self._is_degraded)),
            *map(self._box, reading_order),
            *(self._label(wire) for wire in scene.wires if wire.label),
        ]

    def _kind(self, wire: Wire) -> LinkKind:
        return self._topology.links[wire.links[0]].kind

    def _gbps(self, wire: Wire) -> float:
        return sum(link_gbps(self._topology.links[index]) or 0 for index in wire.links) / wire.paths

    def _is_degraded(self, wire: Wire | Frame) -> bool:
        return any(is_degraded(self._topology.links[index]) for index in wire.links)

    def _is_inferred(self, wire: Wire) -> bool:
        return all(self._topology.links[index].inferred for index in wire.links)

    def _is_deduced(self, box: Box) -> bool:
        return is_deduced(self._topology, box.parts[0])

    def _nvlink_count(self, wire: Wire) -> float:
        links = (self._topology.links[index] for index in wire.links)
        return sum(link.width or 0 for link in links if link.kind is LinkKind.NVLINK) / wire.paths

    def _width(self, wire: Wire) -> float:
        if self._kind(wire) is LinkKind.ON_CHIP:
            return _HAIRLINE
        # Where the speed of one NVLink is unknown, their number still ranks the wires.
        for size, most in ((self._gbps(wire), self._most_gbps), (self._nvlink_count(wire), self._most_nvlinks)):
            if size > 0:
                return max(_THINNEST, self._widest * math.pow(size / most, 0.7))
        return min(_UNKNOWN_WIDTH, self._widest * 0.6)

    def _wire(self, wire: Wire) -> str:
        links, kind = [self._topology.links[index] for index in wire.links], self._kind(wire)
        ends = dict.fromkeys(end for link in links for end in (link.a, link.b))
        named = [part_name(self._topology.parts[end]) for end in ends] if len(ends) == 2 else []
        about = f"{LINK_NAMES[kind]}{', ' if named else ''}{' to '.join(named)}: {links_details(links)}"
        return element(
            "g",
            f"wire {kind}{' degraded' * self._is_degraded(wire)}{' crowded' * wire.crowded}",
            tooltip(about),
            stroke(kind, wire.path, self._width(wire)),
            data_links=_listed(wire.links),
            data_x=wire.middle[0],
            data_y=wire.middle[1],
            data_beside="" if wire.label_beside else None,
        )

    def _label(self, wire: Wire) -> str:
        (x, y), width = wire.middle, text_width(wire.label, _LABEL_SIZE) + 8
        x += width / 2 + 4 if wire.label_beside else 0
        classes = (
            f"label {self._kind(wire)}{' degraded' * self._is_degraded(wire)}{' deduced' * self._is_inferred(wire)}"
        )
        plate = "" if wire.label_beside else rectangle("plate", Rect(x - width / 2, y - 9, width, 18), 9)
        return element("g", classes, plate, text("", wire.label, x, y, _LABEL_SIZE), data_links=_listed(wire.links))

    def _box(self, box: Box) -> str:
        parts, rect = [self._topology.parts[part] for part in box.parts], box.rect
        size, (x, y) = _TITLE_SIZES.get(box.style, _SMALL_SIZE), rect.centre
        if box.style == "nic":
            size = max(11, min(size, int((rect.width - 4) / (text_width(box.title, 1) or 1))))
        radius = min(8, rect.height / 4)
        words = [text("title", fitted(box.title, rect.width - 4, size), x, y - 9 * bool(box.subtitle), size)]
        tag = state_tag(self._topology, parts[0]) if len(parts) == 1 else None
        if box.subtitle:
            words.append(
                text(
                    "subtitle",
                    fitted(tag or box.subtitle, rect.width - 8, _LABEL_SIZE, by_word=box.style == "gpu"),
                    x,
                    y + 15,
                    _LABEL_SIZE,
                )
            )
        first = parts[0]
        degraded = isinstance(first, Gpu) and bool(
            first.unusable or (box.style != "gpu" and any(map(is_degraded, self._topology.links_of(first.id))))
        )
        name = ", ".join(filter(None, [parts_name(parts), box.subtitle]))
        return element(
            "g",
            f"box {_CHIP_KINDS.get(box.style, box.style)}{' deduced' * self._is_deduced(box)}{' ailing' * degraded}",
            tooltip(name),
            rectangle("base", rect, radius),
            rectangle("face", rect, radius),
            *words,
            data_key=quote(box.key, safe=" ", errors="replace"),  # XML cannot carry every character of an id
        )

    def _frame(self, frame: Frame) -> str:
        rect, children = frame.rect, [rectangle("face", frame.rect, 8)]
        size = 16 if frame.style == "host" else _SMALL_SIZE if rect.width > 90 else 12
        y = rect.bottom - 15 if frame.style in ("board", "cube") else rect.y + (17 if frame.style == "host" else 12)
        if frame.title:
            # Hosts of one cluster share their domain, and differ at the end of what precedes it.
            name = re.sub(r"\.[A-Za-z].*", "", frame.title)
            title = fitted(name[::-1], rect.width - 8, size)[::-1]
            children += [text("caption", title, rect.centre[0], y, size)]
        if frame.tray is None:
            return element("g", f"frame {frame.style}", *children)
        children.insert(0, tooltip(frame.title))
        return element("g", "frame tray", *children, data_tray=frame.tray, data_links=_listed(frame.links))


def stroke(kind: LinkKind, path: str, width: float) -> str:
    """A wire's lines. Each kind has its own pattern, so that it can be told without colour."""
    width = min(width, 6) if kind is LinkKind.CPU else width  # larger dots would not fit between two CPUs
    dashes = {LinkKind.C2C: "9 3", LinkKind.CPU: f"0.1 {width * 1.6:.1f}"}.get(kind)
    outer = element("path", "line", d=path, stroke_width=width, stroke_dasharray=dashes)
    return outer + (element("path", "core", d=path, stroke_width=width * 0.3) if kind is LinkKind.PCIE else "")


def _listed(indices: tuple[int, ...]) -> str:
    return " ".join(map(str, indices))
