"""Two ranks on one GPU, which NCCL and NVSHMEM allow only with test settings."""

from gpuexplorer.drivers.mpi_site import find_mpiexec

# With a host id for each rank, NCCL takes them for two nodes, and joins them by sockets.
_SETTINGS = (
    "NCCL_HOSTID=$$",
    "NCCL_SOCKET_IFNAME=lo",
    "NCCL_TESTS_DEVICE=0",
    "NVSHMEM_REMOTE_TRANSPORT=none",
    "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME=lo",
)


def launcher_for(gpu_count: int) -> list[str]:
    """The words that start two ranks, each on a GPU of its own if there are two."""
    settings = " ".join(_SETTINGS) if gpu_count == 1 else ""
    return [find_mpiexec(), "--bind-to", "none", "-n", "{ranks}", "sh", "-c", f'{settings} exec "$@"', "sh"]
