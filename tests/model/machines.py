"""Topologies and shortcuts that the model's tests share."""

from msgspec.structs import replace

import gpuexplorer as gx
from gpuexplorer.core.parts import Gpu, Peering
from gpuexplorer.core.topology import Topology


def run(target, *probes, faults=(), **options):
    with gx.connect(target, faults=faults) as machine:
        return machine.run(*probes, **{"preset": "full", **options})


def cells(target, probe, series="", **options):
    found = run(target, probe, **options).measurements
    return {(each.src, each.dst): each for each in found if each.series == series}


def values(target, probe, series="", **options):
    return {ends: each.value for ends, each in cells(target, probe, series, **options).items()}


def topology_of(target, *faults):
    with gx.connect(target, faults=faults) as machine:
        return machine.topology


def named(name, count, **fields):
    """What nvbandwidth's banner tells: names alone."""
    return Topology(gpus=tuple(Gpu(index, name, **fields) for index in range(count)))


def as_topo_matrix(topology, *, names):
    """What `nvidia-smi topo -m` tells of a machine's GPUs, with their names or without."""
    header = [*(gpu.id.upper() for gpu in topology.gpus), "CPU Affinity", "NUMA Affinity"]
    rows = [
        [a.id.upper(), *(topology.relation(a.id, b.id) for b in topology.gpus), a.cpu_affinity, str(a.numa_node)]
        for a in topology.gpus
    ]
    read = gx.parse("\n".join("\t".join(row) for row in (["", *header], *rows)) + "\n").topology
    gpus = tuple(replace(gpu, name=topology.gpu(gpu.index).name) for gpu in read.gpus)
    return replace(read, gpus=gpus) if names else read


def no_peers(count):
    return tuple(Peering(a, b, access=False) for a in range(count) for b in range(count) if a != b)
