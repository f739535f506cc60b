"""The errors that a user can cause, and the ones that end a single measurement."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Self

from gpuexplorer.core.causes import Cause


class ExplorerError(Exception):
    """Base of every error that a user can cause. Its text is for people; programs read the attributes."""

    def __init__(
        self,
        *args: object,
        cause: Cause | None = None,
        driver_code: str | None = None,
        sticky: bool = False,
        lost_ranks: tuple[int, ...] = (),
    ) -> None:
        super().__init__(*args)
        self.cause = cause
        self.driver_code = driver_code  # such as CUDA_ERROR_ILLEGAL_ADDRESS
        self.sticky = sticky  # the CUDA context may be unusable until its process is replaced
        self.lost_ranks = lost_ranks  # that died or did not respond

    @classmethod
    def wrapping(cls, error: "ExplorerError", message: str | None = None) -> Self:
        """An error of this class with another's attributes."""
        return cls(
            message or str(error),
            cause=error.cause,
            driver_code=error.driver_code,
            sticky=error.sticky,
            lost_ranks=error.lost_ranks,
        )


class MeasurementError(ExplorerError):
    """One experiment failed. The run records the reason and goes on."""


class UnsupportedError(MeasurementError):
    """The machine cannot do this experiment at all."""


class CorruptError(MeasurementError):
    """A copy reported success and delivered wrong bytes."""


class ProcessLostError(MeasurementError):
    """A worker or a rank died, or missed its deadline."""


class MachineLostError(MeasurementError):
    """The machine cannot go on, as when a rank has died. The run ends here."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> ExplorerError:
    """The error for a mistyped name, which suggests the nearest or lists a short set whole."""
    names = list(known)
    if nearest := get_close_matches(str(name).lower(), names, n=3, cutoff=0.5):
        advice = f" Did you mean {' or '.join(nearest)}?"
    else:
        advice = f" Choose from {', '.join(names)}." if 0 < len(names) <= 24 else ""
    return ExplorerError(f"There is no {kind} {name!r}.{advice}")
