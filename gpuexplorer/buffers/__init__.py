"""Buffers for mpi4py programs: blocks, message buffers, a wrapper for MPI calls, and collective buffers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuexplorer.buffers.arena import Arena
    from gpuexplorer.buffers.arrays import DeviceArray
    from gpuexplorer.buffers.block_pair import Block
    from gpuexplorer.buffers.blocks import DeviceBlock, HostBlock
    from gpuexplorer.buffers.collective import CollectiveDeviceBuffer
    from gpuexplorer.buffers.communication import CommunicationBuffer
    from gpuexplorer.buffers.spaces import SpaceWrapper
    from gpuexplorer.drivers.mpi import cuda_support
    from gpuexplorer.runtime.transport import thread_group

__all__ = [
    "Arena",
    "Block",
    "CollectiveDeviceBuffer",
    "CommunicationBuffer",
    "DeviceArray",
    "DeviceBlock",
    "HostBlock",
    "SpaceWrapper",
    "cuda_support",
    "thread_group",
]

# Imported on first use, so that planning a run or giving advice can read the rules without loading NumPy.
_HOMES = {
    "Arena": "buffers.arena",
    "Block": "buffers.block_pair",
    "CollectiveDeviceBuffer": "buffers.collective",
    "CommunicationBuffer": "buffers.communication",
    "DeviceArray": "buffers.arrays",
    "DeviceBlock": "buffers.blocks",
    "HostBlock": "buffers.blocks",
    "SpaceWrapper": "buffers.spaces",
    "cuda_support": "drivers.mpi",
    "thread_group": "runtime.transport",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if home := _HOMES.get(name):
            return getattr(import_module(f"gpuexplorer.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
