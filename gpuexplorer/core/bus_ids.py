"""PCI addresses."""

import re

_BUS_ID = re.compile(r"(?:([0-9a-f]{1,8}):(?=.{1,2}:))?([0-9a-f]{1,2}):([0-9a-f]{1,2})(?:\.([0-7]))?")


def bus_id(text: str | None, default_domain: int | None = None) -> str | None:
    """An address in any tool's spelling, as sysfs writes it. Only lspci's may lack a domain."""
    if not (match := _BUS_ID.fullmatch((text or "").lower())):
        return None
    if (domain := int(match[1], 16) if match[1] else default_domain) is None:
        return None
    return f"{domain:04x}:{int(match[2], 16):02x}:{int(match[3], 16):02x}.{match[4] or 0}"
