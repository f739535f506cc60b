"""The table of faults that a model can be given, and their short spelling."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.core.topology import Topology
from gpuexplorer.drivers.kernel_log import FALLEN_OFF_THE_BUS
from gpuexplorer.model import injection, state_injection
from gpuexplorer.model.fault_sites import FaultSites
from gpuexplorer.model.injection import Injection
from gpuexplorer.model.machine_spec import MachineSpec
from gpuexplorer.routing.completion import completed


class FaultType(NamedTuple):
    title: str  # in the dashboard's menu
    description: str
    example: str  # with every field that it takes
    probe: str  # one that shows it
    inject: Callable[[Injection], MachineSpec]
    typical: Callable[[FaultSites], Iterable[tuple[str | None, int | None]]]  # a part and an amount for each place
    default_part: str | None = None  # what it affects without a part; None if it needs all its fields
    changes_figures: bool = True  # or else only the GPU's state shows it


def _each(parts: Callable[[FaultSites], Iterable[str]]) -> Callable[[FaultSites], Iterable[tuple[str, None]]]:
    return lambda sites: ((part, None) for part in parts(sites))


_FROM_HOST, _PAIRS = "host_to_device_memcpy_ce", "device_to_device_memcpy_write_ce"
_ALL_GATHER = "nccl_all_gather_busbw"  # always a ring, where an all-reduce on two nodes can hide a slow network
FAULTS = {
    "nvlink-down": FaultType(
        "Pull NVLinks",
        "NVLinks of {part} down: {amount}",
        "gpu2:1",
        _PAIRS,
        injection.cut_nvlinks,
        FaultSites.nvlink_losses,
    ),
    "pcie-width": FaultType(
        "Narrow a PCIe link",
        "The PCIe link of {part} trained down to x{amount}",
        "gpu2:4",
        _FROM_HOST,
        injection.narrow_pcie_link,
        FaultSites.narrower_widths,
    ),
    "pcie-generation": FaultType(
        "Lower a PCIe generation",
        "The PCIe link of {part} stuck at generation {amount}",
        "gpu2:3",
        _FROM_HOST,
        injection.lower_pcie_generation,
        FaultSites.lower_generations,
    ),
    "acs-redirect": FaultType(
        "Turn on ACS",
        "ACS sending the peer traffic of {part} up to the CPU",
        "switch0",
        "device_to_device_bidirectional_memcpy_write_ce",
        injection.enable_acs,
        _each(FaultSites.peer_switches),
        "every switch",
    ),
    "remote-numa": FaultType(
        "Pin on the far socket",
        "The host buffers of {part} on another socket",
        "gpu2",
        _FROM_HOST,
        injection.pin_remotely,
        _each(FaultSites.remote_nodes),
        "every GPU",
    ),
    "p2p-off": FaultType(
        "Turn off peer access",
        "Peer access off for {part}",
        "gpu2",
        _PAIRS,
        injection.disable_peer_access,
        _each(FaultSites.peered_gpus),
        "every GPU",
    ),
    "p2p-corrupt": FaultType(
        "Corrupt peer copies",
        "The peer copies of {part} delivering wrong bytes",
        "gpu2",
        _PAIRS,
        injection.corrupt_peer_copies,
        _each(FaultSites.peered_gpus),
        "every GPU",
    ),
    "nvlink-errors": FaultType(
        "Make an NVLink retry",
        "An NVLink of {part} corrupting packets",
        "gpu2",
        _PAIRS,
        state_injection.corrupt_nvlink,
        _each(FaultSites.nvlinked_gpus),
    ),
    "xid": FaultType(
        "Drop a GPU off the bus",
        "Xid {amount} logged by {part}",
        "gpu2:79",
        _FROM_HOST,
        state_injection.log_xid,
        lambda sites: [(gpu, FALLEN_OFF_THE_BUS) for gpu in sites.gpus()],
    ),
    "ecc-errors": FaultType(
        "Flip two bits of memory",
        "An uncorrectable ECC error on {part}",
        "gpu2",
        _FROM_HOST,
        state_injection.memory_fault(48, ecc_errors=1, lifetime_ecc_errors=1),
        _each(FaultSites.gpus),
        changes_figures=False,
    ),
    "remap-pending": FaultType(
        "Leave a remapping pending",
        "A bad row of {part} waiting for a reset",
        "gpu2",
        _FROM_HOST,
        state_injection.memory_fault(63, remapped_rows=1, remap_pending=True),
        _each(FaultSites.gpus),
        changes_figures=False,
    ),
    "remap-failed": FaultType(
        "Run out of spare rows",
        "A bad row of {part} that cannot be remapped",
        "gpu2",
        _FROM_HOST,
        state_injection.memory_fault(64, remapped_rows=8, remap_failed=True),
        _each(FaultSites.gpus),
        changes_figures=False,
    ),
    "no-fabric-manager": FaultType(
        "Stop the fabric manager",
        "No fabric manager, so that CUDA cannot start",
        "",
        _PAIRS,
        injection.stop_fabric_manager,
        lambda sites: [(None, None)] * bool(sites.switched_gpus()),
    ),
    "stale-fabric-manager": FaultType(
        "Restart the fabric manager",
        "A restarted fabric manager, so that multicast fails",
        "",
        "one_to_all_multicast_sm",
        injection.restart_fabric_manager,
        lambda sites: [(None, None)] * any(gpu.multicast for gpu in sites.switched_gpus()),
    ),
    "nic-down": FaultType(
        "Pull a NIC's cable",
        "The port of {part} down",
        "nic2",
        _ALL_GATHER,
        injection.take_nic_down,
        _each(FaultSites.nics),
    ),
    "nic-rate": FaultType(
        "Slow a NIC",
        "The port of {part} trained down to {amount} Gbit/s",
        "nic2:200",
        _ALL_GATHER,
        injection.lower_nic_rate,
        FaultSites.halved_nic_rates,
    ),
    "gpudirect-off": FaultType(
        "Turn off GPUDirect",
        "No GPUDirect RDMA, so that data between nodes passes through host memory",
        "",
        _ALL_GATHER,
        injection.disable_gpudirect,
        lambda sites: [(None, None)] * bool(sites.nics()),
    ),
    "sockets": FaultType(
        "Fall back to sockets",
        "TCP sockets in place of RDMA",
        "",
        _ALL_GATHER,
        injection.fall_back_to_sockets,
        lambda sites: [(None, None)] * sites.has_network(),
    ),
}


@dataclass(frozen=True)
class Fault:
    """One thing wrong with a machine, spelt `kind:part:amount`. Without a part it affects all that it can."""

    kind: str
    part: str | None = None  # for NVLinks, also a pair: gpu0-gpu3
    amount: int | None = None

    def __post_init__(self) -> None:
        row = fault_type(self.kind)
        takes = (bool(row.example), ":" in row.example)
        has = (isinstance(self.part, str), type(self.amount) is int)
        if has != takes and not (row.default_part and self.part is None and self.amount is None):
            raise _misspelt(self.kind, str(self))

    @classmethod
    def parse(cls, text: str) -> Self:
        kind, *fields = (field.strip() for field in text.lower().split(":"))
        kind = kind.replace("_", "-")
        amounts = [field.removeprefix("x").removeprefix("gen") for field in fields[1:]]
        if len(amounts) > 1 or not all(amount.isdecimal() and len(amount) < 5 for amount in amounts):
            raise _misspelt(kind, text)
        return cls(kind, fields[0] if fields else None, int(amounts[0]) if amounts else None)

    @property
    def description(self) -> str:
        row = FAULTS[self.kind]
        return row.description.format(part=self.part or row.default_part, amount=self.amount)

    def inject(self, machine_spec: MachineSpec) -> MachineSpec:
        try:
            return FAULTS[self.kind].inject(
                Injection(machine_spec, FaultSites(machine_spec.topology), self.part, self.amount)
            )
        except ExplorerError as error:
            raise ExplorerError(f"Cannot inject {str(self)!r}. {error}") from None

    def __str__(self) -> str:
        return ":".join(str(field) for field in (self.kind, self.part, self.amount) if field is not None)


def fault_type(kind: str) -> FaultType:
    if kind not in FAULTS:
        raise unknown_name("fault", kind, FAULTS)
    return FAULTS[kind]


def possible_faults(topology: Topology) -> list[Fault]:
    """A typical fault of each kind for each part that can have it. Other amounts can be injected too."""
    sites = FaultSites(completed(topology))
    return [Fault(kind, part, amount) for kind, row in FAULTS.items() for part, amount in row.typical(sites)]


def _misspelt(kind: str, text: str) -> ExplorerError:
    example = f"{kind}:{fault_type(kind).example}".rstrip(":")
    return ExplorerError(f"Cannot read the fault {text!r}. Write it like {example}.")
