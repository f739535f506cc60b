"""Pairs in rounds, as in a round-robin tournament: nothing is in two pairs of one round."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def pair_rounds(items: Sequence[T]) -> Iterator[list[tuple[T, T]]]:
    """Every two items meet once, the earlier one first. Of an odd number, one sits each round out."""
    places = len(items) + len(items) % 2
    circle = places - 1  # the last place stays put while the others turn
    for turn in range(circle if len(items) > 1 else 0):
        meetings = [(turn, circle)]
        meetings += [((turn + step) % circle, (turn - step) % circle) for step in range(1, places // 2)]
        yield [(items[min(pair)], items[max(pair)]) for pair in meetings if max(pair) < len(items)]
