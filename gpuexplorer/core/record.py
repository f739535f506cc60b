"""The base of the project's plain data."""

import msgspec


class Record(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """Immutable, compared by value, and saved without the fields that hold their default."""
