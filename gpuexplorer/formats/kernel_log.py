"""Reading Xids from dmesg, the journal and syslog."""

import re
from collections import defaultdict
from collections.abc import Iterator

from gpuexplorer.core.health import KernelEvent
from gpuexplorer.core.snapshot import Reading
from gpuexplorer.core.topology import Topology
from gpuexplorer.drivers.kernel_log import KernelLog, driver_lines
from gpuexplorer.formats.prefixes import host_sections
from gpuexplorer.formats.reading import on_host, partial_reading

TOOL = "kernel log"

_KERNELS_OWN = (
    r"NVRM: |kernel(?:\[0\])?: |kern {0,2}:|,[0-9]{6}[+-][0-9]{2}:?[0-9]{2} "
    r"|\[ {0,8}[0-9]{1,10}\.[0-9]{6}\] |\[\w{3} \w{3} [ 0-9]{2} [0-9:]{8} [0-9]{4}\] "
)
_KERNEL_LINE = re.compile(rf"^.{{0,120}}?(?:{_KERNELS_OWN})|^[0-9]{{1,3}},[0-9]{{1,19}},[0-9]{{1,19}},", re.MULTILINE)
_SYSLOG_LINE = re.compile(r"^.{0,30}[0-9]{2}:[0-9]{2}:[0-9]{2}\S{0,14} \S{1,64} \S{1,80}: ", re.MULTILINE)
_SYSLOG_HOST = re.compile(r":[0-9]{2}\S{0,14} ([A-Za-z][\w.-]{0,63}) kernel(?:\[0\])?: ")
_LAUNCHER_HOST = re.compile(r"[> ]{0,8}([a-z][\w-]{0,60}[0-9][\w.-]{0,60}|[0-9]{1,5}): ")
_DRIVER_SPOKE = re.compile(r"NVRM: |SXid \(|\] Linux version [0-9]|kernel: Linux version [0-9]")
_BENCHMARKS_WORDS = ("busbw", "NCCL INFO", "(column)", "P2P=")
_SAMPLE_CHARS = 1 << 16
_MOST_HOSTS = 1 << 14


def is_system_log(head: str) -> bool:
    """Whether a text starts as dmesg, the journal or syslog does."""
    return _is_mostly(_KERNEL_LINE, head) or _is_mostly(_SYSLOG_LINE, head)


def is_only_kernel_log(text: str) -> bool:
    samples = (text[at : at + _SAMPLE_CHARS] for at in (0, len(text) // 2, max(len(text) - _SAMPLE_CHARS, 0)))
    has_figures = any(word in text for word in _BENCHMARKS_WORDS)  # a logger may stamp their lines as the kernel does
    return not has_figures and all(_is_mostly(_KERNEL_LINE, sample) for sample in samples)


def _is_mostly(line: re.Pattern[str], sample: str) -> bool:
    return len(line.findall(sample)) > 0.8 * max(sample.count("\n"), 1)


def read_kernel_log(text: str, label: str, *, certain: bool = False) -> Iterator[Reading]:
    """One reading for each host. With `certain`, a log in which the driver says nothing counts too."""
    if not (certain or _DRIVER_SPOKE.search(text)):
        return
    logs: dict[str | None, KernelLog] = defaultdict(KernelLog)
    for section_host, section in host_sections(text):
        host = section_host
        for before, message in driver_lines(section):
            if message[0] != "-" and not section_host and len(logs) < _MOST_HOSTS:  # the journal's own marks name none
                named = _LAUNCHER_HOST.match(before) or _SYSLOG_HOST.search(before)
                host = named[1] if named and named[1] != "localhost" else None
            logs[host].feed(before, message)
    if len(logs) > 1 and None in logs and not (logs[None].events() or logs[None].damaged_lines):
        del logs[None]
    for host, log in (logs or {None: KernelLog()}).items():
        reading = log_reading(label, log.events(), log.damaged_lines)
        yield on_host(reading, host) if host else reading


def log_reading(label: str, events: tuple[KernelEvent, ...], damaged_lines: int) -> Reading:
    gaps = ["An Xid's line is cut off or damaged. Give the whole of `sudo dmesg | grep NVRM`."] * bool(damaged_lines)
    topology = Topology(kernel_events=events if events or not gaps else None)
    return partial_reading(label, TOOL, topology, gaps=gaps)
