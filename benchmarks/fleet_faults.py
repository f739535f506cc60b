"""How often `fleet` gives just the right cause on made-up fleets, and how often it blames a sound node.

The figures are chosen, with log-normal noise, so this checks the logic and no threshold.
Run it from the repository root: python -m benchmarks.fleet_faults [--fleets 20] [--noise 0.04]
"""

import argparse
import random
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gpuexplorer as gx
from tools.fleets import Fault, all_pairs, bad_nodes, bad_position, node_names, ring, rounds, split, write_logs

TARGET = 0.95


class Case(NamedTuple):
    nodes: int
    jobs: Callable[[Sequence[str]], list[tuple[str, ...]]]
    code: str | None = None  # of its only finding
    bad: int = 0  # so many nodes are faulty
    share: float | None = 0.5
    fault: Callable[[Sequence[str]], Fault] | None = None
    gpus: int = 8


def in_groups(count: int) -> Callable[[Sequence[str]], Fault]:
    return lambda names: split(*(names[at::count] for at in range(count)), share=0.5)


CASES = {
    "healthy, all pairs of 3": Case(3, all_pairs),
    "healthy, all pairs of 4": Case(4, all_pairs),
    "healthy, all pairs of 12": Case(12, all_pairs),
    "healthy, a ring of 64": Case(64, ring),
    "1 of 3 at half": Case(3, all_pairs, "node-slow", 1),
    "1 of 12 at 75%": Case(12, all_pairs, "node-slow", 1, 0.75),
    "6 of 12 at half": Case(12, all_pairs, "node-slow", 6),
    "2 of 12 fail": Case(12, all_pairs, "node-failed", 2, None),
    "2 in a ring of 32": Case(32, ring, "node-slow", 2),
    "1 of 32, in 4 rounds of 4-node jobs": Case(32, partial(rounds, count=4, size=4), "node-slow", 1),
    "1 of 16, in one round": Case(16, partial(rounds, count=1), "pairs-slow", 1),
    "2 groups, all pairs of 12": Case(12, all_pairs, "fabric-split", fault=in_groups(2)),
    "3 groups, all pairs of 12": Case(12, all_pairs, "fabric-split", fault=in_groups(3)),
    "2 groups, 4 rounds of 32": Case(32, partial(rounds, count=4), "fabric-split", fault=in_groups(2)),
    "a rail, 1 GPU a node of 12": Case(12, all_pairs, "position-slow", fault=lambda _: bad_position(3), gpus=1),
}


def trial(case: Case, seed: int, noise: float) -> tuple[bool, bool]:
    """Whether it is just right, and whether a sound node is blamed."""
    names = node_names(case.nodes)
    shuffled = random.Random(seed).sample(names, len(names))
    bad = set(shuffled[: case.bad])
    fault = case.fault(shuffled) if case.fault else bad_nodes(*bad, share=case.share)
    with tempfile.TemporaryDirectory() as folder:
        fleet = gx.fleet(write_logs(Path(folder), case.jobs(names), fault, gpus=case.gpus, noise=noise, seed=seed))
    blamed = {node.name for node in fleet.nodes if node.verdict in ("fail", "warn")}
    is_right = {each.code for each in fleet.findings} == {case.code} - {None}
    return is_right and blamed == (set() if case.code == "pairs-slow" else bad), bool(blamed - bad)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fleets", type=int, default=20, help="of each kind")
    parser.add_argument("--noise", type=float, default=0.04, help="a figure's standard deviation, as a share")
    options, right, wrong = parser.parse_args(), 0, 0
    for label, case in CASES.items():
        results = [trial(case, seed, options.noise) for seed in range(options.fleets)]
        own_right, own_wrong = map(sum, zip(*results, strict=True))
        print(f"{label}: {own_right} of {options.fleets} right; a sound node is blamed in {own_wrong}")
        right, wrong = right + own_right, wrong + own_wrong
    print(f"In all: {right} of {len(CASES) * options.fleets} right; a sound node is blamed in {wrong}")
    return int(right < TARGET * len(CASES) * options.fleets)


if __name__ == "__main__":
    sys.exit(main())
