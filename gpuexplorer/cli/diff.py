"""`gpuexplorer diff`."""

import sys
from typing import Annotated

import typer

from gpuexplorer.cli.terminal import show, stdout
from gpuexplorer.core.errors import ExplorerError


def diff(
    files: Annotated[
        list[str], typer.Argument(metavar="A B [MORE]...", help="Runs or other tools' output; - is standard input.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 if B is worse, or a node is an outlier.")] = False,
) -> None:
    """Show how B differs from A. With three or more files, one for each node, rank the outliers."""
    import msgspec

    from gpuexplorer.analysis.comparison import compare
    from gpuexplorer.analysis.outliers import outliers
    from gpuexplorer.formats.loading import load_arguments
    from gpuexplorer.views.text.verdicts import comparison_lines, standing_lines

    if len(files) < 2:
        raise ExplorerError("Give two files to compare, or three or more to rank.")
    if files.count("-") > 1:
        raise ExplorerError("Standard input can be read only once, so give `-` once.")
    console = stdout()
    if len(files) > 2:
        standings = outliers({file: load_arguments([file]) for file in files})
        content, lines = msgspec.json.encode(standings), standing_lines(standings)
        worse = any(each.outlier for each in standings)
    else:
        comparison = compare(load_arguments(files[:1]), load_arguments(files[1:]))
        content, lines = comparison.to_json() if as_json else b"", comparison_lines(comparison, console.width)
        worse = bool(comparison.worse or comparison.only_before) or not comparison.changes
    if as_json:
        sys.stdout.write(content.decode() + "\n")
    else:
        show(console, lines)
    if strict and worse:
        raise typer.Exit(1)
