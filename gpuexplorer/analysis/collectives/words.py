"""How an expected figure is put to a reader."""

from gpuexplorer.core.units import format_figure
from gpuexplorer.routing.collective_rates import Prediction


def span_words(low_gbps: float, high_gbps: float) -> str:
    return " to ".join(dict.fromkeys(map(format_figure, sorted((low_gbps, high_gbps)))))


def expected_words(least: Prediction, most: Prediction, size_bytes: int) -> str:
    return span_words(least.bus_gbps(size_bytes), most.bus_gbps(size_bytes))


def derivation(prediction: Prediction) -> str:
    peak = prediction.peak
    return f"By {prediction.algorithm}, the peak is {peak.derivation} = {format_figure(peak.gbps)} GB/s."
