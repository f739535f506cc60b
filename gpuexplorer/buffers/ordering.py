"""Ordering work on one stream with the caller's work on others, by events and with no wait on the host."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from gpuexplorer.drivers.cupy import cupy_stream
from gpuexplorer.drivers.streams import DEFAULT_STREAM
from gpuexplorer.drivers.torch import torch_stream
from gpuexplorer.runtime.buffer import Buffer
from gpuexplorer.runtime.devices import as_gpu

if TYPE_CHECKING:
    from gpuexplorer.drivers.device import Device

T = TypeVar("T")


def run_in_order(gpu: "Device", stream: int, operands: Iterable[Buffer], queue: Callable[[], T]) -> T:
    """Call what queues work on `stream`, as if that work were also on the operands' streams and the current ones."""
    others = {(gpu, cupy_stream(gpu.id)), (gpu, torch_stream(gpu.id) or stream)}
    for each in operands:
        if each.memory.is_gpu:
            others.add((as_gpu(each.memory), each.stream))
    others.discard((gpu, stream))
    unordered = [each for each in others if each[0] is not gpu or not _in_order(gpu, stream, each[1])]
    for its_gpu, other in unordered:
        gpu.wait_stream(stream, its_gpu, other)
    result = queue()
    for its_gpu, other in unordered:
        its_gpu.wait_stream(other, gpu, stream)
    return result


def _in_order(gpu: "Device", first: int, second: int) -> bool:
    """CUDA itself orders the default stream with the blocking ones."""
    return DEFAULT_STREAM in (first, second) and gpu.is_blocking(second if first == DEFAULT_STREAM else first)
