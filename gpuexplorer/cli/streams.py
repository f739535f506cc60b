"""Standard output and error that survive any locale, and whose failure is never taken for a verdict."""

import codecs
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any

from gpuexplorer.core.errors import ExplorerError

_IN_ASCII = {"\N{MULTIPLICATION SIGN}": "x", "\N{RIGHTWARDS ARROW}": "->"}


class OutputError(ExplorerError):
    """Standard output is closed or full. It is no OSError, which rich and click would turn into exit status 1."""


class _Guarded:
    def __init__(self, stream: Any, *, quiet: bool) -> None:
        self._stream, self._quiet = stream, quiet
        with suppress(AttributeError):
            stream.reconfigure(errors="gpuexplorer-ascii")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def buffer(self) -> "_Guarded":
        return _Guarded(self._stream.buffer, quiet=self._quiet)

    def write(self, text: str | bytes) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            # Python flushes once more as it exits, and would change the exit status if that failed.
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if not self._quiet:
                raise OutputError(f"Cannot write to standard output: {error.strerror}.") from error


@contextmanager
def guarded_streams() -> Iterator[None]:
    codecs.register_error("gpuexplorer-ascii", _in_ascii)
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123 - for a stream that was closed before we started
        out, errors = _Guarded(sys.stdout or nowhere, quiet=False), _Guarded(sys.stderr or nowhere, quiet=True)
        with redirect_stdout(out), redirect_stderr(errors):
            yield


def write_bytes(content: bytes) -> None:
    """For JSON, CSV and HTML, which are UTF-8 in any locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


def _in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(_IN_ASCII.get(letter, "?") for letter in error.object[error.start : error.end]), error.end
