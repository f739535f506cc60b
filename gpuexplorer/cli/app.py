"""The `gpuexplorer` command. Exit status: 0 fine, 1 a check or a measurement failed, 2 unusable input."""

import sys
from typing import Annotated

import typer

from gpuexplorer._version import __version__
from gpuexplorer.cli.advise import advise
from gpuexplorer.cli.check import check
from gpuexplorer.cli.diff import diff
from gpuexplorer.cli.import_files import import_files
from gpuexplorer.cli.lab import lab
from gpuexplorer.cli.listing import list_probes
from gpuexplorer.cli.pick import pick
from gpuexplorer.cli.report import report
from gpuexplorer.cli.run import run
from gpuexplorer.cli.terminal import stderr
from gpuexplorer.cli.topo import topo
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.views.text.tables import plain

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(lab)
app.command()(topo)
app.command("list")(list_probes)
app.command()(run)
app.command("import")(import_files)
app.command()(check)
app.command()(diff)
app.command()(pick)
app.command()(advise)
app.command()(report)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gpuexplorer {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """See how data moves in a GPU machine."""


def main() -> None:
    try:
        app(prog_name="gpuexplorer")
    except ExplorerError as error:
        stderr().print(plain(f"gpuexplorer: {error}", "red"), soft_wrap=True)
        sys.exit(2)
