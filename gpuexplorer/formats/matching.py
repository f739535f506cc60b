"""Matching the GPUs of two outputs, and renumbering one to fit the other."""

import re
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from gpuexplorer.core.ends import gpu_end, rank_end
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.parts import Gpu, Link, is_numbered
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.units import counted
from gpuexplorer.routing.hardware import find_gpu_spec

READ_APART = "Read them one at a time, or let `gpuexplorer check` judge each."

_BRANDS = frozenset({"nvidia", "tesla", "geforce", "hgx"})

# Bus ids repeat from host to host, so across hosts they count only beside the host's name.
_IDENTITIES: dict[str, Callable[[Gpu], object]] = {
    "UUIDs": lambda gpu: gpu.uuid and gpu.uuid.lower().removeprefix("gpu-"),
    "bus ids": lambda gpu: gpu.bus_id,
    "hosts": lambda gpu: gpu.bus_id and gpu.host and (gpu.host, gpu.bus_id),
}


class MismatchError(ExplorerError):
    """Two outputs are not of one machine. The text says how they differ."""


def match_gpus(known: Sequence[Gpu], others: Sequence[Gpu]) -> tuple[dict[int, int], bool]:
    """The known index for each other GPU's, and whether the match rests on more than their numbering."""
    if len(known) != len(others):
        raise MismatchError(f"one has {counted(len(known), 'GPU')} and the other {len(others)}")
    by_identity = _by_identity(known, others)
    if by_identity is None and (mine := [gpu.index for gpu in known]) != (theirs := [gpu.index for gpu in others]):
        raise MismatchError(f"only one of them has a GPU {min(set(mine) ^ set(theirs), default=0)}")
    pairs = by_identity or list(zip(known, others, strict=True))
    for gpu, other in pairs:
        if gpu.name and other.name and model_of(gpu) != model_of(other):
            raise MismatchError(f"GPU {gpu.index} is {gpu.name} in one and {other.name} in the other")
        if not by_identity and gpu.bus_id and other.bus_id and gpu.bus_id != other.bus_id:
            raise MismatchError(f"GPU {gpu.index} is at {gpu.bus_id} in one and at {other.bus_id} in the other")
    return {other.index: gpu.index for gpu, other in pairs}, by_identity is not None


def match_some(known: Sequence[Gpu], some: Sequence[Gpu], *, all_of_them: bool) -> tuple[dict[int, int], bool]:
    """Like `match_gpus`, for an output that may cover only some of the GPUs."""
    by_identity = _some_by_identity(known, some)
    pairs = by_identity or _some_by_number(known, some, all_of_them=all_of_them)
    for gpu, other in pairs:
        # lspci has its own names for the models.
        if len({spec.name for each in (gpu, other) if (spec := find_gpu_spec(each.name))}) > 1:
            raise MismatchError(f"GPU {gpu.index} is {gpu.name} in one and {other.name} in the other")
    return {other.index: gpu.index for gpu, other in pairs}, bool(by_identity)


def _some_by_identity(known: Sequence[Gpu], some: Sequence[Gpu]) -> list[tuple[Gpu, Gpu]]:
    for what in ("UUIDs", "bus ids"):
        identity = _IDENTITIES[what]
        mine, theirs = ({identity(gpu): gpu for gpu in gpus if identity(gpu)} for gpus in (known, some))
        distinct = len(mine) == sum(bool(identity(gpu)) for gpu in known)
        if distinct and len(theirs) == len(some) and theirs.keys() <= mine.keys():
            return [(mine[key], gpu) for key, gpu in theirs.items()]
        # A MIG instance has a UUID of its own.
        if (
            len(mine) == len(known)
            and theirs.keys() - mine.keys()
            and not (what == "UUIDs" and any(gpu.mig for gpu in known))
        ):
            raise MismatchError(f"their GPUs have different {what}")
    return []


def _some_by_number(known: Sequence[Gpu], some: Sequence[Gpu], *, all_of_them: bool) -> list[tuple[Gpu, Gpu]]:
    by_index = {gpu.index: gpu for gpu in known}
    if len({gpu.host for gpu in known}) > 1:
        raise MismatchError("one spans several hosts, and the other does not say which it is of")
    unnumbered = not all(map(is_numbered, some))
    if unnumbered and len(known) == len(some) and (len(known) == 1 or all(gpu.bus_id for gpu in some)):
        return list(zip(known, some, strict=True))
    if unnumbered:
        raise MismatchError("nothing says which of the GPUs it describes")
    if any(gpu.index not in by_index for gpu in some) or (all_of_them and len(some) != len(known)):
        raise MismatchError(f"one has {counted(len(known), 'GPU')} and the other {len(some)}")
    return [(by_index[gpu.index], gpu) for gpu in some]


def could_be_some_of(known: Sequence[Gpu], fewer: Sequence[Gpu]) -> bool:
    """Whether they are fewer, and have no host, bus id or model that the known GPUs lack."""
    facts: tuple[Callable[[Gpu], object], ...] = (
        lambda gpu: gpu.host,
        lambda gpu: gpu.bus_id,
        lambda gpu: model_of(gpu) if is_numbered(gpu) else None,
    )
    pairs = ([set(filter(None, map(fact, gpus))) for gpus in (known, fewer)] for fact in facts)
    return len(fewer) < len(known) and all(theirs <= mine for mine, theirs in pairs if mine)


def model_of(gpu: Gpu) -> tuple[str, ...]:
    """The name without the brand, which drivers of different ages print differently."""
    return tuple(word for word in re.findall("[a-z0-9]+", (gpu.name or "").lower()) if word not in _BRANDS)


def renumbered(snapshot: Snapshot, indices: Mapping[int, int]) -> Snapshot:
    if all(old == new for old, new in indices.items()):
        return snapshot
    ends = {end(old): end(new) for old, new in indices.items() for end in (gpu_end, rank_end)}

    def named(end: str) -> str:
        return ends.get(end, end)

    def relinked(links: Sequence[Link]) -> tuple[Link, ...]:
        return tuple(replace(link, a=named(link.a), b=named(link.b)) for link in links)

    topology = snapshot.topology
    gpus = (replace(gpu, index=indices[gpu.index]) for gpu in topology.gpus)
    ranks = (
        replace(
            rank,
            index=indices.get(rank.index, rank.index),
            gpu_of=None if rank.gpu_of is None else indices.get(rank.gpu_of, rank.gpu_of),
        )
        for rank in topology.ranks
    )
    topology = replace(
        topology,
        gpus=tuple(sorted(gpus, key=lambda gpu: gpu.index)),
        links=relinked(topology.links),
        kernel_events=topology.kernel_events
        and tuple(
            replace(each, gpu=None if each.gpu is None else indices.get(each.gpu)) for each in topology.kernel_events
        ),
        ranks=tuple(sorted(ranks, key=lambda rank: rank.index)),
        stated_relations=tuple(replace(each, a=named(each.a), b=named(each.b)) for each in topology.stated_relations),
        peerings=tuple(
            replace(each, src=indices.get(each.src, each.src), dst=indices.get(each.dst, each.dst))
            for each in topology.peerings
        ),
    )
    measurements = tuple(
        replace(cell, src=named(cell.src), dst=named(cell.dst), initiator=cell.initiator and named(cell.initiator))
        for cell in snapshot.measurements
    )
    conditions = tuple(
        replace(each, gpu=indices.get(each.gpu, each.gpu), pcie_path=relinked(each.pcie_path))
        for each in snapshot.conditions
    )
    return replace(snapshot, topology=topology, measurements=measurements, conditions=conditions)


def _by_identity(known: Sequence[Gpu], others: Sequence[Gpu]) -> list[tuple[Gpu, Gpu]] | None:
    for what, identity in _IDENTITIES.items():
        mine, theirs = ({identity(gpu): gpu for gpu in gpus if identity(gpu)} for gpus in (known, others))
        if len(mine) == len(theirs) == len(known):
            if mine.keys() == theirs.keys():
                return [(gpu, theirs[key]) for key, gpu in mine.items()]
            if what != "hosts":  # a container, or NCCL's XML, renames them
                raise MismatchError(f"their GPUs have different {what}")
    return None
