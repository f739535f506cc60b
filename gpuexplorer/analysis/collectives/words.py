"""How an expected figure is put to a reader."""

from gpuexplorer.core.units import format_figure, format_span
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
