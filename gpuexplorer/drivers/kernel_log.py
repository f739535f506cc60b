"""The NVIDIA driver's error reports in a kernel log, whatever stands before them on each line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from gpuexplorer.core.bus_ids import bus_id
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.health import EventKind, KernelEvent

MAX_EVENTS = 4096  # distinct ones; a rack whose every link has failed logs a third of this
FALLEN_OFF_THE_BUS = 79

_ADDRESS = r"(?:PCI:)?([0-9a-fA-F]{1,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.[0-7])?"
_MARK = re.compile(
    r"NVRM: {0,3}(?:Xid|GPU [0-9aB]|RmInit|loading)|SXid \(|Linux version [0-9]\S{0,80} \(|-- (?:Reboot|Boot \w+) --"
)
_XID = re.compile(rf"(?:NVRM: +|(S))Xid +\({_ADDRESS}[^)]{{0,40}}\): +([0-9]{{1,5}}),")
_CAUSE = re.compile(r"caused by previous Xid ([0-9]{1,3})\b")
_LINK = re.compile(r"(?<![A-Za-z])[Ll]ink ([0-9]{1,2})\b")
_FATAL = re.compile(r"\b(non-?)?fatal\b", re.IGNORECASE)
_IDENTITY = re.compile(rf"GPU at {_ADDRESS}: (GPU-[0-9a-f-]{{36}})")
_SERIAL = re.compile(r"GPU Board Serial Number: ([0-9]{8,20})")
_FAILURE = re.compile(rf"GPU (?:at )?{_ADDRESS}:? (?:(RmInitAdapter failed)|(?:GPU )?has fallen off the bus)")
_SINCE_BOOT = re.compile(r"\[ {0,8}([0-9]{1,10}\.[0-9]{6})\]|^[0-9]{1,4},[0-9]{1,19},([0-9]{1,19}),")
_PREEMPTIVE_CLEANUP, _RECOVERY_ACTION_CHANGED = 45, 154
_LINK_XIDS = frozenset({74, *range(144, 151)})
_LONGEST_CHARS = 400

_Key = tuple[EventKind, str, int, int | None, bool | None]


def driver_lines(text: str) -> Iterator[tuple[str, str]]:
    """Each line that may matter, as what stands before the driver's message, and the message."""
    for mark in _MARK.finditer(text):
        start = mark.start()
        before = text[max(start - _LONGEST_CHARS, 0) : start].rpartition("\n")[2]
        yield before, text[start : start + _LONGEST_CHARS].partition("\n")[0]


@dataclass
class _Tally:
    count: int = 0
    load: int = 0
    before: str = ""


class KernelLog:
    """Fed the lines of one host, the oldest first."""

    def __init__(self) -> None:
        self._tallies: dict[_Key, _Tally] = {}
        self._uuids: dict[str, str] = {}
        self._serials: dict[str, str] = {}
        self._last_named = ""
        self._loads = 0
        self.damaged_lines = 0

    def feed_text(self, text: str) -> None:
        for before, message in driver_lines(text):
            self.feed(before, message)

    def feed(self, before: str, message: str) -> None:
        if xid := _XID.match(message):
            for key in _keys(xid, message[xid.end() :]):
                self._count(key, before)
        elif failure := _FAILURE.search(message):
            kind, code = (EventKind.INIT_FAILED, 0) if failure[2] else (EventKind.XID, FALLEN_OFF_THE_BUS)
            key = kind, _address(failure[1]), code, None, None
            # A GPU that falls off the bus while in use gets both an Xid and this line.
            self._count(key, before, repeats=not failure[2] and key in self._tallies)
        elif identity := _IDENTITY.search(message):
            self._last_named = _address(identity[1])
            self._uuids[self._last_named] = identity[2]
        elif serial := _SERIAL.search(message):
            self._serials[self._last_named] = serial[1]
        elif "Xid" in message[:12]:
            self.damaged_lines += 1
        elif "loading NVIDIA" in message or not message.startswith("NVRM"):
            self._loads += 1

    def events(self, uptime_s: float | None = None) -> tuple[KernelEvent, ...]:
        """With the present time since boot, they get their age."""
        return tuple(
            KernelEvent(
                *key,
                count=tally.count,
                uuid=self._uuids.get(key[1]),
                serial=self._serials.get(key[1]),
                before_reload=tally.load < self._loads,
                age_s=_age_s(tally.before, uptime_s),
            )
            for key, tally in self._tallies.items()
        )

    def _count(self, key: _Key, before: str, *, repeats: bool = False) -> None:
        if (tally := self._tallies.get(key)) is None:
            if len(self._tallies) == MAX_EVENTS:
                raise ExplorerError(
                    f"The kernel log has more than {MAX_EVENTS:,} different errors, which is the limit."
                )
            tally = self._tallies[key] = _Tally()
        tally.count += not repeats
        tally.load, tally.before = self._loads, before


def _keys(xid: re.Match[str], details: str) -> Iterator[_Key]:
    kind, address, code = EventKind.SXID if xid[1] else EventKind.XID, _address(xid[2]), int(xid[3])
    if kind is EventKind.SXID or code in _LINK_XIDS:
        details = details.partition(", name=")[2].partition(", ")[2] or details  # a process may have any name
        link, fatal = _LINK.search(details), _FATAL.search(details)
        if fatal or kind is EventKind.XID:  # an SXid's further lines only dump registers
            yield kind, address, code, int(link[1]) if link else None, not fatal[1] if fatal else None
    elif code == _PREEMPTIVE_CLEANUP and (cause := _CAUSE.search(details)):
        yield kind, address, int(cause[1]), None, None  # its own line may have been cut off
    elif not (code == _RECOVERY_ACTION_CHANGED and details.rstrip().endswith("(None)")):
        yield kind, address, code, None, None


@lru_cache(maxsize=MAX_EVENTS)
def _address(text: str) -> str:
    return bus_id(text) or text


def _age_s(before: str, uptime_s: float | None) -> float | None:
    if uptime_s is None or not (stamp := _SINCE_BOOT.search(before)):
        return None
    return float(round(max(uptime_s - (float(stamp[1]) if stamp[1] else int(stamp[2]) / 1e6), 0)))
