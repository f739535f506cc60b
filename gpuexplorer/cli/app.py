"""The `gpuexplorer` command. Exit status: 0 fine, 1 a check or a measurement failed, 2 any other error."""

import sys
import traceback
from collections.abc import Callable
from typing import Annotated

import typer

from gpuexplorer._version import __version__
from gpuexplorer.cli.advise import advise
from gpuexplorer.cli.check import check
from gpuexplorer.cli.collect import collect
from gpuexplorer.cli.diff import diff
from gpuexplorer.cli.fleet import fleet
from gpuexplorer.cli.help import Command, epilog
from gpuexplorer.cli.import_files import import_files
from gpuexplorer.cli.lab import lab
from gpuexplorer.cli.listing import list_probes
from gpuexplorer.cli.pick import pick
from gpuexplorer.cli.recipe import recipe
from gpuexplorer.cli.report import report
from gpuexplorer.cli.run import run
from gpuexplorer.cli.selftest import selftest
from gpuexplorer.cli.signals import interruptible, received
from gpuexplorer.cli.streams import guarded_streams
from gpuexplorer.cli.terminal import show_message
from gpuexplorer.cli.topo import topo
from gpuexplorer.core.errors import ExplorerError

_INTERRUPTED = 130

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=epilog(""),
)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, epilog=epilog("lab"))(lab)
_COMMANDS: dict[str, Callable[..., None]] = {
    "topo": topo,
    "list": list_probes,
    "run": run,
    "import": import_files,
    "check": check,
    "diff": diff,
    "fleet": fleet,
    "pick": pick,
    "advise": advise,
    "report": report,
    "collect": collect,
    "recipe": recipe,
    "selftest": selftest,
}
for _name, _command in _COMMANDS.items():
    app.command(_name, cls=Command, epilog=epilog(_name))(_command)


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
    with guarded_streams(), interruptible():
        status = _status()
        # As a shell reports it. A fault that was found before the signal still counts.
        sys.exit(128 + received[0] if received and status != 1 else status)


def _status() -> str | int | None:
    try:
        try:
            app(prog_name="gpuexplorer")
            return 0
        except SystemExit as ended:
            sys.stdout.flush()
            return ended.code
    except KeyboardInterrupt:
        return _INTERRUPTED
    except ExplorerError as error:
        message = str(error)
    except Exception as error:  # Python's own status would be 1, which says that the machine is bad
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = f"Internal error, not a fault of the machine: {error!r} at {place.filename}:{place.lineno}."
    for at, line in enumerate(message.split("\n")):
        show_message(f"{'  ' if at else 'gpuexplorer: '}{line}", "red")
    return 2
