"""Models with one hidden fault, for a class to find. The number in `mystery-7` decides the machine and the fault."""

import hashlib
import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.model.faults import Fault
from gpuexplorer.model.machine import ModelMachine
from gpuexplorer.model.machine_spec import MachineSpec

_NAME = re.compile(r"mystery-(state-)?([0-9]{1,18})")
_NOTE = "One fault is hidden here. The topology shows the machine as designed, so only probes can find it."

_STATE_NOTE = "One fault is hidden here. Each GPU's state is as its driver reports it, and not all of that is a fault."

_GPUS = tuple(f"gpu{index}" for index in range(8))
_SWITCHES = tuple(f"switch{index}" for index in range(4))
_DOUBLE_LINKS = tuple(f"gpu{a}-gpu{b}" for a, b in ((0, 3), (0, 4), (1, 2), (1, 5), (2, 3), (4, 7), (5, 6), (6, 7)))

# A model, a fault, and the parts that it may affect. Any change here gives every course's seeds other machines.
_CASES: tuple[tuple[str, str, Sequence[str]], ...] = (
    ("dgx-h100", "pcie-width:{}:8", _GPUS),
    ("dgx-h100", "nvlink-down:{}:6", _GPUS),
    ("dgx-a100", "pcie-width:{}:4", _SWITCHES),
    ("dgx-a100", "p2p-corrupt:{}", _GPUS),
    ("dgx-a100", "nvlink-down:{}:4", _GPUS),
    ("dgx-a100", "remote-numa:{}", _GPUS),
    ("dgx1-v100", "pcie-width:{}:4", _GPUS),
    ("dgx1-v100", "nvlink-down:{}:1", _DOUBLE_LINKS),
    ("pcie-8gpu", "pcie-width:{}:8", _SWITCHES),
    ("pcie-8gpu", "acs-redirect:{}", _SWITCHES),
    ("pcie-8gpu", "remote-numa:{}", _GPUS),
    ("pcie-8gpu", "pcie-width:{}:8", _GPUS),
)

_STATE_CASES: tuple[tuple[str, str, Sequence[str]], ...] = (
    ("dgx-h100", "nvlink-errors:{}", _GPUS),
    ("dgx-h100", "remap-pending:{}", _GPUS),
    ("dgx-a100", "nvlink-errors:{}", _GPUS),
    ("dgx-a100", "remap-failed:{}", _GPUS),
    ("pcie-8gpu", "ecc-errors:{}", _GPUS),
    ("pcie-8gpu", "xid:{}:119", _GPUS),
)
_HARMLESS_XIDS = (13, 31, 43)

_Healthy = Callable[[str], MachineSpec]


class MysteryMachine(ModelMachine):
    """Computes with the fault. It describes itself without it, or in the state series, with it and harmless Xids."""

    def __init__(self, name: str, healthy: _Healthy) -> None:
        label, model, fault = mystery_case(name)
        design = healthy(model)
        faulty, shown, note = fault.inject(design), design, _NOTE
        if "state" in label:
            for xid in _HARMLESS_XIDS:
                faulty = Fault("xid", _GPUS[_hashed(f"{label} {xid}") % len(_GPUS)], xid).inject(faulty)
            shown, note = faulty, _STATE_NOTE
        super().__init__(label, faulty)
        topology = replace(shown.topology, notes=(*shown.topology.notes, note))
        self.identity = replace(self.identity, topology=topology)

    def end_run(self) -> tuple[Conditions, ...]:
        """The links' state under load would name the fault."""
        return ()


def is_mystery(target: object) -> bool:
    """Whether a name is meant as a mystery's, even if its number is missing or wrong."""
    return isinstance(target, str) and bool(
        re.fullmatch(r"mystery([-_ ]?[0-9]+|-\w*|-state-\w*)?", target.strip().lower())
    )


def is_of_mystery(snapshot: Snapshot) -> bool:
    """Whether its findings would give an answer away."""
    return any(source.origin is Origin.MODELLED and is_mystery(source.label) for source in snapshot.sources)


def mystery_case(name: object) -> tuple[str, str, Fault]:
    """The label, the model and the fault."""
    if not (isinstance(name, str) and (match := _NAME.fullmatch(name.strip().lower()))):
        raise ExplorerError(
            f"A mystery machine is named like 'mystery-7' or 'mystery-state-7', with up to 18 digits; not {name!r}."
        )
    seed, cases = int(match[2]), _STATE_CASES if match[1] else _CASES
    # The cases are shuffled in blocks, so that seeds 1 to 12 all differ, as do 13 to 24.
    deck, card = divmod(seed - 1, len(cases))
    model, form, parts = sorted(cases, key=lambda case: _hashed(f"{deck} {case[0]} {case[1]}"))[card]
    return f"mystery-{match[1] or ''}{seed}", model, Fault.parse(form.format(parts[_hashed(str(seed)) % len(parts)]))


def _hashed(text: str) -> int:
    """Unlike `random`, the same in every version of Python."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest(), "big")
