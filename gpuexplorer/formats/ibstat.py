"""Reading the state of RDMA ports from ibstat, ibstatus and ibv_devinfo."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.parts import Nic, PortState
from gpuexplorer.core.snapshot import Reading
from gpuexplorer.core.topology import Topology
from gpuexplorer.formats.reading import partial_reading, quoted

MAX_ADAPTERS = 1024

_ADAPTER = re.compile(
    r"(?:CA:? |Infiniband device |(hca_id): ?)['\u2018]?([A-Za-z][\w.-]{0,39})['\u2019]?(?: port ([0-9]{1,3}) status:)?"
)
_ENTRY = re.compile(r"([A-Za-z_ ]{1,20}): (.{1,60})")
_FIELDS = {
    "state": "state",
    "physical state": "physical",
    "phys state": "physical",
    "phys_state": "physical",
    "rate": "rate",
    "active_width": "width",
    "active_speed": "lane_rate",
    "link layer": "layer",
    "link_layer": "layer",
}
_STATE = re.compile(r"(?:[0-9]: |PORT_)?(?:active|down|init|armed)", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]{1,4}(?:\.[0-9]{1,4})?")
_FIRMWARE = re.compile(r"[0-9]{1,4}(?:\.[0-9]{1,4}){2,3}")
_WHOLE = "Give the whole output of `ibstat`."


@dataclass
class _Adapter:
    name: str
    tool: str
    chip: str | None = None
    firmware_version: str | None = None
    ports: list[dict[str, str]] = field(default_factory=list)

    def feed(self, label: str, value: str) -> None:
        if label in ("ca type", "vendor_part_id"):
            self.chip = f"MT{value}" if value.isdecimal() else quoted(value)
        elif label in ("firmware version", "fw_ver"):
            self.firmware_version = value if _FIRMWARE.fullmatch(value) else None
        elif label == "state":
            self.ports += [{"state": value}] if _STATE.match(value) else []
        elif label in _FIELDS and self.ports:
            self.ports[-1].setdefault(_FIELDS[label], value)

    def nic(self) -> Nic:
        """As its best port. The rate of a port that is down is a placeholder."""
        states = [PortState.of(port["state"], port.get("physical", "")) for port in self.ports]
        state, port = min(zip(states, self.ports, strict=True), key=lambda each: each[0] is not PortState.ACTIVE)
        rate, width, lane_rate = (_number(port.get(name, "")) for name in ("rate", "width", "lane_rate"))
        return Nic(
            self.name,
            self.name,
            rate_gbit=(rate or width * lane_rate or None) if state is PortState.ACTIVE else None,
            down=state is not PortState.ACTIVE,
            rdma=True,
            port_state=state,
            infiniband=port["layer"] in ("InfiniBand", "IB") if "layer" in port else None,
            chip=self.chip,
            firmware_version=self.firmware_version,
        )


def read_ibstat(lines: Sequence[str], label: str) -> Iterator[Reading]:
    outputs: list[dict[str, _Adapter]] = [{}]
    current = headless = _Adapter("", "")
    for line in (" ".join(line.split()) for line in lines):
        if header := _ADAPTER.fullmatch(line):
            if int(header[3] or 1) == 1 or header[2] != current.name:  # ibstatus has a header for each port
                outputs += [{}] if header[2] in outputs[-1] else []
                current = outputs[-1][header[2]] = _Adapter(header[2], "ibv_devinfo" if header[1] else "ibstat")
        elif entry := _ENTRY.fullmatch(line):
            current.feed(entry[1].lower(), entry[2])
    aborted = [f"ibstat stopped early: {quoted(line)}" for line in lines if "ibpanic:" in line][:1]
    for output in outputs:
        if len(output) > MAX_ADAPTERS:
            raise ExplorerError(f"It has more than {MAX_ADAPTERS:,} adapters, which is the limit.")
        if adapters := [each for each in output.values() if each.ports]:
            topology = Topology(nics=tuple(each.nic() for each in adapters))
            yield partial_reading(label, adapters[0].tool, topology, gaps=aborted)
    if ports := [port for port in headless.ports if len(port) > 1]:
        down = any(PortState.of(port["state"], "") is not PortState.ACTIVE for port in ports)
        words = [f"Some ports' lines do not name their adapter. {_WHOLE}"]
        yield partial_reading(label, "ibstat", Topology(), notes=words, gaps=words * down)


def _number(text: str) -> float:
    return float(number[0]) if (number := _NUMBER.match(text)) else 0.0
