"""Tests of what host and device blocks share. They run on the host, on the fake GPU and on a real one."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuexplorer import ExplorerError
from gpuexplorer.buffers import HostBlock
from tests.buffers.on_a_gpu import CELL, assert_same_cells, fetched, random_block


class BlockTests:
    """The fixture `new_block` is a block's constructor."""

    def test_a_swap_exchanges_the_memory_and_fields_follow_their_block(self, new_block):
        first, second = new_block(3, dtype=CELL), new_block(4, 2, padding=1, dtype=CELL)
        mass, view, address = first["mass"], first["mass"].interior, first.address
        first["mass"], second["mass"] = 1, 2
        first.swap(second)
        assert (first.shape, first.padding, second.shape, second.address) == ((4, 2), 1, (3,), address)
        assert_array_equal(fetched(mass.interior), np.full((4, 2), 2))
        assert_array_equal(fetched(view), [1, 1, 1])
        first.swap(first)
        assert first["mass"][0, 0] == 2

    @pytest.mark.parametrize("sizes", [(), (2,), (5, 4)])
    def test_assignment_takes_the_form_of_the_source(self, new_block, sizes):
        source, block = random_block((5, 4), "strided"), new_block(*sizes)
        block.assign(source)
        address = block.address
        block.assign(block)
        assert_same_cells(block, source)
        block.assign(source := random_block((5, 4), "strided", seed=1))
        assert (block.address, block.padding, block.layout) == (address, 2, "strided")
        assert_same_cells(block, source)

    def test_a_refused_assignment_loses_nothing(self, new_block):
        block, closed = new_block(3), HostBlock(4)
        block[...] = 7
        closed.close()
        for source in (closed, np.zeros(3)):
            with pytest.raises(ExplorerError, match=r"closed|Cannot copy a ndarray"):
                block.assign(source)
        assert_array_equal(fetched(block.interior), [7, 7, 7])

    def test_an_empty_block_is_sized_later(self, new_block):
        block = new_block(padding=1, dtype="i2")
        assert (block.shape, block.size, block.size_bytes, block.copy().shape) == ((), 0, 0, ())
        with pytest.raises(ExplorerError, match="no size yet"):
            block[0]
        block.resize(3, 2)
        block[...] = 1
        block.resize_dim(1, 4)
        assert_array_equal(fetched(block.padded), np.zeros((5, 6)))
        block.assign(new_block())
        assert block.shape == ()

    @pytest.mark.parametrize("layout", ["contiguous", "strided"])
    def test_a_whole_cell_is_read_and_written(self, new_block, layout):
        block = new_block(3, 2, padding=1, dtype=CELL, layout=layout)
        block[...] = (1.5, (1, 2, 3), 4)
        block[-1, 1] = cell = np.array((2.5, (5, 6, 7), 8), CELL)[()]
        block[2, 0] = block[-1, 1]
        block[0, :] = np.array([(9, 0, 0), (10, 0, 1)], CELL)
        assert block[2, 0] == cell
        assert block[1, 1] == np.array((1.5, (1, 2, 3), 4), CELL)
        assert_array_equal(fetched(block["mass"][-1:3, :]), [[0, 2.5], [9, 10], [1.5, 1.5], [2.5, 1.5]])
        with pytest.raises(ExplorerError, match="Cannot assign to cells"):
            block[0, 0] = (1, 2)
        assert block[0, 0]["mass"] == 9

    def test_a_planned_exchange_follows_swaps_and_resizes(self, new_block):
        left, right, spare = (new_block(2, padding=1) for _ in range(3))
        for step in range(1, 5):
            left[...], right[...] = step, -step
            left.start_halo_exchange(0, lower=right, upper=right).wait()
            assert (left[-1], left[2], right[-1], right[right.size]) == (-step, -step, step, step)
            right.swap(spare) if step % 2 else right.resize(step + 1)

    @pytest.mark.parametrize("layout", ["contiguous", "strided"])
    def test_a_block_is_its_own_periodic_neighbour(self, new_block, layout):
        block, source = new_block(), random_block((5, 2, 3), layout)
        block.assign(source)
        for dim in range(3):
            block.exchange_halos(dim, lower=block, upper=block if dim else None)
        wrapped = np.pad(source["speed"].interior, [(2, 2)] * 3 + [(0, 0)], "wrap")
        assert_array_equal(fetched(block["speed"].padded), wrapped)

    @pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "c16", ("f8", 3)])
    def test_values_on_the_host_are_converted_and_broadcast(self, new_block, dtype):
        block = new_block(4, 3, padding=1, dtype=dtype)
        expected = np.zeros((6, 5), dtype)
        for value in (7, np.float64(2), np.array(3), [1, 2, 3], np.full((1, 1, 1, 1), 5), expected[1:-1, 1:-1] + 9):
            block.interior[...] = expected[1:-1, 1:-1] = value
            assert_array_equal(fetched(block.padded), expected)
        for value in ([1, 2], "warm"):
            with pytest.raises(ExplorerError, match="Cannot assign"):
                block[...] = value
