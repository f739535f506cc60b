"""Parts that should be there and are not: GPUs, NICs, a NIC's lanes, and memory."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity
from gpuexplorer.analysis.diagnosis.references import Reference
from gpuexplorer.core.parts import Link, LinkKind, Nic
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import counted, format_bytes, listed
from gpuexplorer.routing.hardware import GPUS_OF_A_BOARD, find_gpu_spec

_LEAST_OF_NOMINAL_MEMORY = 0.88  # firmware, ECC and the driver keep up to 8% of what a data sheet says
_LEAST_OF_BASELINE_MEMORY = 0.98  # one DIMM of 32 is 3%
_NARROWEST_RDMA_NIC = 4


def board_findings(context: Context) -> Iterator[Finding]:
    """An NVSwitch board has eight GPUs, and a job or a virtual machine rarely gets seven."""
    gpus, hidden = list(context.gpus.values()), context.stated.gpus_hidden
    if hidden or context.stated.ranks or context.snapshot.gaps or len({gpu.host for gpu in gpus}) != 1:
        return
    specs = [find_gpu_spec(gpu.name) for gpu in gpus]
    if any(gpu.c2c or gpu.mig for gpu in gpus) or any(spec and spec.board == "rack" for spec in specs):
        return
    lacking = -len(gpus) % GPUS_OF_A_BOARD
    certain = hidden is False and not context.in_vm
    switched = sum(bool(context.routing.fabric_port(gpu.id)) for gpu in gpus) * 2 > len(gpus)
    if switched and (lacking == 1 or (certain and 0 < lacking < GPUS_OF_A_BOARD / 2)):
        evidence = [f"There are {len(gpus)} behind NVSwitches, and such a board has {GPUS_OF_A_BOARD}."]
        evidence += [] if certain else ["The source does not say whether a job or a container hid any."]
        title = f"{counted(lacking, 'GPU')} missing"
        yield context.finding("gpu-missing", Severity.FAIL if certain else Severity.WARN, [], title, evidence)


def shortfalls(context: Context, reference: Reference) -> Iterator[Finding]:
    if context.gpus and not (context.stated.gpus_hidden and len(context.gpus) < len(reference.topology.gpus)):
        yield from _missing_gpus(context, reference)
        yield from _missing_nics(context, reference)
        yield from _missing_memory(context, reference)


def _missing_gpus(context: Context, reference: Reference) -> Iterator[Finding]:
    wanted, present = reference.topology.gpus, context.topology.gpus
    if len(present) < len(wanted):
        evidence = _absence([gpu.bus_id for gpu in present], [gpu.bus_id for gpu in wanted], reference)
        title = f"{counted(len(wanted) - len(present), 'GPU')} missing"
        yield context.finding("gpu-missing", Severity.FAIL, [], title, evidence)


def _missing_nics(context: Context, reference: Reference) -> Iterator[Finding]:
    ours, theirs = context.stated, reference.topology
    # nvidia-smi lists only RDMA adapters.
    listed_alike = not reference.is_baseline or bool(ours.stated_relations) == bool(theirs.stated_relations)
    if len(ours.nics) < len(theirs.nics) and listed_alike and context.lists_nics:
        evidence = _absence([nic.bus_id for nic in ours.nics], [nic.bus_id for nic in theirs.nics], reference)
        title = f"{counted(len(theirs.nics) - len(ours.nics), 'NIC')} missing"
        yield context.finding("nic-missing", Severity.WARN, [], title, evidence)


def _absence(present: Sequence[str | None], wanted: Sequence[str | None], reference: Reference) -> list[str]:
    """Numbers shift when a device is lost, so only a bus id identifies it."""
    gone = [bus_id for bus_id in wanted if bus_id and bus_id not in present]
    where = [f"There is no device at {listed(gone)}."] if len(gone) == len(wanted) - len(present) else []
    return [f"There are {len(present)}, and {reference.name} has {len(wanted)}.", *where]


def _missing_memory(context: Context, reference: Reference) -> Iterator[Finding]:
    ours, theirs = context.stated, reference.topology
    least = _LEAST_OF_NOMINAL_MEMORY if reference.modelled else _LEAST_OF_BASELINE_MEMORY
    have, wanted = _host_memory_bytes(ours), _host_memory_bytes(theirs)
    if have and wanted and have < least * wanted:
        evidence = [f"The host has {format_bytes(have)}, and {reference.name} has {format_bytes(wanted)}."]
        largest = max(node.memory_bytes or 0 for node in ours.numa_nodes)
        nodes = [node.id for node in ours.numa_nodes if (node.memory_bytes or 0) < _LEAST_OF_BASELINE_MEMORY * largest]
        yield context.finding("memory-missing", Severity.WARN, nodes, "Host memory is missing", evidence)
    wanted = min((gpu.memory_bytes or 0 for gpu in theirs.gpus), default=0)
    whole = (gpu for gpu in ours.gpus if gpu.memory_bytes and not (gpu.mig or gpu.is_vgpu))
    if small := [gpu for gpu in whole if (gpu.memory_bytes or 0) < _LEAST_OF_NOMINAL_MEMORY * wanted]:
        has = format_bytes(small[0].memory_bytes or 0)
        evidence = [f"{small[0].id} has {has}, and the GPUs of {reference.name} have {format_bytes(wanted)}."]
        ids = [gpu.id for gpu in small]
        yield context.finding("memory-missing", Severity.WARN, ids, f"Memory of {listed(ids)} is missing", evidence)


def _host_memory_bytes(topology: Topology) -> int | None:
    sizes = [node.memory_bytes for node in topology.numa_nodes]
    return None if None in sizes else sum(filter(None, sizes))


def nic_findings(context: Context, references: Sequence[Topology]) -> Iterator[Finding]:
    """A management NIC is narrow by design, so a width is compared only with a reference or identical NICs."""
    links = {nic.id: link for nic in context.stated.nics if (link := _uplink(context.stated, nic.id)) and link.width}
    beside_gpus = {
        nic for nic, link in links.items() if context.routing.is_pcie_switch(link.a) and context.beneath[link.a]
    }
    widths = Counter(links[nic].width or 0 for nic in beside_gpus)
    usual = next((width for width, count in widths.items() if count * 2 > len(beside_gpus) > 2), 0)
    for nic in (nic for nic in context.stated.nics if nic.id in links and not context.in_vm):
        link = links[nic.id]
        expectations = _expected_widths(nic, link, usual if nic.id in beside_gpus else 0, references)
        if (expectation := max(expectations, default=None)) and (width := link.width or 0) < expectation[0]:
            severity = Severity.FAIL if width * 2 < expectation[0] and nic.id in beside_gpus else Severity.WARN
            title = f"The PCIe link of {nic.id} runs at x{width}, not x{expectation[0]}"
            yield context.finding("pcie-width", severity, [nic.id], title, [expectation[1]], links=[link])


def _expected_widths(nic: Nic, link: Link, usual: int, references: Sequence[Topology]) -> Iterator[tuple[int, str]]:
    width = link.width or 0
    for reference in references:
        same = (each for each in reference.nics if (each.bus_id or each.id) == (nic.bus_id or nic.id))
        if (theirs := next((_uplink(reference, each.id) for each in same), None)) and theirs.width:
            yield theirs.width, f"The reference has x{theirs.width}."
    # Half of a card's lanes is a common choice of slot.
    if link.max_width and (usual >= link.max_width or width * 2 < link.max_width):
        yield link.max_width, f"The card can do x{link.max_width}."
    elif not link.max_width and width < _NARROWEST_RDMA_NIC and usual:
        yield usual, f"The other NICs beside GPUs have x{usual}."
    elif width < _NARROWEST_RDMA_NIC and (nic.device or nic.id).startswith("mlx"):
        yield _NARROWEST_RDMA_NIC, f"No ConnectX adapter has under {_NARROWEST_RDMA_NIC} lanes."


def _uplink(topology: Topology, part: str) -> Link | None:
    return next((link for link in topology.links_of(part) if link.b == part and link.kind is LinkKind.PCIE), None)
