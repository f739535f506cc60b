"""Reading nvidia-bug-report.log, whose sections each start with a rule and the command that they ran."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from gpuexplorer.core.health import distinct_events
from gpuexplorer.core.snapshot import Reading
from gpuexplorer.drivers.kernel_log import KernelLog
from gpuexplorer.formats.kernel_log import log_reading

MARK = "Start of NVIDIA bug report log file"

_RULE = re.compile(r"^_{40,60}$", re.MULTILINE)
_OF_A_TOOL = re.compile(r"\s*+\S{0,99}?\b(?:lspci|nvidia-smi|ibstat|ibv_devinfo)\b(?! is| not)")
_OF_THE_KERNEL = re.compile(r"\s*+(?:dmesg:|Scanning kernel log files)")
_LOG_TITLE = re.compile(r"^ {0,4}(/\S{1,99}|journalctl -b -[0-9]|dmesg):$", re.MULTILINE)
_THIS_BOOT = ("dmesg", "journalctl -b -0")
_HEX_DUMP = re.compile(r"^[0-9a-f]{2,3}:(?: [0-9a-f]{2}){16}\n", re.MULTILINE)


def tools_output(report: str) -> str:
    """The rest holds a desktop's logs and settings, which only look like other tools' output."""
    sections = (section for section in _RULE.split(report) if _OF_A_TOOL.match(section))
    return _HEX_DUMP.sub("", "\n".join(sections))


def read_kernel_logs(report: str, label: str) -> Iterator[Reading]:
    """It holds several logs, which overlap and span boots."""
    logs: dict[str, KernelLog] = {}
    for section in filter(_OF_THE_KERNEL.match, _RULE.split(report)):
        pieces = _LOG_TITLE.split(section)
        for title, text in zip(pieces[1::2], pieces[2::2], strict=True):
            if text.strip().count("\n") or "Xid (" in text:  # any other lone line says that the log is empty or locked
                logs.setdefault(title, KernelLog()).feed_text(text)
    knows_this_boot = any(title in logs for title in _THIS_BOOT)
    events = (
        replace(event, before_reload=True) if knows_this_boot and title not in _THIS_BOOT else event
        for title, log in logs.items()
        for event in log.events()
    )
    if logs:
        yield log_reading(label, distinct_events(events), 0)
