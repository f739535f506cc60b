"""The streams on which the caller's own array work is queued. A library that is not loaded has none."""

import sys

from gpuexplorer.drivers.cupy import has_cupy


def cupy_stream(ordinal: int) -> int:
    """CuPy's current stream. 0 is the default stream."""
    cupy = sys.modules.get("cupy")
    return cupy.cuda.get_current_stream(ordinal).ptr if cupy and has_cupy() else 0


def torch_stream(ordinal: int) -> int | None:
    torch = sys.modules.get("torch")
    return torch.cuda.current_stream(ordinal).cuda_stream if torch and torch.cuda.is_initialized() else None


def is_torch_tensor(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)
