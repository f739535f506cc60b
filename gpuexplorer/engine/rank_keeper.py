"""The process that a launcher starts. It forks the rank itself, and stays to tell what became of it.

A launcher that sees a process die kills the job at once, and may not say which it was.
"""

import os
import signal
import sys
import time
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import NoReturn

from gpuexplorer.drivers.launch_environment import launched_as
from gpuexplorer.engine.rank_wire import State, Voice

OWNER_OUTSIDE, OWNER_INSIDE = "outside", "inside"
ABANDONED_STATUS = 75  # the rank left because its owner is gone, so there is nobody to tell
SIGN_INTERVAL_S = 1.0
EXITED = "exited with status"

_LINGER_S = 30.0  # the time that the owner has to save the finished cells


def keeper_command(owner: str, expected_ranks: int | None) -> list[str]:
    return [sys.executable, "-P", "-m", __spec__.name, owner, str(expected_ranks or 0)]


def main() -> NoReturn:
    owner, expected_ranks = sys.argv[1], int(sys.argv[2])
    rank, launched_ranks = launched_as() or (None, 0)
    voice = Voice(rank, owner_reads_stderr=owner == OWNER_OUTSIDE)
    ours, theirs = Pipe()
    if child := os.fork():
        theirs.close()
        os._exit(_keep(child, ours, voice))
    ours.close()
    from gpuexplorer.engine.rank_main import serve

    serve(voice, theirs, expected_ranks or launched_ranks)


def _keep(child: int, news: Connection, voice: Voice) -> int:
    def leave(number: int, _: object) -> None:
        os.kill(child, signal.SIGKILL)
        os._exit(128 + number)

    ending = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    for number in ending:
        signal.signal(number, leave)
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    code = _watch(child, news, voice)
    for number in ending:
        signal.signal(number, signal.SIG_DFL)
    if code not in (0, ABANDONED_STATUS):
        cause = f"was killed by signal {-code} ({signal.strsignal(-code)})." if code < 0 else f"{EXITED} {code}."
        voice.say(State.LOST, cause)
        until_s = time.monotonic() + _LINGER_S
        while time.monotonic() < until_s and voice.say(State.ALIVE):
            time.sleep(SIGN_INTERVAL_S)
    return 1 if code else 0


def _watch(child: int, news: Connection, voice: Voice) -> int:
    """Give signs until the rank ends, and return its exit code."""
    stopped, signs_heard = False, 0
    while True:
        options = os.WNOHANG | os.WUNTRACED | os.WCONTINUED
        try:
            if news.poll(SIGN_INTERVAL_S):
                voice.follow(*news.recv())
        except EOFError:
            options = 0
        changed, status = os.waitpid(child, options)
        if changed and not (os.WIFSTOPPED(status) or os.WIFCONTINUED(status)):
            return os.waitstatus_to_exitcode(status)
        stopped = os.WIFSTOPPED(status) if changed else stopped
        if stopped:
            continue
        heard = voice.say(State.ALIVE)
        # A datagram's refusal shows only at the next, and a firewall refuses from the start.
        if not heard and signs_heard > 1:
            os.kill(child, signal.SIGKILL)
            return ABANDONED_STATUS
        signs_heard = signs_heard + 1 if heard else 0


if __name__ == "__main__":
    main()
