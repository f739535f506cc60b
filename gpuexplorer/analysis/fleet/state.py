"""What each node says of its driver, firmware and links, and the nodes that differ from their like."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from gpuexplorer.analysis.diagnosis import Severity
from gpuexplorer.analysis.fleet.codes import fleet_finding
from gpuexplorer.analysis.fleet.results import FleetFinding
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.grouping import group_values, grouped
from gpuexplorer.core.parts import Gpu, LinkKind, Nic
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.units import counted, listed

_RARE = 1 / 3  # of the nodes; where more differ, as during an upgrade, none is the odd one
_MOST_VALUES = 6


class FactName(StrEnum):
    DRIVER = "driver"
    NCCL = "NCCL version"
    VBIOS = "VBIOS"
    NIC_FIRMWARE = "NIC firmware"
    GPU_COUNT = "GPU count"
    NVLINKS = "NVLinks up on a GPU"
    PCIE_WIDTH = "PCIe width of a GPU"
    PCIE_GENERATION = "PCIe generation under load"
    PORTS = "RDMA ports up"
    PORT_RATES = "RDMA Gbit/s in all"


_SAID_BY: dict[str, set[str]] = {
    FactName.GPU_COUNT: {"gpu-missing"},
    FactName.NVLINKS: {"nvlink-down"},
    FactName.PCIE_WIDTH: {"pcie-width"},
    FactName.PCIE_GENERATION: {"pcie-generation"},
    FactName.PORTS: {"nic-down", "nic-missing"},
    FactName.PORT_RATES: {"nic-down", "nic-missing", "nic-slow"},
}


class Fact(NamedTuple):
    text: str
    amount: float | None = None  # of a link, where less is worse; a version has none


def hardware_words(gpu_names: Sequence[str]) -> str:
    return " + ".join(f"{count} x {name}" for name, count in sorted(Counter(gpu_names).items()))


def facts_of(snapshot: Snapshot, gpus: Sequence[Gpu], nics: Sequence[Nic]) -> dict[str, Fact]:
    """Of the host that has these GPUs and NICs. A source may list only some of them, so each fact is of the worst."""
    topology, ids = snapshot.topology, {gpu.id for gpu in gpus}
    loaded = [link for each in snapshot.conditions for link in each.pcie_path[:1] if link.b in ids]
    stated = (link for gpu in ids for link in topology.links_of(gpu) if link.kind is LinkKind.PCIE and link.b == gpu)
    own = [*loaded, *(link for link in stated if not link.inferred)]
    ports = [nic for nic in nics if nic.rdma and nic.down is not None]
    whole = not topology.gpus_hidden and all(gpu.uuid or topology.links for gpu in gpus)
    versions = {
        FactName.DRIVER: [topology.driver_version],
        FactName.NCCL: [source.nccl.version for source in snapshot.sources if source.nccl],
        FactName.VBIOS: [gpu.vbios_version for gpu in gpus],
        FactName.NIC_FIRMWARE: [nic.firmware_version for nic in nics],
    }
    amounts: dict[FactName, Iterable[float | None]] = {
        FactName.GPU_COUNT: [len(gpus)] if whole and gpus else [],
        FactName.NVLINKS: [] if topology.gpus_hidden else map(topology.nvlinks_up, gpus),
        FactName.PCIE_WIDTH: (link.width for link in own),
        FactName.PCIE_GENERATION: (link.generation for link in loaded),
        FactName.PORTS: [sum(not nic.down for nic in ports)] if ports else [],
        FactName.PORT_RATES: [sum(rates)] if (rates := [nic.rate_gbit for nic in ports if nic.rate_gbit]) else [],
    }
    facts = {
        name.value: Fact(", ".join(found)) for name, each in versions.items() if (found := in_order(filter(None, each)))
    }
    for name, each in amounts.items():
        if known := [amount for amount in each if amount is not None]:
            facts[name.value] = Fact(f"{min(known):g}", min(known))
    return facts


def worst_facts(readings: Iterable[Mapping[str, Fact]]) -> dict[str, Fact]:
    """One node's facts from several files: its least amounts, and every version that was seen."""
    by_name = group_values(item for facts in readings for item in facts.items())
    return {
        name: Fact(", ".join(in_order(version for fact in facts for version in fact.text.split(", "))))
        if facts[0].amount is None
        else min(facts, key=lambda fact: fact.amount or 0)
        for name, facts in by_name.items()
    }


def odd_ones_out(
    like_nodes: Mapping[str, Mapping[str, Fact]], alarms: Mapping[str, Collection[str]]
) -> Iterator[FleetFinding]:
    """A version that few nodes have, or a link that is worse on a few. Any other difference is a note.

    `alarms` are the codes of each node's own findings, which are not repeated.
    """
    few_ports: set[str] = set()
    by_name = group_values((name, (fact, node)) for node, facts in like_nodes.items() for name, fact in facts.items())
    for name, stated in by_name.items():
        nodes_with = sorted(group_values(stated).items(), key=lambda each: (-len(each[1]), -(each[0].amount or 0)))
        (usual, usual_nodes), *others = nodes_with
        if not others:
            continue
        tally = [f"{fact.text}: {listed(in_order(nodes))}." for fact, nodes in nodes_with[:_MOST_VALUES]]
        odd = {
            node: fact
            for fact, nodes in others
            for node in nodes
            if len(nodes) <= _RARE * len(stated) and len(usual_nodes) * 2 > len(stated) and _is_worse(fact, usual)
        }
        code = "odd-version" if usual.amount is None else "odd-link"
        told = {node for node in odd if not _SAID_BY.get(name, set()).isdisjoint(alarms[node])}
        told |= few_ports if name == FactName.PORT_RATES else set()
        few_ports |= odd.keys() if name == FactName.PORTS else set()
        if named := in_order(odd.keys() - told):
            texts = listed(in_order(fact.text for fact in map(odd.__getitem__, named)), "or")
            title = f"{listed(named)}: {name} is {texts}, and {usual.text} on {counted(len(usual_nodes), 'like node')}"
            yield fleet_finding(code, Severity.WARN, named, title, tally)
        elif not odd:
            yield fleet_finding(code, Severity.INFO, (), f"Like nodes differ in {name}", tally)


def _is_worse(fact: Fact, usual: Fact) -> bool:
    return fact.amount is None or usual.amount is None or fact.amount < usual.amount


def like_groups(models: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """Nodes by their GPUs' model and number. One that has lost a few GPUs stays with the nodes that have them all."""
    sizes = {
        model: Counter(map(len, alike))
        for model, alike in group_values((frozenset(each), each) for each in models.values()).items()
    }

    def kind(node: str) -> tuple[frozenset[str], int]:
        model, count = frozenset(models[node]), len(models[node])
        usual = sizes[model].most_common(1)[0][0]
        return model, usual if usual / 2 < count < usual else count

    return grouped(models, kind)
