"""Modelled runs with noise, and whether a diagnosis names an injected fault. For the tests and the benchmarks."""

from msgspec.structs import replace

import gpuexplorer as gx

RACK_PROBES = (
    "host_to_device_memcpy_ce",
    "device_to_host_memcpy_ce",
    "device_to_device_memcpy_write_ce",
    "one_to_all_multicast_sm",
)
FABRIC_CODES = {"no-fabric-manager": "fabric-manager", "stale-fabric-manager": "multicast-failed"}


def modelled(name, *probes, faults=()):
    with gx.connect(name, faults=faults) as machine:
        return machine.run(*probes)


def noisy(snapshot, generator, noise=0.02):
    """Noise that no samples give away, which is the harder case."""
    return scaled(snapshot, lambda _: generator.gauss(1, noise))


def scaled(snapshot, factor_of):
    cells = (
        cell if cell.value is None else replace(cell, value=cell.value * factor_of(cell), samples=())
        for cell in snapshot.measurements
    )
    return replace(snapshot, measurements=tuple(cells))


def as_imported(snapshot, good):
    """The faulty machine's figures, with links that look healthy and no record of the conditions."""
    gpus = tuple(
        replace(each, unusable=own.unusable)
        for each, own in zip(good.topology.gpus, snapshot.topology.gpus, strict=True)
    )
    return replace(
        snapshot,
        topology=replace(snapshot.topology, links=good.topology.links, gpus=gpus, kernel_events=None),
        conditions=(),
    )


def alarms(diagnosis):
    return [finding for finding in diagnosis if finding.severity != "info"]


def names_first(found, fault):
    if not found:
        return False
    if fault.part is None:
        return found[0].code == FABRIC_CODES[fault.kind]
    parts = fault.part.split("-")
    return list(found[0].subjects[: len(parts)]) == parts
