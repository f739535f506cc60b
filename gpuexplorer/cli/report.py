"""`gpuexplorer report`."""

from pathlib import Path
from typing import Annotated

import typer

from gpuexplorer.cli.output import Output


def report(
    files: Annotated[
        list[Path], typer.Argument(help="Snapshots or other tools' output, of one machine; - is standard input.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="An HTML file, .md for the summary, or - for stdout.")],
    redact: Annotated[bool, typer.Option("--redact", help="Keep nothing that identifies the machine.")] = False,
) -> None:
    """Write one HTML file that opens offline, or a Markdown summary for a bug report."""
    from gpuexplorer.formats.loading import load_arguments
    from gpuexplorer.formats.redaction import redacted

    target = Output(output, files, default="html")
    snapshot = load_arguments([str(file) for file in files])
    target.write(redacted(snapshot) if redact else snapshot)
