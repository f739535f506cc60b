"""What the drivers raise."""

from gpuexplorer.core.errors import ExplorerError, MeasurementError

INSTALL_ADVICE = "Install the extra for your driver from the checkout: pip install '.[cuda13]' (or cuda12)."

_ADVICE = {
    "CUDA_ERROR_SYSTEM_NOT_READY": "On an NVSwitch machine, check `systemctl status nvidia-fabricmanager`.",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "The driver's library and kernel module differ, as before a pending reboot.",
    "CUDA_ERROR_DEVICE_UNAVAILABLE": "The GPU may be in exclusive mode and held by another process.",
    "CUDA_ERROR_OUT_OF_MEMORY": "Free some memory, or choose a smaller size.",
}
# How the driver declines to share memory between processes, as when a launcher hides their GPUs from each other.
_SHARING_REFUSALS = frozenset(
    f"CUDA_ERROR_{code}"
    for code in (
        "NOT_SUPPORTED",
        "NOT_PERMITTED",
        "PEER_ACCESS_UNSUPPORTED",
        "TOO_MANY_PEERS",
        "INVALID_CONTEXT",
        "INVALID_DEVICE",
        "INVALID_HANDLE",
        "INVALID_VALUE",
    )
)
IPC_NEEDS = "IPC needs peer access, and fails when the launcher hides the ranks' GPUs from each other"


class UnavailableError(ExplorerError):
    """A library, or one answer of it, cannot be had here."""


class NoPermissionError(UnavailableError):
    """The device belongs to another job or container."""


class CudaError(MeasurementError):
    """A CUDA call failed. `code` is the driver's name for the error."""

    def __init__(self, call: str, code: str, meaning: str = "") -> None:
        super().__init__(call, code, meaning)
        self.call, self.code, self.meaning = call, code, meaning

    @property
    def refuses_sharing(self) -> bool:
        """For a call that exports or imports memory: whether this is no fault of the machine."""
        return self.code in _SHARING_REFUSALS

    def __str__(self) -> str:
        meaning = f" ({self.meaning})" if self.meaning else ""
        return f"{self.call} failed with {self.code}{meaning}. {_ADVICE.get(self.code, '')}".strip()
