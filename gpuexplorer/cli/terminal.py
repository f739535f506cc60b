"""Where commands print, and the options that several share."""

from collections.abc import Iterable
from typing import Annotated

import typer
from rich.console import Console, RenderableType
from rich.text import Text

from gpuexplorer.core.errors import ExplorerError

_PIPE_WIDTH = 160

MachineOption = Annotated[
    str | None,
    typer.Option("--machine", "-m", metavar="NAME", help="A model's name or TOML file, or cuda, or host."),
]
FaultsOption = Annotated[
    list[str] | None,
    typer.Option("--fault", metavar="FAULT", help="Inject a fault into the model, such as pcie-width:gpu2:4."),
]
RanksOption = Annotated[
    int | None, typer.Option("--ranks", "-n", metavar="N", help="Start this many MPI ranks, each with one GPU.")
]
LauncherOption = Annotated[
    str | None, typer.Option(metavar="COMMAND", help="What starts the ranks, such as 'srun -N 2'; by default mpiexec.")
]
AloneOption = Annotated[
    bool, typer.Option("--alone", help="Under mpiexec or srun, work in each process apart instead of as one job.")
]


def refuse_files_with_machine(files: list[str] | None, machine: str | None, faults: list[str] | None) -> None:
    if files and (machine or faults):
        raise ExplorerError("Give files or --machine, not both.")


def stdout(*, taken: bool = False) -> Console:
    """Where a command talks: standard error, if standard output is `taken` by a file's contents."""
    console = Console(stderr=taken)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def stderr() -> Console:
    return Console(stderr=True)


def show(console: Console, renderables: Iterable[RenderableType]) -> None:
    for renderable in renderables:
        # In a pipe a line stays whole, so that no part of it is taken for a line of its own.
        console.print(renderable, soft_wrap=isinstance(renderable, Text) and not console.is_terminal)
