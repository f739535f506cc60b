"""NUMA and all-pairs probes: every NUMA node with every GPU, all GPU pairs at once, and handshakes."""

from collections.abc import Iterator
from functools import partial
from itertools import permutations, product

from gpuexplorer.core.experiment import Engine, Handshake, Transfer
from gpuexplorer.core.probe_info import Convention, Ends, ProbeInfo, ProbeKind
from gpuexplorer.probes.job import Job, PlannedProbe, impossible
from gpuexplorer.probes.plan_inputs import PlanInputs, gpu_probe
from gpuexplorer.probes.requirements import unsupported_reason

_HANDSHAKE_ROUNDS = 500


def _numa_jobs(inputs: PlanInputs, *, inward: bool) -> Iterator[Job]:
    if not inputs.topology.numa_nodes:
        yield impossible(inputs.probe, "GB/s", "No NUMA node is known.")
    for node, gpu in product(inputs.topology.numa_nodes, inputs.gpus):
        if node.host == gpu.host:
            src, dst = (node.id, gpu.id) if inward else (gpu.id, node.id)
            yield inputs.job(inputs.sized(Transfer(src, dst, gpu.id, Engine.CE, 1)))


def _all_pairs_jobs(inputs: PlanInputs, *, pulled: bool) -> Iterator[Job]:
    possible = []
    for src, dst in permutations(inputs.gpus, 2):
        issuer = dst if pulled else src
        # Kernels that each wanted every SM would run one after another.
        sms = issuer.sm_count and max(issuer.sm_count // (len(inputs.gpus) - 1), 1)
        transfer = Transfer(src.id, dst.id, issuer.id, Engine.SM, 1, sms=sms)
        if unsupported_reason(inputs.topology, transfer):
            yield inputs.job(inputs.sized(transfer))
        else:
            possible.append(transfer)
    if possible:
        yield inputs.job(inputs.sized(*possible))


def _handshake_jobs(inputs: PlanInputs) -> Iterator[Job]:
    pairs = list(permutations(inputs.gpus, 2))
    if inputs.options.screen and not inputs.options.again:
        from gpuexplorer.probes.screen import ScreenPlan  # most runs need no routes

        pairs = ScreenPlan(inputs.topology, inputs.gpus).pairs(every_link=False) or pairs[:1]
    for a, b in pairs:
        there, back = (Transfer(src.id, dst.id, src.id, Engine.SM, 0) for src, dst in ((a, b), (b, a)))
        leader, follower = (a, b) if a.index < b.index else (b, a)
        reason = unsupported_reason(inputs.topology, there) or unsupported_reason(inputs.topology, back)
        yield Job(Handshake(leader.id, follower.id, _HANDSHAKE_ROUNDS), ((inputs.cell(there, "ns"), (0,)),), reason)


def _probes() -> Iterator[PlannedProbe]:
    for name, title, way, inward in (
        ("numa_to_device_memcpy_ce", "Each NUMA node to each GPU", "from", True),
        ("device_to_numa_memcpy_ce", "Each GPU to each NUMA node", "to", False),
    ):
        description = f"A GPU's copy engine copies {way} memory that is pinned on each NUMA node in turn."
        info = ProbeInfo(
            name, f"{title}, copy engine", description, Convention.ONE_WAY, ProbeKind.COPY, Ends.HOST_AND_GPU
        )
        yield gpu_probe(info, partial(_numa_jobs, inward=inward))
    for verb, way in (("write", "to"), ("read", "from")):
        description = f"Every GPU {verb}s {way} every peer at once, sharing its SMs equally among them."
        title = f"All pairs at once, SM kernel {verb}"
        info = ProbeInfo(
            f"all_pairs_{verb}_sm",
            title,
            description,
            Convention.ONE_WAY,
            ProbeKind.COPY,
            Ends.PEER_GPUS,
            contended=True,
        )
        yield gpu_probe(info, partial(_all_pairs_jobs, pulled=verb == "read"), least_gpus=2)
    description = "Running kernels on two GPUs pass a flag and a payload back and forth, with a timeout."
    info = ProbeInfo(
        "device_to_device_handshake",
        "Handshake between running kernels",
        description,
        Convention.ROUND_TRIP,
        ProbeKind.HANDSHAKE,
        Ends.PEER_GPUS,
    )
    yield gpu_probe(info, _handshake_jobs, "ns", least_gpus=2)


NUMA_AND_ALL_PAIRS = tuple(_probes())
