"""The errors that a user can cause, and the ones that end a single measurement."""

from collections.abc import Iterable
from difflib import get_close_matches


class ExplorerError(Exception):
    """Base of every error that a user can cause. Its text names the cause."""


class MeasurementError(ExplorerError):
    """One experiment failed. The run records the reason and goes on."""


class UnsupportedError(MeasurementError):
    """The machine cannot do this experiment at all."""


class CorruptError(MeasurementError):
    """A copy reported success and delivered wrong bytes."""


class MachineLostError(MeasurementError):
    """The machine cannot go on, as when a rank has died. The run ends here."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> ExplorerError:
    """The error for a mistyped name, which suggests the nearest or lists a short set whole."""
    names = list(known)
    if nearest := get_close_matches(str(name).lower(), names, n=3, cutoff=0.5):
        advice = f" Did you mean {' or '.join(nearest)}?"
    else:
        advice = f" Choose from {', '.join(names)}." if 0 < len(names) <= 16 else ""
    return ExplorerError(f"There is no {kind} {name!r}.{advice}")
