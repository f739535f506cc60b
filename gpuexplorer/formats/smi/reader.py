"""Reading `nvidia-smi topo -m` and `nvidia-smi topo -p2p`."""

import math
import re
from collections.abc import Iterator, Sequence

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.parts import Gpu, Nic, Peering
from gpuexplorer.core.snapshot import Reading, ReadingKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.formats.reading import imported
from gpuexplorer.formats.smi.affinity import Affinity, affinities
from gpuexplorer.formats.smi.deduction import deduce
from gpuexplorer.formats.smi.table import PEER_WORDS, DeviceTable, find_tables

_NIC_LEGEND = re.compile(r"\b(NIC[0-9]{1,4}): ?([\w.-]{1,40})")
_CAPABILITY = re.compile(r"(?:-p2p|--p2pstatus)[\s=]{1,4}([rwnap]{1,5})\b")
_REFUSALS = {
    "CNS": "the chipset does not support it",
    "GNS": "the GPU does not support it",
    "TNS": "the topology does not support it",
    "NS": "nvidia-smi says that it is not supported",
    "DR": "a registry key disables it",
}


def read_smi(lines: Sequence[str], label: str) -> Iterator[Reading]:
    tables = find_tables(lines)
    if any(not table.columns for table in tables):
        raise ExplorerError("An nvidia-smi table lacks its header and first rows, so its columns cannot be named.")
    nic_devices = dict(pair for line in lines if "NIC" in line for pair in _NIC_LEGEND.findall(line))
    for table in tables:
        yield _peer_reading(table, label) if table.is_peer_table else _relation_reading(table, nic_devices, label)


def _relation_reading(table: DeviceTable, nic_devices: dict[str, str], label: str) -> Reading:
    places = {name: at for at, name in enumerate(table.devices)}
    ids = {name: Gpu(int(name[3:])).id if name.startswith("GPU") else name for name in places}
    relations: dict[tuple[str, str], str] = {}
    contradicted = set()
    for (a, b), printed in table.cells().items():
        pair = (ids[a], ids[b]) if places[a] < places[b] else (ids[b], ids[a])
        word = "SYS" if printed == "SOC" else printed
        if relations.setdefault(pair, word) != word or pair[0] == pair[1]:
            contradicted.add(pair)
    relations = {pair: word for pair, word in relations.items() if pair not in contradicted}

    notes = _damage(table, len(relations), len(places) * (len(places) - 1) // 2)
    gpu_ids = {ids[name] for name in places if name.startswith("GPU")}
    gpu_pairs = sum(set(pair) <= gpu_ids for pair in relations)
    # Without a header, the last GPUs may be gone without a trace. Cells of NICs decide no verdict.
    gaps = [*notes] if gpu_pairs < math.comb(len(gpu_ids), 2) or _may_lack_gpus(table) else []
    if contradicted:
        a, b = min(contradicted)
        notes.append(f"The nvidia-smi table contradicts itself, as on {a} and {b}; such pairs were left unknown.")
    stated = affinities(table)
    gpus = {int(name[3:]): stated.get(name, Affinity()) for name in places if name.startswith("GPU")}
    nics = [Nic(name, nic_devices.get(name)) for name in places if not name.startswith("GPU")]
    return imported(
        ReadingKind.NVIDIA_SMI, label, "nvidia-smi topo -m", deduce(gpus, nics, relations), notes=notes, gaps=gaps
    )


def _peer_reading(table: DeviceTable, label: str) -> Reading:
    indices = {name: int(name[3:]) for name in table.devices if name.startswith("GPU")}
    capability = next(reversed(_CAPABILITY.findall(table.above)), None)
    cells = {
        (indices[a], indices[b]): word
        for (a, b), word in table.cells().items()
        if a in indices and b in indices and word in PEER_WORDS
    }
    gaps, notes = _damage(table, len(cells), len(indices) * (len(indices) - 1)), []
    if capability is None and "NS" in cells.values():
        notes.append(
            "A `topo -p2p` table came without its command, and was taken to be about reads or writes. "
            "Under `-p2p n` or `-p2p a`, NS would not rule out peer access."
        )
    topology = Topology(
        gpus=tuple(Gpu(index) for index in sorted(set(indices.values()))),
        peerings=tuple(_peering(src, dst, word, capability or "r") for (src, dst), word in cells.items()),
    )
    return imported(ReadingKind.NVIDIA_SMI, label, "nvidia-smi topo -p2p", topology, notes=notes, gaps=gaps)


def _peering(src: int, dst: int, word: str, capability: str) -> Peering:
    if word == "OK":
        return Peering(src, dst, access=True, atomics=True if capability == "a" else None)
    if word == "U":
        return Peering(src, dst, reason="nvidia-smi does not know")
    if "r" in capability or "w" in capability:
        return Peering(src, dst, access=False, reason=_REFUSALS[word])
    # Lacking atomics, or one of NVLink and PCIe, leaves access open.
    return Peering(src, dst, atomics=False if capability == "a" else None)


def _may_lack_gpus(table: DeviceTable) -> bool:
    return not table.header and all(name.startswith("GPU") for name in table.rows)


def _damage(table: DeviceTable, pairs_read: int, pairs: int) -> list[str]:
    width = len(table.columns)
    whole = len(table.rows) == len(table.devices) == width and all(len(r.cells) == width for r in table.rows.values())
    if whole and pairs_read == pairs and not table.split_word:
        return []
    read = f"{pairs_read} of its {pairs} pairs were read" if pairs_read < pairs else "it may have had more devices"
    return [f"The nvidia-smi table is cut off or damaged: {read}."]
