"""Commands that a launcher starts once in each rank, as `mpiexec -n 8 gpuexplorer run` does."""

import os
from typing import TYPE_CHECKING

import typer

from gpuexplorer.cli.options import is_model
from gpuexplorer.core.errors import ExplorerError

if TYPE_CHECKING:
    from gpuexplorer.engine.connection import Connection


def join_job(
    machine: str | None, faults: list[str] | None, ranks: int | None, launcher: str | None, *, alone: bool
) -> "Connection | None":
    """In rank 0 of a job, the connection to its ranks; the others serve it and never return. None outside a job."""
    from gpuexplorer.drivers.launch_environment import launched_as

    rank, size = launched_as() or (0, 1)
    if size == 1 or alone:
        return None
    clash = launcher is not None or ranks not in (None, size)
    if clash or faults or is_model(machine):  # no ranks are needed, and one answer is enough
        if rank:
            raise typer.Exit
        if clash:
            raise ExplorerError(f"A launcher has already started {size} ranks. Leave out --ranks and --launcher.")
        return None
    if rank:
        from gpuexplorer.engine.ranks.monitor import monitor_command

        command = monitor_command(size, uses_stderr=False)
        os.execv(command[0], command)
    from gpuexplorer.engine.connection import open_surrounding_job

    return open_surrounding_job(machine, size)
