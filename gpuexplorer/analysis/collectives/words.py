"""How an expected figure, and what NCCL chose, are put to a reader."""

from gpuexplorer.analysis.collectives.jobs import members, nccl_setup
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.units import counted, format_figure, format_span
from gpuexplorer.routing.collective_rates import Prediction
from gpuexplorer.routing.node_rates import Limit


def expected_words(least: Prediction, most: Prediction, size_bytes: int) -> str:
    return format_span(least.bus_gbps(size_bytes), most.bus_gbps(size_bytes))


def derivation(prediction: Prediction) -> str:
    peak, network = prediction.peak, prediction.network
    spare = f" The network allows {_product(network)}." if network and network is not peak else ""
    return f"By {prediction.algorithm}, the peak is {_product(peak)}.{spare}"


def _product(limit: Limit) -> str:
    return f"{limit.derivation} = {format_figure(limit.gbps)} GB/s"


def chosen_words(snapshot: Snapshot) -> str:
    """What NCCL's log says of a run, or nothing. A network is left out where no data crosses one."""
    setup, nodes = nccl_setup(snapshot), len({gpu.host for gpu in members(snapshot)})
    facts = [
        _either(setup.shm, "host memory within a node", "P2P within a node"),
        _either(setup.nvls, "NVLS available", "no NVLS"),
    ]
    if nodes != 1 or setup.gpudirect is not None:
        facts += [
            "NVLink between nodes" if setup.mnnvl else None,
            _either(setup.sockets, "TCP sockets", "an RDMA network"),
            counted(setup.nics, "NIC") if setup.nics else None,
            _either(setup.gpudirect, "GPUDirect RDMA", "no GPUDirect RDMA"),
        ]
    name = f"NCCL {setup.version}" if setup.version else "NCCL"
    chosen = f"The log of {name} shows: {', '.join(filter(None, facts))}." if any(facts) else ""
    settings = ", ".join(f"{name}={value}" for name, value in setup.settings.items())
    return " ".join(filter(None, [chosen, settings and f"Settings in force: {settings}."]))


def _either(fact: bool | None, if_true: str, if_false: str) -> str | None:
    return None if fact is None else if_true if fact else if_false
