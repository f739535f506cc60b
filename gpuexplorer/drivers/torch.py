"""What PyTorch's interfaces leave out. It is asked only if the caller has loaded it."""

import sys

from gpuexplorer.drivers.streams import DEFAULT_STREAM


def torch_stream(ordinal: int) -> int | None:
    """PyTorch's current stream, if it uses CUDA."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return torch.cuda.current_stream(ordinal).cuda_stream or DEFAULT_STREAM
    return None


def is_torch_tensor(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)
