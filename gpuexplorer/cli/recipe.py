"""`gpuexplorer recipe`."""

from pathlib import Path
from typing import Annotated

import typer

from gpuexplorer.cli.streams import write_bytes
from gpuexplorer.core.errors import unknown_name

_FOLDER = Path(__file__).parents[1] / "recipes"


def recipe(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="sweep checks a partition with sbatch; epilog drains a bad node.")
    ],
) -> None:
    """Print a script for Slurm."""
    scripts = {path.stem: path for path in sorted(_FOLDER.iterdir())}
    if not (script := scripts.get(name.partition(".")[0])):
        raise unknown_name("recipe", name, scripts)
    write_bytes(script.read_bytes())
