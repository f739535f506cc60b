"""A grid that is kept both on the host and on a GPU, after Ripple's Block."""

from typing import Any

from gpuexplorer.buffers.blocks import DeviceBlock, HostBlock
from gpuexplorer.runtime.devices import open_gpu
from gpuexplorer.runtime.ownership import Owner


class Block(Owner):
    """A HostBlock and a DeviceBlock, of which one is copied from the other only when it is asked for and stale.

    Ask again before each use: a write through a block that was asked for earlier is not noticed.
    """

    def __init__(
        self,
        *sizes: int,
        padding: int = 0,
        dtype: Any = "float64",
        layout: str = "contiguous",
        device: int | None = None,
        stream: Any = None,
    ) -> None:
        self._host = HostBlock(*sizes, padding=padding, dtype=dtype, layout=layout)
        self._placement = {"device": device if device is None else open_gpu(device).id, "stream": stream}
        self._device: DeviceBlock | None = None  # made on first use, so that the host's half needs no GPU
        self._stale: str | None = "device"

    @property
    def stale(self) -> str | None:
        """`host` or `device`, or None if both are up to date."""
        return self._stale

    def on_host(self, *, read_only: bool = False) -> HostBlock:
        """The host's block, up to date. Unless you promise only to read it, the device's becomes stale."""
        self._host._require_open()
        if self._device is not None and self._stale == "host":
            self._host.assign(self._device)
            self._stale = None
        if not read_only:
            self._stale = "device"
        return self._host

    def on_device(self, *, read_only: bool = False) -> DeviceBlock:
        """The device's block, up to date. Unless you promise only to read it, the host's becomes stale."""
        self._host._require_open()
        if self._device is None:
            self._device = DeviceBlock(**self._placement)
        if self._stale == "device":
            self._device.assign(self._host)
            self._stale = None
        if not read_only:
            self._stale = "host"
        return self._device

    def close(self) -> None:
        self._host.close()
        if self._device is not None:
            self._device.close()

    def __repr__(self) -> str:
        return f"Block({self._device if self._stale == 'host' else self._host!r}, stale={self._stale!r})"
