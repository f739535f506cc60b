"""This machine's kernel log."""

import os
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.health import KernelEvent
from gpuexplorer.core.topology import Topology
from gpuexplorer.drivers.kernel_log import KernelLog

_RECORD_BYTES = 8192


class Kmsg:
    """Each reading goes on from the last, so only the first costs time."""

    def __init__(self, root: Path) -> None:
        self._log = KernelLog()
        self._descriptor: int | None = None
        self._has_records = False
        with suppress(OSError):  # most systems let only root in, and a container has no such device
            self._descriptor = os.open(root / "dev/kmsg", os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            weakref.finalize(self, os.close, self._descriptor)

    def events(self) -> tuple[KernelEvent, ...] | None:
        """None if the log cannot be read."""
        text = self._new_records().decode(errors="replace")
        self._has_records |= bool(text)
        with suppress(ExplorerError):  # past the limit, there is enough to report
            self._log.feed_text(text)
        return self._log.events(time.monotonic()) if self._has_records else None

    def _new_records(self) -> bytes:
        records = []
        while self._descriptor is not None:
            try:
                record = os.read(self._descriptor, _RECORD_BYTES)
            except BrokenPipeError:  # the kernel has overwritten the next record
                continue
            except OSError:
                break
            if not record:
                break
            records.append(record)
        return b"".join(records)


def own_events(events: Iterable[KernelEvent], topology: Topology) -> tuple[KernelEvent, ...]:
    """A job that was given only some GPUs still sees the whole host's log."""
    addresses = {getattr(part, "bus_id", None) for part in topology.parts.values()}
    return tuple(event for event in events if not topology.gpus_hidden or event.bus_id in addresses)
