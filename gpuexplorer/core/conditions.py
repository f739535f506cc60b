"""The state of a GPU while it was measured."""

from msgspec.structs import replace

from gpuexplorer.core.health import GpuHealth, KernelEvent, NvlinkErrors, worst_health
from gpuexplorer.core.parts import Link
from gpuexplorer.core.record import Record


class Conditions(Record, frozen=True):
    """Read during a run, since a GPU at rest lowers its clocks and its PCIe generation. `None` means unknown."""

    gpu: int
    pcie_path: tuple[Link, ...] = ()  # from the GPU up to its root, read while copies to or from the host ran
    sm_clock_mhz: int | None = None  # the lowest seen under load
    throttle_reasons: tuple[str, ...] | None = None  # all that were seen under load
    pcie_replays: int | None = None  # during the run
    other_processes: int | None = None  # with a context on the GPU when the run began
    busy_percent: int | None = None  # before our load; with no other process it is left over from an earlier run
    iommu: str | None = None  # the kernel's type of the GPU's group: DMA and DMA-FQ translate; identity and off do not
    acs_redirects: tuple[str, ...] | None = None  # bus ids of the ports above the GPU that send peer traffic upwards
    fabric: str | None = None  # not started, in progress or failed; once joined, completed, degraded or unhealthy
    unknown: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it. Field name to why it is unknown.
    nvlink_errors: tuple[NvlinkErrors, ...] | None = None  # during the run, of the links that had any
    health: GpuHealth | None = None  # after the run, if it differs from the topology's
    kernel_events: tuple[KernelEvent, ...] | None = None  # this GPU's, up to the end of the run

    def followed_by(self, later: "Conditions") -> "Conditions":
        """For a run in two parts. No sign of a fault in either is lost."""
        both = self, later
        reasons = [each.throttle_reasons for each in both if each.throttle_reasons is not None]
        replays = [each.pcie_replays for each in both if each.pcie_replays is not None]
        errors = [each.nvlink_errors for each in both if each.nvlink_errors is not None]
        return replace(
            self,
            pcie_path=self.pcie_path or later.pcie_path,
            sm_clock_mhz=min(filter(None, (each.sm_clock_mhz for each in both)), default=None),
            throttle_reasons=tuple(dict.fromkeys(sum(reasons, ()))) if reasons else None,
            pcie_replays=sum(replays) if replays else None,
            nvlink_errors=sum(errors, ()) if errors else None,
            health=worst_health(each.health for each in both),
            kernel_events=self.kernel_events if later.kernel_events is None else later.kernel_events,
        )
