"""SIGTERM and SIGHUP end a command as Ctrl-C does, so that it keeps what it has measured."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")

received: list[int] = []


@contextmanager
def interruptible() -> Iterator[None]:
    """After the first signal only Ctrl-C interrupts, since launchers repeat theirs."""
    received.clear()

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1 or number == signal.SIGINT:
            raise KeyboardInterrupt

    with ExitStack() as restoring:
        for number in (getattr(signal, name) for name in _NAMES if hasattr(signal, name)):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as nohup leaves it
                restoring.callback(signal.signal, number, signal.signal(number, interrupt))
        yield
