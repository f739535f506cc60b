"""Modelled runs with noise, and whether a diagnosis names an injected fault. For the tests and the benchmarks."""

from msgspec.structs import replace

import gpuexplorer as gx
from gpuexplorer.analysis.diagnosis.references import References
from gpuexplorer.analysis.live_check import measure_for_check
from gpuexplorer.core.experiment import Copies
from gpuexplorer.engine.connection import Connection
from gpuexplorer.model.opening import open_model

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


def checked_with_noise(name, faults, generator, hosts=None, share_of=lambda transfer, sampling: 1):
    """A live screen of a model, each figure with new noise. A copy gets `share_of` its rate."""
    machine = open_model(name, faults, hosts)
    measure = machine.measure

    def disturbed(experiment, sampling):
        for sample in measure(experiment, sampling):
            if isinstance(experiment, Copies):
                pairs = zip(sample.figures, experiment.transfers, strict=False)
                figures = (each * share_of(transfer, sampling) * generator.gauss(1, 0.02) for each, transfer in pairs)
                sample = replace(sample, figures=tuple(figures))
            yield sample

    machine.measure = disturbed
    return measure_for_check(Connection(machine), References(), preset="screen")


def names_all(found, faults):
    """Whether each fault's part leads a finding, or is among those of one that stands for several."""
    subjects = {part.lower() for finding in found for part in finding.subjects[: 2 * len(faults)]}
    if len(faults) > 1:
        return all(fault.part in subjects for fault in faults)
    (fault,) = faults
    if fault.part is None and fault.kind not in FABRIC_CODES:
        return bool(found)
    return names_first(found, fault) or fault.part in {each.subjects[0].lower() for each in found[:1] if each.subjects}


def names_only(found, faults, topology):
    """Whether no finding leads with a GPU that has no fault, and is not under a switch that has."""
    parts = {part for fault in faults for part in (fault.part or "").split("-")}
    leading = (each.subjects[0] for each in found if each.subjects and each.subjects[0].startswith("gpu"))
    return "" in parts or all(parts & {gpu, *topology.pcie_ancestors(gpu)} for gpu in leading)
