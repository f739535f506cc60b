"""What NCCL says that it chose, under NCCL_DEBUG=INFO, and the NCCL_* settings in its log or in a command."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuexplorer.core.collectives import NcclSetup

_MOST_SETTINGS = 64
_OF_INTEREST = re.compile(" via |set by env|Using|NVLS m| MNNVL |Connected all rings|NCCL version| nNodes ")
_FROM_ENVIRONMENT = re.compile(r"\b(NCCL_[A-Z0-9_]{1,60}) set by environment to (.{1,200}?)\.?$")
_IN_A_COMMAND = re.compile(r"""\b(NCCL_[A-Z0-9_]{1,60})=(?:'([^']{0,200})'|"([^"]{0,200})"|([^\s'";]{1,200}))""")
_NETWORK = re.compile(r"Using network (\S{1,40})")
_OVER_NETWORK = re.compile(r" via NET/([^/]{1,40})/\S{1,40}")
_NIC_PORT = re.compile(r"\[[0-9]{1,3}\](\w{1,40}:[0-9])/")
_VERSION = re.compile(r"NCCL version ([0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3})")
_NVLS = re.compile(r"NVLS multicast support is (not )?available")
_MNNVL = re.compile(r" MNNVL ([01])\b")
_NODES = re.compile(r" nNodes ([0-9]{1,9}) localRanks")
_WITHOUT_GPUDIRECT = re.compile(r"Connected all rings.{0,40} GDR 0")


def is_of_interest(line: str) -> bool:
    """A quick test, since a log can have millions of lines."""
    return bool(_OF_INTEREST.search(line))


@dataclass
class NcclLog:
    _logged: dict[str, str] = field(default_factory=dict)
    _commanded: dict[str, str] = field(default_factory=dict)
    _facts: dict[str, set[bool]] = field(default_factory=dict)
    _nic_counts: set[int] = field(default_factory=set)
    _version: str | None = None

    def feed_environment(self, environment: Mapping[str, str]) -> None:
        for name, value in environment.items():
            if name.startswith("NCCL_"):
                _keep(self._commanded, name, value)

    def feed_command(self, line: str) -> None:
        for name, *values in _IN_A_COMMAND.findall(line):
            _keep(self._commanded, name, "".join(values))

    def feed(self, line: str) -> None:
        if " via SHM" in line or " via P2P" in line:
            self._note("shm", " via SHM" in line)
        elif channel := _OVER_NETWORK.search(line):
            self._note("sockets", channel[1] == "Socket")
            self._note("gpudirect", "/GDRDMA" in line)
            self._note("networked", True)
        elif nodes := _NODES.search(line):
            self._note("networked", int(nodes[1]) > 1)
        elif setting := _FROM_ENVIRONMENT.search(line):
            _keep(self._logged, setting[1], setting[2])
        elif version := _VERSION.search(line):
            self._version = version[1]
        elif network := _NETWORK.search(line):
            self._note("sockets", network[1] == "Socket")
        elif "NET/IB : Using" in line and (ports := set(_NIC_PORT.findall(line))):
            self._nic_counts.add(len(ports))
        elif nvls := _NVLS.search(line):
            self._note("nvls", not nvls[1])
        elif mnnvl := _MNNVL.search(line):
            self._note("mnnvl", mnnvl[1] == "1")
        elif _WITHOUT_GPUDIRECT.search(line):
            self._note("gpudirect", False)

    def forget_communicators(self) -> None:
        """Keep only what NCCL logs once in a process."""
        self._facts.clear()

    def merged(self, other: "NcclLog") -> "NcclLog":
        """The log of both processes."""
        names = self._facts | other._facts
        return NcclLog(
            other._logged | self._logged,
            other._commanded | self._commanded,
            {name: self._facts.get(name, set()) | other._facts.get(name, set()) for name in names},
            self._nic_counts | other._nic_counts,
            self._version or other._version,
        )

    def setup(self, *, split: bool) -> NcclSetup | None:
        """None if nothing is known. The log overrides a command, whose settings may never have reached the ranks."""
        settings = self._commanded | self._logged
        some = {name: any(answers) for name, answers in self._facts.items()}
        every = {name: all(answers) for name, answers in self._facts.items()}
        setup = NcclSetup(
            shm=some.get("shm"),
            sockets=some.get("sockets"),
            nics=min(self._nic_counts, default=None),
            gpudirect=some.get("gpudirect"),  # before Ampere, a healthy node receives with it and sends without
            nvls=False if settings.get("NCCL_NVLS_ENABLE") == "0" else every.get("nvls"),
            mnnvl=some.get("mnnvl"),
            ring_only=settings.get("NCCL_ALGO", "").lower() == "ring",
            split=split,
            settings=dict(sorted(settings.items())),
            version=self._version,
            networked=some.get("networked"),
        )
        return None if setup == NcclSetup() else setup

    def _note(self, fact: str, answer: bool) -> None:
        self._facts.setdefault(fact, set()).add(answer)


def _keep(settings: dict[str, str], name: str, value: str) -> None:
    if not name.startswith("NCCL_DEBUG") and (name in settings or len(settings) < _MOST_SETTINGS):
        settings[name] = "".join(filter(str.isprintable, value))
