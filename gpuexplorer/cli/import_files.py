"""`gpuexplorer import`: other tools' output, as a snapshot or another format."""

from pathlib import Path
from typing import Annotated

import typer

from gpuexplorer.core.files import refuse_to_replace_input
from gpuexplorer.core.units import counted
from gpuexplorer.formats.exports import ExportFormat, export, rendered


def import_files(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Output to read; - is standard input.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write; - is standard output.")
    ] = None,
    format: Annotated[
        ExportFormat | None, typer.Option(help="What to write. By default CSV for a .csv file, else a snapshot.")
    ] = None,
) -> None:
    """Read other tools' output, or saved runs, as one machine."""
    from gpuexplorer.formats.loading import load_arguments

    to_stdout = str(output) == "-" or (output is None and format is not None)
    snapshot = load_arguments(files)
    if to_stdout:
        typer.echo(rendered(snapshot, format or ExportFormat.SNAPSHOT), nl=False)
    elif output is not None:
        refuse_to_replace_input(output, files)
        export(snapshot, output, format)

    tools = ", ".join(dict.fromkeys(source.tool for source in snapshot.sources))
    counts = f"{counted(len(snapshot.topology.gpus), 'GPU')}, {counted(len(snapshot.measurements), 'measurement')}"
    ending = "" if to_stdout else f" Wrote {output}." if output else " Add -o FILE to save them."
    for line in (*(f"Warning: {note}" for note in snapshot.notes), f"Read {tools}: {counts}.{ending}"):
        typer.echo("".join(filter(str.isprintable, line)), err=True)
