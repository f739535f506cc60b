"""Launching a CuPy kernel whose parameters are iterators, with a thread for each cell."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gpuexplorer.buffers.checks import require_aligned
from gpuexplorer.buffers.cuda_sources import cuda_source
from gpuexplorer.buffers.interop import as_cupy, as_dense_buffer
from gpuexplorer.buffers.iterators import CUDA_TYPES, Box, Parameters, require_number
from gpuexplorer.buffers.ordering import run_in_order
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.drivers.cupy import call_on_stream, open_cupy
from gpuexplorer.runtime.buffer import Buffer
from gpuexplorer.runtime.devices import as_gpu

_THREADS = 256
_MOST_Z_THREADS = 64
_ROW_THREADS = 64  # leaves room for several rows in a thread block, which then share their neighbours in L1
_MOST_BLOCKS = ((1 << 31) - 1, 65535, 65535)
_PYTHON_TYPES = {bool: "bool", int: "long long", float: "double", complex: "complex<double>"}  # as CuPy passes them


def checked_source(code: str, name: str, parameter_types: Sequence[str]) -> str:
    """A kernel's source between the header and a check of its parameters, without which a wrong one reads garbage.

    The header is pasted, not included, because CuPy's cache of kernels would not notice a new version of it.
    """
    listed = ", ".join(parameter_types)
    check = f'static_assert(gx::takes<decltype(&{name}), {listed}>, "{name} is launched with ({listed}).");'
    return f'{cuda_source("iterator.cuh")}\n#line 1 "{name}.cu"\n{code}\n{check}\n'


def prepared_cuda_launch(
    kernel: Any, parameters: Parameters, boxes: list[Box], widest: tuple[int, ...] | None = None
) -> Callable[..., None]:
    """A function of the values, which queues the kernel on the first operand's stream."""
    if not isinstance(kernel, open_cupy().RawKernel) or kernel.code is None:
        raise ExplorerError(f"On a GPU, the kernel must be a cupy.RawKernel made from source, not {kernel!r}.")
    views = [require_aligned(each.interior) for each in parameters if each]
    gpu, stream = as_gpu(views[0].memory), views[0].stream
    places = [at for at, each in enumerate(parameters) if each is None]
    types = [each and f"gx::Iterator<{CUDA_TYPES[each.interior.dtype]}>" for each in parameters]
    launches = [
        (blocks, threads, [each and _by_value(each.words(piece)) for each in parameters])
        for box in boxes
        for piece, blocks, threads in _geometries(box, widest)
    ]

    def run(*values: Any) -> None:
        arrays: list[Buffer] = []
        typed, passed = list(types), {}
        for at, value in zip(places, values, strict=True):
            typed[at], passed[at] = _argument(value, views[0], arrays)
        function = _checked_kernel(kernel.code, kernel.name, kernel.options, kernel.backend, tuple(typed))

        def queue() -> None:
            for blocks, threads, iterators in launches:
                function(blocks, threads, [passed.get(at, each) for at, each in enumerate(iterators)])

        run_in_order(gpu, stream, views + arrays, partial(call_on_stream, gpu, stream, queue))
        if not all(array.stream_ordered for array in arrays):
            gpu.synchronize(stream)

    return run


@lru_cache
def _checked_kernel(code: str, name: str, options: tuple[str, ...], backend: str, types: tuple[str, ...]) -> Any:
    return open_cupy().RawKernel(checked_source(code, name, types), name, options, backend)


def _by_value(words: list[int]) -> np.ndarray:
    """CuPy passes an array of one element as a struct."""
    return np.array(words, np.int64).view(f"V{8 * len(words)}")


def _argument(value: Any, home: Buffer, arrays: list[Buffer]) -> tuple[str, Any]:
    """A value's C++ type, and what CuPy is given for it. An array is added to `arrays`."""
    if type(value) in _PYTHON_TYPES:
        return _PYTHON_TYPES[type(value)], value
    if isinstance(value, np.generic):
        return CUDA_TYPES[require_number(value.dtype)], value
    arrays.append(view := as_dense_buffer(value, "A kernel's array"))
    if view.memory is not home.memory:
        raise ExplorerError(f"The kernel runs on {home.memory}, and one of its arrays is on {view.memory}.")
    return f"{CUDA_TYPES[require_number(view.dtype)]}*", as_cupy(view)


def _geometries(box: Box, widest: tuple[int, ...] | None) -> Iterator[tuple[Box, tuple[int, ...], tuple[int, ...]]]:
    """The box, in pieces if it is longer than a launch can be, each with its numbers of blocks and threads."""
    has_rows = any(len(span) > 1 for span in box[1:])
    limits = widest or (_ROW_THREADS if has_rows else _THREADS, _THREADS, _MOST_Z_THREADS)
    threads, left = [], _THREADS
    for span, limit in zip(box, limits, strict=False):
        threads.append(min(1 << (len(span) - 1).bit_length(), limit, left))
        left //= threads[-1]
    longest = (count * most for count, most in zip(threads, _MOST_BLOCKS, strict=False))
    spans = (
        [span[at : at + step] for at in range(0, len(span), step)] for span, step in zip(box, longest, strict=True)
    )
    for piece in itertools.product(*spans):
        yield piece, tuple(-(-len(span) // count) for span, count in zip(piece, threads, strict=True)), tuple(threads)
