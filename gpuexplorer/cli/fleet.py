"""`gpuexplorer fleet`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuexplorer.cli.options import JsonOption, NetworkOption, StrictOption
from gpuexplorer.cli.output import Output
from gpuexplorer.cli.progress import counting
from gpuexplorer.cli.streams import write_bytes
from gpuexplorer.cli.terminal import show, stdout
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.files import write_atomically

if TYPE_CHECKING:
    from gpuexplorer.analysis.fleet import Fleet
    from gpuexplorer.analysis.fleet.inputs import FleetInput

_ENDINGS = (".html", ".htm", ".md", ".json", ".csv")


def fleet(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Folders or files: runs and other tools' logs, of nodes and of pairs."),
    ],
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An earlier run of a healthy node or pair.")
    ] = None,
    expected: Annotated[
        str | None,
        typer.Option("--expect", metavar="NAME", help="The model or TOML file that each node should match."),
    ] = None,
    network: NetworkOption = None,
    as_json: JsonOption = False,
    strict: StrictOption = False,
    redact: Annotated[bool, typer.Option("--redact", help="Replace the names of hosts and files.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the result: .html, .md, .json or .csv.")
    ] = None,
) -> None:
    """Judge many nodes, and name the bad ones.

    Slow and failed pairs go to the fewest causes.
    """
    from gpuexplorer.analysis.fleet.inputs import find_inputs
    from gpuexplorer.analysis.fleet.summaries import FleetReferences
    from gpuexplorer.analysis.fleet.verdict import judge_fleet
    from gpuexplorer.analysis.redacted_fleet import redacted_fleet
    from gpuexplorer.views.text.fleet import fleet_lines

    if output and output.suffix.lower() not in _ENDINGS:
        raise ExplorerError(f"The output's name must end in .html, .md, .json or .csv, unlike {output}.")
    inputs = find_inputs(paths)
    if output:
        inputs = [each for each in inputs if not _is_earlier_output(each, output)]
        Output(output, [baseline, expected, *(each.source for each in inputs)])  # refuses to replace any of them
    result = judge_fleet(inputs, FleetReferences(baseline, expected, network=network), counting)
    result = redacted_fleet(result) if redact else result
    try:
        if as_json:
            write_bytes(result.to_json() + b"\n")
        else:
            show(console := stdout(), fleet_lines(result, console.width))
    finally:
        if output:
            _save(result, output)
    if result.verdict == "fail" or (strict and result.verdict != "pass"):
        raise typer.Exit(1)


def _is_earlier_output(given: "FleetInput", output: Path) -> bool:
    """The output may lie among the inputs, as long as it is not itself a run."""
    target = output.expanduser()
    if not (
        isinstance(given.source, str) and target.is_file() and not given.is_stream and target.samefile(given.source)
    ):
        return False
    try:
        given.readings()
    except ExplorerError:
        return True
    return False


def _save(result: "Fleet", output: Path) -> None:
    if (ending := output.suffix.lower()) == ".json":
        write_atomically(output, result.to_json() + b"\n")
    elif ending == ".md":
        from gpuexplorer.views.markdown import summary

        write_atomically(output, summary(result).encode())
    elif ending == ".csv":
        from gpuexplorer.formats.exports import as_text

        table = result.to_frame().map(as_text).rename(columns=as_text)
        write_atomically(output, table.to_csv(index=False).encode())
    else:
        from gpuexplorer.views.report import report

        report(result, output)
