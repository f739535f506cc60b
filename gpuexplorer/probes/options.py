"""The options of a run, checked once."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import TypeGuard

from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.core.units import GIB, KIB, format_bytes

PRESETS = ("quick", "full", "screen")
STATISTICS = ("median", "mean")
SIZE_STEP_BYTES = KIB  # a split-warp copy moves 512 bytes each way at the least
MAX_SIZE_BYTES = 256 * GIB
MAX_COUNT = 10_000


@dataclass(frozen=True)
class RunOptions:
    """None leaves the choice to the preset."""

    preset: str = "quick"
    size_bytes: int | None = None
    samples: int | None = None
    loops: int | None = None
    statistic: str = "median"
    gpus: tuple[int, ...] | None = None
    budget_ms: int | None = None  # sample each experiment for this long, however steady it is
    first_look: bool = False  # fewer samples and experiments, since doubtful cells will be measured again

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise unknown_name("preset", self.preset, PRESETS)
        if self.statistic not in STATISTICS:
            raise unknown_name("statistic", self.statistic, STATISTICS)
        self._keep_whole_number(
            "size_bytes", SIZE_STEP_BYTES, MAX_SIZE_BYTES, f"1 KiB to {format_bytes(MAX_SIZE_BYTES)}"
        )
        self._keep_whole_number("samples", 1, MAX_COUNT, f"1 to {MAX_COUNT:,}")
        self._keep_whole_number("loops", 1, MAX_COUNT, f"1 to {MAX_COUNT:,}")
        if self.size_bytes and self.size_bytes % SIZE_STEP_BYTES:
            raise ExplorerError(f"size_bytes must be a multiple of {SIZE_STEP_BYTES}, not {self.size_bytes}.")

    @property
    def quick(self) -> bool:
        """Whether it takes `quick`'s sizes and samples, as `screen` does too."""
        return self.preset != "full"

    @property
    def screen(self) -> bool:
        return self.preset == "screen"

    @property
    def again(self) -> bool:
        """Whether it measures doubtful cells of an earlier run, each alone."""
        return self.budget_ms is not None

    def as_arguments(self) -> dict[str, str | int | tuple[int, ...]]:
        return {name: value for name, value in asdict(self).items() if value is not None and name != "first_look"}

    def _keep_whole_number(self, name: str, least: int, most: int, in_words: str) -> None:
        value = getattr(self, name)
        if value is None:
            return
        if not is_whole(value) or not least <= value <= most:
            raise ExplorerError(f"{name} must be a whole number from {in_words}, not {value!r}.")
        object.__setattr__(self, name, int(value))  # a NumPy integer could not be saved


def gpu_indices(gpus: Iterable[int] | None) -> tuple[int, ...] | None:
    """A user's choice of GPUs, sorted and each once."""
    if gpus is None:
        return None
    chosen = list(gpus) if isinstance(gpus, Iterable) else []
    if not chosen or not all(map(is_whole, chosen)):
        raise ExplorerError(f"gpus must be a list of GPU numbers, such as [0, 1], not {gpus!r}.")
    return tuple(sorted({int(index) for index in chosen}))


def is_whole(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool)
