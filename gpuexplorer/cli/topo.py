"""`gpuexplorer topo`."""

from typing import Annotated

import typer

from gpuexplorer.cli.job import join_job
from gpuexplorer.cli.terminal import (
    AloneOption,
    FaultsOption,
    LauncherOption,
    MachineOption,
    RanksOption,
    refuse_files_with_machine,
    show,
    stdout,
)
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.views.text.tables import plain


def topo(
    files: Annotated[list[str] | None, typer.Argument(help="Saved runs or other tools' output; - is stdin.")] = None,
    machine: MachineOption = None,
    faults: FaultsOption = None,
    ranks: RanksOption = None,
    launcher: LauncherOption = None,
    alone: AloneOption = False,
) -> None:
    """Show the GPUs, their links and their peer access: of this machine, a model, or files."""
    from gpuexplorer.engine.connection import open_connection
    from gpuexplorer.views.text.topology import topology_tables

    refuse_files_with_machine(files, machine, faults)
    if files and (ranks is not None or launcher is not None):
        raise ExplorerError("Give files or --ranks, not both.")
    if files:
        from gpuexplorer.formats.loading import load_arguments

        snapshot = load_arguments(files)
        topology, notes = snapshot.topology, snapshot.notes
        heading = ", ".join(dict.fromkeys(f"{source.label} ({source.origin})" for source in snapshot.sources))
    else:
        surrounding = join_job(machine, faults, ranks, launcher, alone=alone)
        with surrounding or open_connection(machine, faults or (), ranks, launcher) as connection:
            topology, notes = connection.topology, tuple(filter(None, [connection.no_gpu_reason]))
            heading = f"{connection.label} ({connection.origin})"
    console = stdout()
    show(console, [plain(heading, "bold"), "", *topology_tables(topology, console.width), *map(plain, notes)])
