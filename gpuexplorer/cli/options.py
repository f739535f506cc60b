"""The arguments that several commands share."""

import re
from typing import Annotated

import typer

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.topology import MAX_GPUS

FilesArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[FILE]...", help="Saved runs or other tools' output; - is stdin.")
]
MachineOption = Annotated[
    str | None,
    typer.Option("--machine", "-m", metavar="NAME", help="A model's name or TOML file, or cuda, or host."),
]
FaultsOption = Annotated[
    list[str] | None,
    typer.Option("--fault", metavar="FAULT", help="Inject a model fault, such as pcie-width:gpu2:4."),
]
HostsOption = Annotated[
    int | None, typer.Option("--hosts", metavar="N", help="Repeat the model N times, joined by its NICs.")
]
NetworkOption = Annotated[
    str | None, typer.Option("--network", metavar="NxGBIT", help="A node's NICs and the Gbit/s of each, such as 8x400.")
]
GpusOption = Annotated[str | None, typer.Option("--gpus", metavar="LIST", help="Only these GPUs, such as 0-3 or 0,2.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
StrictOption = Annotated[bool, typer.Option("--strict", help="Also exit 1 on a warning, or with no verdict.")]
RanksOption = Annotated[
    int | None, typer.Option("--ranks", "-n", metavar="N", help="Start this many MPI ranks, each with one GPU.")
]
LauncherOption = Annotated[
    str | None, typer.Option(metavar="COMMAND", help="What starts the ranks, such as 'srun -N 2'; by default mpiexec.")
]
AloneOption = Annotated[
    bool, typer.Option("--alone", help="Under mpiexec or srun, run each process separately instead of as one job.")
]


def refuse_files_with_machine(files: list[str] | None, machine: str | None, faults: list[str] | None) -> None:
    if files and (machine or faults):
        raise ExplorerError("Give files or --machine, not both.")


def is_model(machine: str | None) -> bool:
    return machine not in (None, "cuda", "host")


def refuse_hosts_without_model(machine: str | None, hosts: int | None) -> None:
    if hosts is not None and not is_model(machine):
        raise ExplorerError("--hosts repeats a model, as in --machine dgx-h100 --hosts 4.")


def parse_gpus(text: str | None) -> list[int] | None:
    if text is None:
        return None
    gpus: list[int] = []
    for item in text.split(","):
        match = re.fullmatch(r" *([0-9]{1,9})(?: *- *([0-9]{1,9}))? *", item)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= MAX_GPUS:
            raise ExplorerError(f"--gpus takes GPU numbers and ranges, such as 0-3 or 0,2; not {text!r}.")
        gpus += span
    return sorted(set(gpus))
