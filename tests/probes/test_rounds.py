from itertools import chain, combinations

import pytest

from gpuexplorer.probes.rounds import pair_rounds


@pytest.mark.parametrize("count", [0, 1, 2, 3, 4, 7, 18, 72])
def test_every_two_meet_once_and_all_but_one_are_busy_in_each_round(count):
    rounds = list(pair_rounds(range(count)))
    assert sorted(chain(*rounds)) == list(combinations(range(count), 2))
    for pairs in rounds:
        assert len(set(chain(*pairs))) == 2 * len(pairs) == count - count % 2
