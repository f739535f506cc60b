"""Why a cell has no figure, or a GPU cannot be used."""

from enum import StrEnum


class Cause(StrEnum):
    """The causes that change what a missing figure means. Any other has none."""

    FABRIC_NOT_READY = "fabric_not_ready"
    DEVICE_BUSY = "device_busy"
    OUT_OF_GPU_MEMORY = "out_of_gpu_memory"
    OUT_OF_HOST_MEMORY = "out_of_host_memory"
    SOFTWARE = "software"  # an internal error, or a missing package
    MULTICAST = "multicast"
    PROCESS_LOST = "process_lost"  # a worker or a rank died or hung
    JOB_ENDED = "job_ended"  # from outside, as by scancel or at its time limit

    @property
    def is_environmental(self) -> bool:
        """Whether the measurement could not run, which is no evidence of a hardware fault."""
        return self in (Cause.OUT_OF_GPU_MEMORY, Cause.OUT_OF_HOST_MEMORY, Cause.SOFTWARE, Cause.JOB_ENDED)
