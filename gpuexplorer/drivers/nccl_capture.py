"""Having NCCL log its choices to a file of ours. It has no call that tells them."""

import os
import tempfile
from functools import cache

from gpuexplorer.drivers.nccl_log import NcclLog, is_of_interest


class CapturedLog:
    """NCCL reads these settings once, at its first call. A user's own log file is left to them, and is not read."""

    def __init__(self) -> None:
        self._log = NcclLog()
        self._log.feed_environment(os.environ)
        # It has no name, so a process that is killed leaves nothing behind.
        self._file = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 - NCCL writes until the process ends
        if not os.environ.get("NCCL_DEBUG_FILE"):
            path = f"/proc/self/fd/{self._file.fileno()}"
            os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,ENV", NCCL_DEBUG_FILE=path)

    def read(self) -> NcclLog:
        """With the lines that were written since the last call."""
        for line in filter(is_of_interest, self._file.read().splitlines()):
            self._log.feed(line)
        return self._log


@cache
def captured_log() -> CapturedLog:
    """For a worker or a rank only, since it changes the process's environment."""
    return CapturedLog()
