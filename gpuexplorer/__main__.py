"""Where the command starts. It imports little, so that the drivers can open while the rest of it loads."""

import gc
import os
import sys

from gpuexplorer.drivers.launch_environment import launched_as

_OTHER_MACHINE_OR_HELP = ("-m", "--machine", "--fault", "-n", "--ranks", "--launcher", "--hosts", "-h", "--help")


def main() -> None:
    gc.set_threshold(50_000)  # loading makes many objects and no garbage
    has_streams = sys.stdin and sys.stdout and sys.stderr  # or the worker's pipes would take their numbers
    if has_streams and measures_this_machine(sys.argv[1:]) and (launched_as() or (0, 1))[1] == 1:
        from gpuexplorer.engine.worker.spawning import spawn_early

        spawn_early()
    from gpuexplorer.cli import app

    gc.freeze()  # so that the exit does not walk them
    app.main()


def measures_this_machine(arguments: list[str]) -> bool:
    """A guess before the arguments are parsed. A wrong one costs only time."""
    command, *rest = arguments or [""]
    if any(word.startswith(_OTHER_MACHINE_OR_HELP) for word in rest):
        return False
    return command == "run" or (command == "check" and not any(word == "-" or os.path.lexists(word) for word in rest))


if __name__ == "__main__":
    main()
