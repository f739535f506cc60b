"""Time against size. widgets/advice-choice.js reads curves the same way."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping

from gpuexplorer.analysis.advice.question import MAX_BYTES
from gpuexplorer.buffers.rules import DEFAULT_CHUNK_BYTES
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.record import Record
from gpuexplorer.core.units import KIB, MIB

# The model's curve is linear except where a pipeline's second chunk starts.
_MODEL_SIZES_BYTES = (1, DEFAULT_CHUNK_BYTES, MAX_BYTES)
_BEND_SIZES_BYTES = tuple(MIB << step for step in range(0, 13, 2))
_SMALL_BYTES = 4 * KIB  # below this, time hardly depends on size
_LARGE_BYTES = MIB  # from here on, a sweep shows its bandwidth


class Curve(Record, frozen=True):
    """Time against size, by linear interpolation between its points."""

    sizes_bytes: tuple[int, ...]
    times_s: tuple[float, ...]
    origin: Origin
    known_bytes: tuple[int, ...] = ()  # the sizes that were measured or imported
    outside: tuple[str, str] = (Origin.MODELLED, Origin.MODELLED)  # the basis below that range, and above it

    def time_s(self, size_bytes: float) -> float | None:
        sizes, times = self.sizes_bytes, self.times_s
        if not sizes[0] <= size_bytes <= sizes[-1]:
            return None
        at = bisect_left(sizes, size_bytes)
        if sizes[at] == size_bytes:
            return times[at]
        return times[at - 1] + (times[at] - times[at - 1]) * (size_bytes - sizes[at - 1]) / (sizes[at] - sizes[at - 1])

    def basis(self, size_bytes: int) -> str:
        """The basis of the time at a size, such as `measured`, `measured, interpolated` or `modelled`."""
        known = self.known_bytes
        if not known or size_bytes in known:
            return str(self.origin)
        if known[0] < size_bytes < known[-1]:
            return f"{self.origin}, interpolated"
        return str(self.outside[size_bytes > known[-1]])


def modelled_curve(time_s: Callable[[int], float], *, bends: bool = False) -> Curve:
    """`bends` is for NCCL's all-reduce, which changes its algorithm and protocol with the size."""
    sizes_bytes = tuple(sorted({*_MODEL_SIZES_BYTES, *(_BEND_SIZES_BYTES if bends else ())}))
    return Curve(sizes_bytes, tuple(map(time_s, sizes_bytes)), Origin.MODELLED)


def fitted_curve(times_s: Mapping[int, float], origin: Origin, model: Curve | None) -> Curve:
    """A curve through the points, extrapolated by their own slope if they show one, or else by the model's."""
    known = sorted(times_s)
    first, last = known[0], known[-1]
    points, outside = dict(times_s), [str(Origin.MODELLED)] * 2
    if first <= _SMALL_BYTES:
        points.setdefault(1, times_s[first])
        outside[0] = f"{origin}, extrapolated"
    elif model:
        scale = times_s[first] / (model.time_s(first) or 1)
        points |= {size: time * scale for size, time in _points(model) if size < first}
    if last >= _LARGE_BYTES and len(known) > 1:
        # The last two points give the slope, unless noise makes it worse than the mean rate, or absurdly better.
        mean = times_s[last] / last
        slope = min(max((times_s[last] - times_s[known[-2]]) / (last - known[-2]), mean / 4), mean)
        points.setdefault(MAX_BYTES, times_s[last] + slope * (MAX_BYTES - last))
        outside[1] = f"{origin}, extrapolated"
    elif model:
        offset_s = times_s[last] - (model.time_s(last) or 0)
        points |= {size: time + offset_s for size, time in _points(model) if size > last}
    sizes = tuple(sorted(points))
    times = tuple(points[size] for size in sizes)
    if origin is Origin.MODELLED:
        return Curve(sizes, times, origin)
    return Curve(sizes, times, origin, tuple(known), (outside[0], outside[1]))


def _points(curve: Curve) -> Iterable[tuple[int, float]]:
    return zip(curve.sizes_bytes, curve.times_s, strict=True)
