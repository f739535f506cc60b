"""What a GPU is doing at one moment."""

from gpuexplorer.core.record import Record


class Traffic(Record, frozen=True):
    """One reading of a GPU's counters. Rates are in GB/s; `in` is towards the GPU."""

    gpu: int
    pcie_in_gbps: float | None = None
    pcie_out_gbps: float | None = None
    nvlink_in_gbps: float | None = None
    nvlink_out_gbps: float | None = None
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    pcie_generation: int | None = None
    pcie_width: int | None = None
    throttle_reasons: tuple[str, ...] | None = None
    unknown: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it. Field name to why it is None.
