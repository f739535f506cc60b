"""`gpuexplorer diff`."""

from typing import Annotated

import typer

from gpuexplorer.cli.options import JsonOption
from gpuexplorer.cli.progress import counting, working
from gpuexplorer.cli.streams import write_bytes
from gpuexplorer.cli.terminal import show, stdout
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.units import counted


def diff(
    files: Annotated[
        list[str], typer.Argument(metavar="A B [MORE]...", help="Runs or other tools' output; - is standard input.")
    ],
    as_json: JsonOption = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 1 if B is worse, or a node is an outlier or has a finding.")
    ] = False,
) -> None:
    """Compare two runs, or rank many nodes.

    With three or more files, each is one node.
    """
    import msgspec

    from gpuexplorer.analysis.comparison import compare
    from gpuexplorer.analysis.fleet.inputs import FleetInput, distinct_names
    from gpuexplorer.analysis.outliers import compare_nodes
    from gpuexplorer.formats.loading import load_arguments
    from gpuexplorer.views.text.verdicts import comparison_lines, node_lines

    if len(files) < 2:
        raise ExplorerError("Give two files to compare, or three or more to rank.")
    if files.count("-") > 1:
        raise ExplorerError("Standard input can be read only once, so give `-` once.")
    console, unreadable = stdout(), 0
    if len(files) > 2:
        nodes, all_whole = compare_nodes(list(map(FleetInput, distinct_names(files), files)), counting)
        content, lines = msgspec.json.encode(nodes), node_lines(nodes)
        worse = not all_whole or any(each.outlier or each.verdict in ("fail", "warn") for each in nodes)
        unreadable = sum(bool(each.error) for each in nodes)
    else:
        with working("Comparing"):
            comparison = compare(load_arguments(files[:1]), load_arguments(files[1:]))
        content, lines = (
            comparison.to_json(files) if as_json else b"",
            comparison_lines(comparison, files, console.width),
        )
        worse = bool(comparison.worse or comparison.only_before or comparison.after.gaps) or not comparison.changes
    if as_json:
        write_bytes(content + b"\n")
    else:
        show(console, lines)
    if strict and worse:
        raise typer.Exit(1)
    if unreadable:
        raise ExplorerError(f"{counted(unreadable, 'file')} could not be read.")
