"""The PCI functions in lspci's listing, at any verbosity."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpuexplorer.core.bus_ids import bus_id
from gpuexplorer.core.units import KIB
from gpuexplorer.formats.device_trees import link_width
from gpuexplorer.routing.hardware import PCIE_GENERATIONS_BY_GT_PER_S

_HEADER = re.compile(r"((?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])\s+([^:]{3,80}): (.{1,300})")
_SECONDARY_BUS = re.compile(r"Bus:\s+primary=\w\w, secondary=([0-9a-f]{2})")
_LINK = re.compile(
    r"Lnk(Cap|Sta):.{0,20}?Speed ([0-9.]{1,4}GT/s|\w{1,9})[^,]{0,20}, Width x([0-9]{1,3})( \(downgraded)?"
)
_FASTEST = re.compile(r"LnkCap2:\s+Supported Link Speeds: 2\.5-([0-9]{1,2}GT/s)")
_PORT_TYPE = re.compile(r"Express (?:\(v[0-9]\) )?(Root|Upstream|Downstream) Port")
_NUMA_NODE = re.compile(r"NUMA node:? ([0-9]{1,4})")
_BAR1 = re.compile(r"Region [12]: Memory at \S{1,20} \(64-bit, prefetchable\).{0,30}\[size=([0-9]{1,4})([KMGT])\]")
_REDIRECT = re.compile(r"(?:Req|Cmplt)Redir\+")


@dataclass
class LinkState:
    generation: int | None
    width: int | None


@dataclass
class PciFunction:
    address: str
    kind: str = ""  # lspci's class, which a tree lacks
    name: str = ""
    secondary_bus: str | None = None  # of a bridge, with its domain: 0000:3b
    is_root_port: bool | None = None
    numa_node: int | None = None
    capable: LinkState | None = None
    trained: LinkState | None = None
    redirects: bool | None = None
    bar1_bytes: int | None = None
    lost: bool = False

    @property
    def bus(self) -> str:
        return self.address.rpartition(":")[0]

    def feed(self, line: str) -> bool:
        """False for a line that this function already has, as where grep has dropped the headers between."""
        if link := _LINK.search(line):
            field_name = "capable" if link[1] == "Cap" else "trained"
            if getattr(self, field_name):
                return False
            setattr(self, field_name, LinkState(_generation(link[2]), link_width(int(link[3]))))
        elif "ACSCtl:" in line:
            if self.redirects is not None:
                return False
            self.redirects = bool(_REDIRECT.search(line))
        elif (fastest := _FASTEST.search(line)) and self.capable:  # an idle GPU may lower LnkCap itself
            self.capable.generation = _generation(fastest[1])
        elif bus := _SECONDARY_BUS.search(line):
            self.secondary_bus = f"{self.address.partition(':')[0]}:{bus[1]}" if int(bus[1], 16) else None
        elif port := _PORT_TYPE.search(line):
            self.is_root_port = port[1] == "Root"
        elif node := _NUMA_NODE.search(line):
            self.numa_node = int(node[1])
        elif bar := _BAR1.search(line):
            self.bar1_bytes = self.bar1_bytes or int(bar[1]) * KIB ** ("KMGT".index(bar[2]) + 1)
        elif "Unknown header type 7f" in line:
            self.lost = True
        return True


@dataclass
class Listing:
    functions: dict[str, PciFunction] = field(default_factory=dict)
    stray_faults: bool = False  # a line without its device shows a narrow link or ACS redirection
    stray_lines: bool = False
    denied: bool = False

    def add(self, function: PciFunction) -> None:
        """A later command's entry adds to an earlier one's."""
        known = self.functions.setdefault(function.address, function)
        for name, value in vars(function).items():
            if value is not None and not getattr(known, name):
                setattr(known, name, value)

    def add_strays(self, lines: Sequence[str]) -> None:
        capable_width = 0
        for line in lines:
            if link := _LINK.search(line):
                capable_width = int(link[3]) if link[1] == "Cap" else capable_width
                self.stray_faults |= int(link[3]) > 0 and (bool(link[4]) or int(link[3]) < capable_width)
            self.stray_faults |= "ACSCtl:" in line and bool(_REDIRECT.search(line))
            self.stray_lines |= bool(link) or "ACSCtl:" in line
            self.denied |= "<access denied>" in line


def listings(lines: Sequence[str]) -> Iterator[Listing]:
    """One for each time that the links were read."""
    listing = Listing()
    for function, strays in _entries(lines):
        if function:
            earlier = listing.functions.get(function.address)
            if earlier and earlier.trained and function.trained:
                yield listing
                listing = Listing()
            listing.add(function)
        listing.add_strays(strays)
    yield listing


def _entries(lines: Sequence[str]) -> Iterator[tuple[PciFunction | None, list[str]]]:
    function: PciFunction | None = None
    strays: list[str] = []
    for line in lines:
        header = _HEADER.match(line)
        if header or "lspci" in line:
            yield function, strays
            function, strays = _function(header) if header else None, []
        elif "<access denied>" in line or not (function and function.feed(line)):
            strays.append(line)
    yield function, strays


def _function(header: re.Match[str]) -> PciFunction:
    return PciFunction(bus_id(header[1], 0) or "", header[2], header[3], lost="(rev ff)" in header[3])


def _generation(speed: str) -> int | None:
    return PCIE_GENERATIONS_BY_GT_PER_S.get(speed.removesuffix("GT/s"))
