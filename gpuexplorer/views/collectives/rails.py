"""Hosts and their rails. A rail joins the NICs that have the same place in every host."""

from collections.abc import Iterator, Mapping, Sequence

from gpuexplorer.core.parts import Nic
from gpuexplorer.core.units import counted
from gpuexplorer.routing.nics import fastest_gbit, is_slow
from gpuexplorer.views.topology.markup import element, fitted, image, rectangle, text, tooltip
from gpuexplorer.views.topology.scene import Rect, line

_MOST_HOSTS, _MOST_RAILS = 8, 16
_NAME_WIDTH, _PITCH, _ROW_PITCH, _TOP = 76, 68, 54, 30
_NIC_WIDTH, _NIC_HEIGHT = 62, 34


def rails_image(hosts: Mapping[str, Sequence[Nic]]) -> str | None:
    """Of many hosts, those with a slow or a dead NIC are drawn first."""
    if not hosts:
        return None
    usual_gbit = fastest_gbit(nic for nics in hosts.values() for nic in nics)

    def is_faulty(nic: Nic) -> bool:
        return nic.down or is_slow(nic, usual_gbit)

    chosen = set(sorted(hosts, key=lambda host: not any(map(is_faulty, hosts[host])))[:_MOST_HOSTS])
    shown = {host: nics[:_MOST_RAILS] for host, nics in hosts.items() if host in chosen}
    rails = max(map(len, shown.values()))
    width, bottom = _NAME_WIDTH + rails * _PITCH + 4, _TOP + len(shown) * _ROW_PITCH
    frames, wires, boxes = [], [], []
    for rail in range(rails):
        x = _NAME_WIDTH + (rail + 0.5) * _PITCH
        wires += [
            text("subtitle", f"rail {rail}", x, 9, 13),
            element("g", "wire rail", element("path", "line", d=line((x, 20), (x, bottom - 2)), stroke_width=4)),
        ]
    for row, (host, nics) in enumerate(shown.items()):
        frame = Rect(0, _TOP + row * _ROW_PITCH, width, _NIC_HEIGHT + 10)
        name = text("caption", fitted(host, _NAME_WIDTH - 10, 14), 8, frame.centre[1], 14, "start")
        frames.append(element("g", "frame host", tooltip(host), rectangle("face", frame, 8), name))
        for rail, nic in enumerate(nics):
            rect = Rect(_NAME_WIDTH + (rail + 0.5) * _PITCH - _NIC_WIDTH / 2, frame.y + 5, _NIC_WIDTH, _NIC_HEIGHT)
            boxes.append(element("g", "box nic" + " ailing" * is_faulty(nic), *_nic(nic, rect)))
    if hidden := len(hosts) - len(shown):
        boxes.append(text("subtitle", f"and {counted(hidden, 'more host')}", width / 2, bottom + 10, 14))
    bounds = Rect(0, 0, width, bottom + 22 * bool(hidden)).grown(3)
    label = f"{counted(len(hosts), 'host')} joined by {counted(rails, 'rail')}"
    return image("image", bounds, *frames, *wires, *boxes, role="img", aria_label=label)


def _nic(nic: Nic, rect: Rect) -> Iterator[str]:
    x, y = rect.centre
    state = "down" if nic.down else f"{nic.rate_gbit:g} Gb/s" if nic.rate_gbit else ""
    yield from (rectangle("base", rect, 6), rectangle("face", rect, 6))
    yield text("title", fitted(nic.id, rect.width - 4, 13), x, y - 7 * bool(state), 13)
    yield text("subtitle", state, x, y + 8, 11)
