"""Rebuilding a snapshot field by field. Numbers pass; text passes only by a rule for its field."""

from collections import defaultdict
from collections.abc import Callable
from enum import Enum
from functools import cache, partial
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.health import KernelEvent
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.probe_info import ProbeInfo
from gpuexplorer.core.snapshot import Snapshot, Source
from gpuexplorer.core.topology import Topology
from gpuexplorer.formats.redaction.vocabulary import SHAPES, known_probe, safe_gpu_name, safe_prose
from gpuexplorer.model.opening import model_names

_SHAPED = ("bus_id", "cpus", "cpu_model", "virtualisation", "compute_mode", "iommu", "fabric", "engine", "created")
_CAUSE_FIELDS = {"reason": "cause", "unusable": "unusable_cause"}
_FIELD_NAMES = frozenset([*Gpu.__struct_fields__, *Conditions.__struct_fields__])


def redacted(snapshot: Snapshot) -> Snapshot:
    """A copy with the same figures and verdict. Hosts become `host1`, `host2`, ..., and files `source1`, ..."""
    clean: Snapshot = _Rebuilder(snapshot).rebuilt(snapshot, "")
    return clean


def _shaped(shape: str, text: str) -> str | None:
    return text if SHAPES[shape].fullmatch(text) else None


def _without_uuid(topology: Topology, event: KernelEvent) -> KernelEvent:
    """An event that only its UUID placed, or kept from the GPU now at its address, must stay so."""
    part = topology.parts.get(topology.part_of(event) or "")
    if part is topology.parts.get(topology.part_of(replace(event, uuid=None)) or ""):
        return event
    return replace(event, gpu=part.index) if isinstance(part, Gpu) else replace(event, bus_id=None)


class _Rebuilder:
    def __init__(self, snapshot: Snapshot) -> None:
        self._placeholders: dict[str, dict[str, str]] = defaultdict(dict)
        self._taken = set(snapshot.topology.parts)
        rules: dict[str, Callable[[str], str | None]] = {
            **{field: partial(_shaped, field) for field in (*_SHAPED, "throttle_reasons", "driver_code", "chip")},
            **dict.fromkeys(("uuid", "serial", "settings"), lambda _: None),
            **dict.fromkeys(
                ("version", "driver_version", "cuda_version", "compute_capability"), partial(_shaped, "version")
            ),
            **dict.fromkeys(("vbios_version", "firmware_version"), partial(_shaped, "firmware")),
            **dict.fromkeys(("note", "notes", "reason", "unusable", "gaps", "unknown"), safe_prose),
            **dict.fromkeys(("id", "a", "b", "src", "dst", "initiator"), partial(self._shaped_or, "part", "nic")),
            **dict.fromkeys(("label", "file"), self._label),
            "host": partial(self._placeholder, "host"),
            "name": safe_gpu_name,
            "probe": lambda name: name if known_probe(name) else self._placeholder("probe", name),
            "series": partial(self._shaped_or, "series", "series"),
            "device": partial(_shaped, "part"),
            "cpu_affinity": partial(_shaped, "cpus"),
            "acs_redirects": lambda port: _shaped("bus_id", port) or "a port",
            "options": partial(_shaped, "option"),
            "word": lambda word: _shaped("word", word) or "unknown",
            "unit": lambda unit: _shaped("unit", unit) or "ns",
            "tool": lambda tool: match[0] if (match := SHAPES["tool"].match(tool)) else "another tool",
        }
        self._rules = {field: cache(rule) for field, rule in rules.items()}

    def rebuilt(self, value: Any, field: str) -> Any:
        """Text in a field that has no rule is an error, so that a new field cannot leak."""
        if value is None or isinstance(value, Enum | int | float) or field in ("samples", "profile"):
            return value
        if isinstance(value, str):
            return self._rules[field](value)
        if isinstance(value, tuple):
            items = [each for item in value if (each := self.rebuilt(item, field)) is not None]
            return tuple(dict.fromkeys(items) if field in ("notes", "gaps") else items)
        if isinstance(value, dict):
            pairs = ((key, self.rebuilt(each, field)) for key, each in value.items())
            return {
                key: each for key, each in pairs if each is not None and (key in _FIELD_NAMES or _shaped("option", key))
            }
        return self._record(value)

    def _record(self, record: msgspec.Struct) -> msgspec.Struct:
        if isinstance(record, ProbeInfo):
            name = self.rebuilt(record.name, "probe")
            known = known_probe(record.name) or ProbeInfo(
                name, name, "", record.convention, axis=record.axis and "step"
            )
            return replace(record, name=known.name, title=known.title, description=known.description, axis=known.axis)
        if isinstance(record, Topology) and record.kernel_events:
            record = replace(record, kernel_events=tuple(_without_uuid(record, each) for each in record.kernel_events))
        clean = replace(record, **{name: self.rebuilt(each, name) for name, each in asdict(record).items()})
        for field, cause_field in _CAUSE_FIELDS.items():
            if (cause := getattr(record, cause_field, None)) and (text := getattr(record, field, None)):
                clean = replace(clean, **{field: safe_prose(text, cause)})
        if isinstance(record, Source) and record.origin is Origin.MODELLED and record.label in model_names():
            return replace(clean, label=record.label)
        return clean

    def _label(self, label: str) -> str:
        return self._placeholders["host"].get(label) or self._placeholder("source", label)

    def _shaped_or(self, shape: str, stem: str, text: str) -> str:
        return text if SHAPES[shape].fullmatch(text) else self._placeholder(stem, text)

    def _placeholder(self, stem: str, text: str) -> str:
        given = self._placeholders[stem]
        if text not in given:
            number = len(given) + 1
            while f"{stem}{number}" in self._taken:
                number += 1
            given[text] = f"{stem}{number}"
            self._taken.add(given[text])
        return given[text]
