"""The collectives panel. widgets/collectives-panel.js is its reader."""

from gpuexplorer.views.collectives.plots import collective_plots, collectives_data

__all__ = ["collective_plots", "collectives_data"]
