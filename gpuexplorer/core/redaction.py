"""Removing what identifies a machine, before a snapshot is shared."""

import re
from typing import Any

import msgspec

from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.snapshot import Snapshot

_UUID = r"(?:GPU-|MIG-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_PROSE_FIELDS = ("notes", "note", "reason", "unusable", "unknown", "description", "options")


def redacted(snapshot: Snapshot) -> Snapshot:
    """A copy without host names, UUIDs, serials or file names. Hosts become `host1`, `host2`, ..."""
    hosts = dict.fromkeys(part.host for part in snapshot.topology.parts.values() if part.host)
    stand_ins = {host: f"host{number}" for number, host in enumerate(hosts, 1)}
    for number, source in enumerate(snapshot.sources, 1):
        if source.origin is not Origin.MODELLED:
            stand_ins.setdefault(source.label, f"source{number}")
    for gpu in snapshot.topology.gpus:
        stand_ins |= {secret: "(redacted)" for secret in (gpu.uuid, gpu.serial) if secret}
    names = [rf"(?<!\w){re.escape(name)}(?!\w)" for name in sorted(stand_ins, key=len, reverse=True) if name]
    in_prose = re.compile("|".join([f"(?i:{_UUID})", *names]))

    def scrub(value: Any, field: str) -> Any:
        if field in ("uuid", "serial"):
            return None
        if isinstance(value, msgspec.Struct):
            fields = msgspec.structs.asdict(value)
            return msgspec.structs.replace(value, **{name: scrub(each, name) for name, each in fields.items()})
        if isinstance(value, tuple) and field not in ("samples", "profile"):
            return tuple(scrub(each, field) for each in value)
        if isinstance(value, dict):
            return {key: scrub(each, field) for key, each in value.items()}
        if field in ("host", "label"):
            return stand_ins.get(value, value)
        if isinstance(value, str) and field in _PROSE_FIELDS:
            return in_prose.sub(lambda match: stand_ins.get(match[0], "(redacted)"), value)
        return value

    clean: Snapshot = scrub(snapshot, "")
    return clean
