"""A node's NICs, as a user states them."""

import re
from typing import Self

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.record import Record
from gpuexplorer.core.units import BITS_PER_BYTE

_MOST_NICS = 64
_MOST_GBIT = 3200
_SPELLING = re.compile(
    r"([0-9]{1,4}) ?[x\N{MULTIPLICATION SIGN}*] ?([0-9]{1,6}(?:\.[0-9]{1,3})?) ?(?:[Gg](?:b|bit|bps|b/s|bit/s|bE)?)?"
)


class Network(Record, frozen=True):
    nics: int  # of each node
    rate_gbit: float  # of each, in Gbit/s

    @classmethod
    def parse(cls, text: object) -> Self:
        """`GB/s` is refused, since it is eight times what is meant."""
        match = _SPELLING.fullmatch(text.strip().replace("X", "x")) if isinstance(text, str) else None
        if not (match and 1 <= int(match[1]) <= _MOST_NICS and 1 <= float(match[2]) <= _MOST_GBIT):
            raise ExplorerError(
                f"Cannot read the network {text!r}. Give a node's NICs (up to {_MOST_NICS}) and the Gbit/s of each "
                f"(1 to {_MOST_GBIT:,}), such as 8x400."
            )
        return cls(int(match[1]), float(match[2]))

    @property
    def nic_gbps(self) -> float:
        return self.rate_gbit / BITS_PER_BYTE

    def __str__(self) -> str:
        return f"{self.nics}x{self.rate_gbit:g}"
