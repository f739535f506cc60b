"""What a kernel is told of a field and of the cells that it visits, on the host and on a GPU alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.runtime.buffer import Buffer

CUDA_TYPES = {
    np.dtype(code): name
    for code, name in {
        "?": "bool",
        "i1": "signed char",
        "u1": "unsigned char",
        "i2": "short",
        "u2": "unsigned short",
        "i4": "int",
        "u4": "unsigned",
        "i8": "long long",
        "u8": "unsigned long long",
        "f4": "float",
        "f8": "double",
        "c8": "complex<float>",
        "c16": "complex<double>",
    }.items()
}
Box = tuple[range, ...]  # of each dimension, counted from the interior


class Operand(NamedTuple):
    """A field's interior, with any halo around it, for which a kernel gets an iterator."""

    interior: Buffer
    dimensions: int

    def words(self, box: Box) -> list[int]:
        """An iterator at the box's first cell, as iterator.cuh lays it out."""
        view, spare = self.interior, 3 - self.dimensions
        strides = view.strides_bytes[: self.dimensions]
        component_stride = view.strides_bytes[-1] if len(view.shape) > self.dimensions else 0
        starts = [span.start for span in box]
        return [
            view.address + sum(start * stride for start, stride in zip(starts, strides, strict=True)),
            *(*strides, *[0] * spare, component_stride),
            *(*starts, *[0] * spare),
            *(*view.shape[: self.dimensions], *[1] * spare),
            *(*map(len, box), *[1] * spare),
            self.dimensions,
        ]


Parameters = Sequence[Operand | None]  # a kernel's; None is a value that each launch gives


def require_number(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype not in CUDA_TYPES:
        raise ExplorerError(f"A kernel takes booleans, integers, float32, float64 and complex numbers, not {dtype}.")
    return dtype
