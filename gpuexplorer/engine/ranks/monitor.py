"""The process that a launcher starts. It forks the rank itself, sends its heartbeats, and reports how it ended.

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
from gpuexplorer.engine.ranks.heartbeats import HeartbeatSender
from gpuexplorer.engine.wire import HEARTBEAT_INTERVAL_S, ORPHANED_STATUS, State, describe_exit

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_LINGER_S = 30.0  # the time that the supervisor has to save the finished cells


def monitor_command(expected_ranks: int | None, *, uses_stderr: bool) -> list[str]:
    """`uses_stderr` says whether the supervisor reads this process's standard error."""
    return [sys.executable, "-P", "-m", __spec__.name, str(int(uses_stderr)), str(expected_ranks or 0)]


def main() -> NoReturn:
    uses_stderr, expected_ranks = map(int, sys.argv[1:])
    rank, launched_ranks = launched_as() or (None, 0)
    sender = HeartbeatSender(rank, bool(uses_stderr))
    ours, theirs = Pipe()
    if child := os.fork():
        theirs.close()
        os._exit(_monitor(child, ours, sender))
    ours.close()
    from gpuexplorer.engine.ranks.main import RankServer

    RankServer(sender, theirs).serve(expected_ranks or launched_ranks)


def _monitor(child: int, pipe: Connection, sender: HeartbeatSender) -> int:
    def terminate(number: int, _: object) -> None:
        if sender.uses_stderr:
            sender.send(State.LOST, describe_exit(-number), -number)
        os.kill(child, signal.SIGKILL)
        os._exit(128 + number)

    for number in ENDING_SIGNALS:
        signal.signal(number, terminate)
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    code = _wait_for_exit(child, pipe, sender)
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    if code not in (0, ORPHANED_STATUS):
        sender.send(State.LOST, describe_exit(code), code)
        until_s = time.monotonic() + _LINGER_S
        while time.monotonic() < until_s and sender.send(State.ALIVE):
            time.sleep(HEARTBEAT_INTERVAL_S)
    return 1 if code else 0


def _wait_for_exit(child: int, pipe: Connection, sender: HeartbeatSender) -> int:
    """Send heartbeats until the rank ends, and return its exit code."""
    stopped, delivered = False, 0
    while True:
        options = os.WNOHANG | os.WUNTRACED | os.WCONTINUED
        try:
            if pipe.poll(HEARTBEAT_INTERVAL_S):
                sender.rank, sender.listener = pipe.recv()
        except EOFError:
            options = 0
        changed, status = os.waitpid(child, options)
        if changed and not (os.WIFSTOPPED(status) or os.WIFCONTINUED(status)):
            return os.waitstatus_to_exitcode(status)
        stopped = os.WIFSTOPPED(status) if changed else stopped
        if stopped:
            continue
        sent = sender.send(State.ALIVE)
        # A datagram's refusal shows only at the next, and a firewall refuses from the start.
        if not sent and delivered > 1:
            os.kill(child, signal.SIGKILL)
            return ORPHANED_STATUS
        delivered = delivered + 1 if sent else 0


if __name__ == "__main__":
    main()
