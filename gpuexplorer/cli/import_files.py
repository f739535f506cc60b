"""`gpuexplorer import`: other tools' output, as a snapshot or another format."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gpuexplorer.cli.output import Output
from gpuexplorer.core.units import counted, one_line
from gpuexplorer.formats.exports import ExportFormat


def import_files(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Output to read; - is standard input.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write; - is standard output.")
    ] = None,
    format: Annotated[
        ExportFormat | None,
        typer.Option(help="What to write. By default what the file's ending says, else a snapshot."),
    ] = None,
) -> None:
    """Read other tools' output, or saved runs, as one machine."""
    from gpuexplorer.formats.loading import load_arguments

    output = output or (Path("-") if format else None)
    target = Output(output, files, format=format) if output else None
    to_stdout = bool(target and target.is_stdout)
    snapshot = load_arguments(files)
    if target:
        target.write(snapshot)

    tools = ", ".join(dict.fromkeys(source.tool for source in snapshot.sources))
    counts = f"{counted(len(snapshot.topology.gpus), 'GPU')}, {counted(len(snapshot.measurements), 'measurement')}"
    ending = "" if to_stdout else f" Wrote {output}." if output else " Add -o FILE to save them."
    for line in (*(f"Warning: {note}" for note in snapshot.notes), f"Read {tools}: {counts}.{ending}"):
        print(one_line(line), file=sys.stderr)
