"""Why a cell or a GPU has no figure, where that changes what it means."""

import re
from enum import StrEnum


class Cause(StrEnum):
    """Each value is a sentence that is recognised as itself."""

    NO_FABRIC = "The system is not yet initialized."
    EXCLUSIVE = "The device is busy or unavailable."
    NO_ROOM = "It ran out of memory."
    SOFTWARE = "Internal error, or a package that is missing."
    MULTICAST = "NVLS failed."


_PATTERNS = {
    Cause.NO_FABRIC: re.compile(r"not yet initiali[sz]ed|SYSTEM_NOT_READY|SystemNotReady|error 802\b", re.IGNORECASE),
    Cause.EXCLUSIVE: re.compile(r"busy or unavailable|DEVICES?_?UNAVAILABLE|error 46\b", re.IGNORECASE),
    Cause.NO_ROOM: re.compile(r"out.of.memory|too little free|smaller size", re.IGNORECASE),
    Cause.SOFTWARE: re.compile(
        r"NVRTC|Install the extra|kernels do not compile|Internal error|worker exited with status"
    ),
    Cause.MULTICAST: re.compile(r"(?<![\w-])nvls(?![\w-])", re.IGNORECASE),
}
NOT_THE_MACHINE = (Cause.NO_ROOM, Cause.SOFTWARE)  # the check could not run, which does not show a fault


def cause_of(reason: str | None) -> Cause | None:
    return next((cause for cause, pattern in _PATTERNS.items() if pattern.search(reason or "")), None)
