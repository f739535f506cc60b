"""`gpuexplorer topo`."""

from typing import Annotated

import typer

from gpuexplorer.cli.terminal import FaultsOption, MachineOption, show, stdout
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.views.text.tables import plain


def topo(
    files: Annotated[list[str] | None, typer.Argument(help="Saved runs or other tools' output; - is stdin.")] = None,
    machine: MachineOption = None,
    faults: FaultsOption = None,
) -> None:
    """Show the GPUs, their links and their peer access: of this machine, a model, or files."""
    from gpuexplorer.engine.connection import open_connection
    from gpuexplorer.views.text.topology import topology_tables

    if files and (machine or faults):
        raise ExplorerError("Give files or --machine, not both.")
    if files:
        from gpuexplorer.formats.loading import load_arguments

        snapshot = load_arguments(files)
        topology, notes = snapshot.topology, snapshot.notes
        heading = ", ".join(dict.fromkeys(f"{source.label} ({source.origin})" for source in snapshot.sources))
    else:
        with open_connection(machine, faults or ()) as connection:
            topology, notes = connection.topology, tuple(filter(None, [connection.no_gpu_reason]))
            heading = f"{connection.label} ({connection.origin})"
    console = stdout()
    show(console, [plain(heading, "bold"), "", *topology_tables(topology, console.width), *map(plain, notes)])
