"""The shape of a strided copy."""

from typing import NamedTuple


class Box(NamedTuple):
    """`depth` planes of `height` rows. Rows start a pitch apart, and planes a number of rows apart."""

    width_bytes: int
    height: int
    depth: int
    dst_pitch_bytes: int
    dst_rows: int
    src_pitch_bytes: int
    src_rows: int
