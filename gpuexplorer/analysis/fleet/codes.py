"""The findings that take several nodes to see: each one's stable code, likely cause and command."""

from collections.abc import Iterable

from gpuexplorer.analysis.diagnosis import Severity
from gpuexplorer.analysis.diagnosis.codes import CODES, Explanation
from gpuexplorer.analysis.fleet.results import FleetFinding

_PORTS = CODES["nic-down"].confirm
_RAILS = f"nvidia-smi topo -m; {_PORTS}"
_LOGS = f"sudo dmesg | grep -e Xid -e mlx; {_PORTS}"

FLEET_CODES = {
    "node-failed": Explanation("The node is down, or its NICs, GPUs or software keep a job from running.", _LOGS),
    "node-slow": Explanation(
        "Its partners are fast with others. Suspect its NICs, their cables and switch ports, or GPUDirect RDMA.", _RAILS
    ),
    "position-slow": Explanation(
        "Suspect the NIC nearest to it and that rail's switch, or a setting that names the wrong NIC.", _RAILS
    ),
    "fabric-split": Explanation(
        "No one node is at fault. Suspect the uplinks between the groups' switches, or rails that are cabled in "
        "another order. An oversubscribed network does this by design.",
        "ibnetdiscover --list; iblinkinfo",
    ),
    "fleet-slow": Explanation(
        "The cause is shared: the network, a setting or a driver on every node, or an expectation that is wrong.",
        CODES["collective-slow"].confirm,
    ),
    "pairs-failed": Explanation(
        "Run each again, and run each of its nodes with another partner. Set NCCL_DEBUG=INFO to see where it stops.",
        _LOGS,
    ),
    "pairs-slow": Explanation(
        "The fault may lie in either node or between them, or other jobs shared the network. Run each again, and run "
        "each of its nodes with two other partners.",
        _PORTS,
    ),
    "node-behind": Explanation(
        "Something differs from its like: the hardware's state, a BIOS setting, the job's binding or another process.",
        "gpuexplorer check",
    ),
    "odd-version": Explanation(
        "The node missed an update, or got one early.",
        "nvidia-smi --query-gpu=driver_version,vbios_version --format=csv; ibstat | grep Firmware",
    ),
    "odd-link": Explanation(
        "A link is down or trained low, or the node is built differently.", f"nvidia-smi nvlink --status; {_RAILS}"
    ),
}


def fleet_finding(
    code: str, severity: Severity, nodes: Iterable[str], title: str, evidence: Iterable[str]
) -> FleetFinding:
    cause, confirm, _ = FLEET_CODES[code]
    return FleetFinding(code, severity, tuple(nodes), title, tuple(evidence), cause, confirm)
