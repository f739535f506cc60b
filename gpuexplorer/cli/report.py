"""`gpuexplorer report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    files: Annotated[
        list[Path], typer.Argument(help="Snapshots or other tools' output, of one machine; - is standard input.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="An HTML file, or a .md file for the summary alone.")],
    redact: Annotated[bool, typer.Option("--redact", help="Remove host names, UUIDs, serials and file names.")] = False,
) -> None:
    """Write one HTML file that opens offline, or a Markdown summary for a bug report."""
    from gpuexplorer.core.files import refuse_to_replace_input, write_atomically
    from gpuexplorer.formats.loading import load_arguments
    from gpuexplorer.views.markdown import summary
    from gpuexplorer.views.report import report as write_report

    snapshot = load_arguments([str(file) for file in files])
    refuse_to_replace_input(output, files)
    if output.suffix.lower() == ".md":
        write_atomically(output, summary(snapshot, redact=redact).encode())
    else:
        write_report(snapshot, output, redact=redact)
