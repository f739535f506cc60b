"""The topology drawing. It is made once, here; the page only adds picking and highlighting to it."""

from gpuexplorer.views.topology.outputs import topology_payload, topology_svg

__all__ = ["topology_payload", "topology_svg"]
