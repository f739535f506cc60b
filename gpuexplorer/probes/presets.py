"""The sizes and counts of `quick` and `full`."""

from msgspec.structs import replace

from gpuexplorer.core.ends import gpu_index
from gpuexplorer.core.experiment import Chase, Copies, Engine, Experiment, SmMap, Transfer
from gpuexplorer.core.parts import LinkKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import GIB, KIB, MIB
from gpuexplorer.probes.footprint import footprint_bytes
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.stopping import Sampling

# Size in bytes, timed loops and warm-ups. The first is nvbandwidth's.
_FULL = (512 * MIB, 16, 4)
_QUICK_HOST = (64 * MIB, 2, 1)
_QUICK_SPLIT_WARP = (128 * MIB, 4, 1)  # its loops are inside each thread, and it reads low with fewer
_QUICK_PCIE_PEER = (64 * MIB, 4, 1)  # a total's clock covers some warm-ups, so their share is nvbandwidth's
_QUICK_FAST_LINK = (256 * MIB, 4, 1)
_QUICK_LOCAL = (512 * MIB, 8, 1)  # anything smaller measures the L2 cache or the launch
_QUICK_CPU = (256 * MIB, 1, 1)
_QUICK_MEMORY_BYTES = GIB  # on each GPU, and pinned on each NUMA node

_GPU_CHAIN_BYTES = 2 * MIB
CHAIN_STRIDE_BYTES = 128


def sampling_for(experiment: Experiment, options: RunOptions) -> Sampling:
    if options.budget_ms:
        return Sampling(least=5, most=1000, tolerance=-1.0, budget_s=options.budget_ms / 1e3, verify_each=False)
    if options.first_look:
        return Sampling(least=3, most=25, tolerance=0.01, budget_s=0.005, verify_each=False)
    if options.samples is None and options.quick and not isinstance(experiment, SmMap):
        return Sampling(least=5, most=25, tolerance=0.004, budget_s=0.04, verify_each=False)
    one_long_pass = isinstance(experiment, Chase) and not experiment.shuffled
    count = options.samples or (1 if one_long_pass else 3)
    return Sampling(least=count, most=count, verify_each=not options.quick)


def sized(shape: Copies, topology: Topology, options: RunOptions) -> Copies:
    """Give real sizes and counts to copies whose sizes are still relative: 1 for a plain one, 2 for a double."""
    size_bytes, loops, warmups = _quick_effort(shape.transfers[0], topology) if options.quick else _FULL
    if options.first_look and (size_bytes, loops, warmups) == _QUICK_HOST:
        loops = 1  # a millisecond, which the launch adds little to
    if options.size_bytes:
        size_bytes = options.size_bytes
    elif options.quick:
        fullest = max(footprint_bytes(topology, shape).values())
        while size_bytes * fullest > _QUICK_MEMORY_BYTES:
            size_bytes //= 2
    transfers = tuple(replace(each, size_bytes=each.size_bytes * size_bytes) for each in shape.transfers)
    return Copies(transfers, shape.aggregate, options.loops or loops, warmups)


def gpu_chase(reader: str, memory: str, options: RunOptions) -> Chase:
    loads, launches = (4096, 2) if options.quick else (1_000_000, None)
    return Chase(reader, memory, _GPU_CHAIN_BYTES, CHAIN_STRIDE_BYTES, loads, launches)


def cpu_chases(node: str, options: RunOptions) -> list[Chase]:
    """One chase for each working set, from inside the L1 cache to far outside the last one."""
    doublings, loads = (15, 100_000) if options.quick else (17, 1_000_000)
    sizes_bytes = [options.size_bytes] if options.size_bytes else [16 * KIB << step for step in range(doublings)]
    return [Chase(node, node, size, CHAIN_STRIDE_BYTES, loads, shuffled=True) for size in sizes_bytes]


def _quick_effort(transfer: Transfer, topology: Topology) -> tuple[int, int, int]:
    if transfer.engine is Engine.CPU:
        return _QUICK_CPU
    if transfer.src == transfer.dst:
        return _QUICK_LOCAL
    if transfer.engine is Engine.MULTICAST:
        return _QUICK_FAST_LINK
    if None not in (gpu_index(transfer.src), gpu_index(transfer.dst)):
        direct = transfer.engine is not Engine.STAGED and topology.nvlinks_between(transfer.src, transfer.dst) > 0
        return _QUICK_FAST_LINK if direct else _QUICK_PCIE_PEER
    if any(
        link.kind is not LinkKind.PCIE and link.a.startswith("numa") for link in topology.links_of(transfer.initiator)
    ):
        return _QUICK_FAST_LINK
    return _QUICK_SPLIT_WARP if transfer.engine is Engine.SPLIT_WARP else _QUICK_HOST
