"""Judging many nodes together, from runs on single nodes and on pairs."""

from gpuexplorer.analysis.fleet.results import Fleet
from gpuexplorer.analysis.fleet.verdict import fleet

__all__ = ["Fleet", "fleet"]
