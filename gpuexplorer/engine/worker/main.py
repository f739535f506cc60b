"""The worker process."""

import os
import signal
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.engine.server import Server
from gpuexplorer.engine.wire import Heartbeat, write_heartbeat

if TYPE_CHECKING:
    from gpuexplorer.machines.machine import Machine


@cache
def open_machine(**options: Any) -> "Machine":
    """A supervisor names this function, so that only the worker pays for importing discovery."""
    from gpuexplorer.machines.local import open_local_machine

    return open_local_machine(**options)


def main(*, open_at_once: bool) -> None:
    # A scheduler signals every process of a job. The supervisor then stops this one, so that no cell is seen to fail.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    server = Server(lambda state: write_heartbeat(Heartbeat(state)))
    server.receive_requests(at_end=partial(os._exit, 0))
    if open_at_once:
        with suppress(ExplorerError):  # the request will raise it again
            open_machine(use_gpus=True)
    while True:
        server.reply(server.answer(*server.requests.get()))
