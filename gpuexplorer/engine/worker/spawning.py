"""Starting a worker process."""

import sys
from collections.abc import Mapping
from contextlib import suppress

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.engine.supervisor import Child, child_environment
from gpuexplorer.engine.worker import OPEN_AT_ONCE

_early: list[Child] = []


def spawn_early() -> None:
    """Start the next worker now, and let it open the drivers. If nothing takes it, it ends with this process."""
    with suppress(ExplorerError):  # the next try reports it
        _early.append(_spawn(child_environment(), OPEN_AT_ONCE))


def spawn_worker(environment: Mapping[str, str]) -> Child:
    return _early.pop() if _early else _spawn(environment)


def _spawn(environment: Mapping[str, str], *flags: str) -> Child:
    return Child("The worker", [sys.executable, "-P", "-m", "gpuexplorer.engine.worker", *flags], environment)
