"""What a run would read of a modelled GPU's state. ACS stays unknown, as it does for anyone but root."""

from collections.abc import Collection

from msgspec.structs import replace

from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.parts import Gpu, LinkKind
from gpuexplorer.model.machine_spec import MachineSpec
from gpuexplorer.model.routes import ModelRoutes
from gpuexplorer.routing.hardware import working_generation


def conditions_of(
    gpu: Gpu, machine_spec: MachineSpec, routes: ModelRoutes, host_copiers: Collection[str]
) -> Conditions:
    """A PCIe link shows its working generation only to a run that copied to or from the host."""
    hops = routes.paths.climb(gpu.id) if gpu.id in host_copiers else ()
    links = ((hop, machine_spec.topology.links[hop.links[0]]) for hop in hops if hop.kind is LinkKind.PCIE)
    pcie_path = tuple(
        replace(link, generation=hop.generation, max_generation=working_generation(link)) for hop, link in links
    )
    fabric = "completed" if machine_spec.fabric_manager_runs else "not started"
    errors = (machine_spec.retrying[gpu.id],) if gpu.id in machine_spec.retrying else None
    return Conditions(
        gpu.index, pcie_path, fabric=fabric if routes.paths.fabric_port(gpu.id) else None, nvlink_errors=errors
    )
