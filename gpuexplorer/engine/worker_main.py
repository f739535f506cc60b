"""The worker process: builds one object and answers calls on it, over its standard input and output."""

import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, BinaryIO

from gpuexplorer.core.errors import ExplorerError

YIELDED, RETURNED, RAISED = "yielded", "returned", "raised"


def main() -> None:
    # A scheduler signals every process of a job. The owner then stops this one, so that no cell is seen to fail.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints must not reach the replies
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(requests,), daemon=True).start()
    served = None
    while True:
        name, arguments = requests.get()
        try:
            if served is None:
                served, result = arguments(), None
            else:
                result = getattr(served, name)
                result = result(*arguments) if callable(result) else result
            if isinstance(result, Iterator):
                for item in result:
                    _send(replies, YIELDED, item)
                result = None
            _send(replies, RETURNED, result)
        except ExplorerError as error:
            _send(replies, RAISED, error)


def _receive(requests: "queue.SimpleQueue[Any]") -> None:
    """Exit when the owner does, even while the main thread is stuck in the driver."""
    try:
        with os.fdopen(os.dup(sys.stdin.fileno()), "rb") as stream:
            while True:
                requests.put(pickle.load(stream))
    except EOFError:
        os._exit(0)
    except BaseException as error:
        print(repr(error), file=sys.stderr, flush=True)
        os._exit(1)


def _send(replies: BinaryIO, kind: str, value: object) -> None:
    pickle.dump((kind, value), replies)
    replies.flush()


if __name__ == "__main__":
    main()
