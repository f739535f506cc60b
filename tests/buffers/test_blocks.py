import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuexplorer import ExplorerError
from gpuexplorer.buffers import Arena, Block, DeviceBlock, HostBlock
from tests.buffers.block_members import BlockTests

pytestmark = pytest.mark.usefixtures("no_gpu")
CELL = np.dtype([("mass", "f8"), ("speed", "f4", 3)])


@pytest.fixture
def new_block():
    return HostBlock


class TestOnTheHost(BlockTests):
    pass


def test_the_hosts_half_of_a_pair_needs_no_gpu():
    with Block(3) as pair:
        pair.on_host()[...] = 2
        with pytest.raises(ExplorerError, match="No NVIDIA driver"):
            pair.on_device()
        assert list(pair.on_host().interior) == [2, 2, 2]


def test_a_planned_exchange_does_not_keep_a_closed_neighbour():
    with Arena(1000) as arena:
        block = HostBlock(3, padding=1)
        with HostBlock(3, padding=1, arena=arena) as neighbour:
            block.exchange_halos(0, upper=neighbour)
        arena.reset()
        with pytest.raises(ExplorerError, match="closed"):
            block.exchange_halos(0, upper=neighbour)


def numbered(*sizes, padding=2):
    block = HostBlock(*sizes, padding=padding, dtype="i4")
    block.padded[...] = np.arange(np.prod(block.pitch)).reshape(block.pitch, order="F")
    return block


def test_size_leaves_the_padding_out_and_pitch_counts_it():
    block = HostBlock(5, 4, 3, padding=2, dtype="f4")
    assert (block.shape, block.size, block.pitch, block.size_bytes) == ((5, 4, 3), 60, (9, 8, 7), 9 * 8 * 7 * 4)
    assert block.padded.strides == (4, 36, 288)
    assert [block.expanded(layers).shape for layers in range(3)] == [(5, 4, 3), (7, 6, 5), (9, 8, 7)]


def test_indices_count_from_the_interior():
    block = numbered(5, 4)
    assert (block[0, 0], block[-2, -2], block[6, 5], block[-1, 0]) == (20, 0, 71, 19)
    assert_array_equal(block[:, 0], [20, 21, 22, 23, 24])
    assert_array_equal(block[-1:6, -1:5], block.expanded(1))
    assert_array_equal(block.shifted(1, -2), block.interior - 18)
    assert_array_equal(block.neighbour(1, 1), block.interior + 10)
    assert_array_equal(block.halo(0, "upper"), block[5:7, -2:6])
    assert_array_equal(block.edge(1, "lower"), block[-2:7, 0:2])
    assert len(list(block)) == 5


def test_layouts_place_fields_as_ripple_does():
    places = {}
    for layout in ("contiguous", "strided"):
        block = HostBlock(8, 4, 2, dtype=CELL, layout=layout)
        places[layout] = [
            (view.ctypes.data - block.address, view.strides) for view in (block[name].padded for name in CELL.names)
        ]
    assert places["contiguous"] == [(0, (20, 160, 640)), (8, (20, 160, 640, 4))]
    assert places["strided"] == [(0, (8, 64, 256)), (512, (4, 96, 384, 32))]


def test_numpy_shares_the_memory_through_both_interfaces():
    block = numbered(3, 2)
    np.asarray(block)[0, 0], np.from_dlpack(block)[1, 0] = -1, -2
    assert_array_equal(block[0:2, 0], [-1, -2])


@pytest.mark.parametrize("dimensions", [2, 3])
def test_stencils_find_the_geometry_of_a_sphere(dimensions):
    block = HostBlock(*[12] * dimensions, padding=1)
    position = np.indices(block.pitch) * 0.1 + 2
    block.padded[...] = np.linalg.norm(position, axis=0)
    outwards = position[(slice(None), *[slice(1, -1)] * dimensions)] / block.interior
    assert_allclose(block.gradient(0.1), outwards, rtol=2e-3)
    assert_allclose(block.normal(), outwards, rtol=2e-3)
    assert_allclose(block.curvature(0.1), (dimensions - 1) / block.interior, rtol=2e-3)
    assert_array_equal(HostBlock(3, 3, padding=1).curvature(), 0)


def test_differences_are_not_divided():
    block = HostBlock(3, padding=2)
    block.padded[...] = np.arange(7) ** 2
    assert [block.difference(0, scheme)[0] for scheme in ("forward", "backward", "central")] == [5, 3, 8]
    assert block.difference(0, amount=2)[0] == 16


@pytest.mark.parametrize("layout", ["contiguous", "strided"])
def test_exchanges_fill_halos_and_corners_of_unequal_blocks(layout):
    world = np.arange(8 * 4 * 3 * 3).reshape(8, 4, 3, 3)
    left, right = (HostBlock(size, 4, 3, padding=2, dtype=CELL, layout=layout) for size in (5, 3))
    left["speed"], right["speed"] = world[:5], world[5:]
    left.exchange_halos(0, lower=right, upper=right)
    for dim, block in itertools.product((1, 2), (left, right)):
        block.exchange_halos(dim, upper=block)
    wrapped = np.pad(world, [(2, 2)] * 3 + [(0, 0)], "wrap")
    assert_array_equal(left["speed"].padded, wrapped[:9])
    assert_array_equal(right["speed"].padded, wrapped[5:])


def test_old_views_outlive_a_resize_and_a_close():
    with numbered(4) as block:
        old = block.interior
        block.resize(6, padding=1)
        assert_array_equal(block.padded, np.zeros(8))
    assert_array_equal(old, [2, 3, 4, 5])
    with pytest.raises(ExplorerError, match="closed"):
        block[0]


def test_an_arena_is_reset_only_when_it_is_empty():
    with Arena(1000) as arena:
        first, second = HostBlock(10, arena=arena), HostBlock(10, arena=arena)
        start, view = first.address, second.interior
        assert (start % 256, second.address - start, arena.used_bytes) == (0, 256, 336)
        first[...] = 3
        with pytest.raises(ExplorerError, match="488 of 1000 bytes left, and 800"):
            first.resize(100)
        assert_array_equal(first.interior, [3] * 10)
        first.close()
        second.close()
        with pytest.raises(ExplorerError, match="still holds 1"):
            arena.reset()
        del view
        arena.reset()
        assert HostBlock(125, arena=arena).address == start


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda: HostBlock(1, 2, 3, 4), "1 to 3 dimensions"),
        (lambda: HostBlock(2.5), "whole number"),
        (lambda: HostBlock(10**9, 10**9, 10**9), "size in bytes"),
        (lambda: HostBlock(3, dtype=object), "plain data"),
        (lambda: HostBlock(3, layout="stride"), "Did you mean strided"),
        (lambda: HostBlock(3, dtype=CELL).interior, "fields mass, speed"),
        (lambda: HostBlock(3, dtype=CELL)["sped"], "Did you mean speed"),
        (lambda: numbered(3).expanded(3), "from 0 to 2"),
        (lambda: numbered(3).shifted(0, -3), "With padding 2"),
        (lambda: numbered(3).shifted(1), "dim must be"),
        (lambda: numbered(3)[5], "from -2 to 4"),
        (lambda: numbered(3)[0:-1], "0:-1 does not fit"),
        (lambda: numbered(3).resize(3, 3), "give 1 sizes"),
        (lambda: numbered(3, 4).copy_from(numbered(4, 3)), "Cannot copy 4 x 3"),
        (lambda: numbered(3, 4).exchange_halos(0, upper=numbered(3, 5)), "may differ only"),
        (lambda: numbered(3).exchange_halos(0, upper=numbered(1)), "too few to fill"),
        (lambda: numbered(3).exchange_halos(0, upper=1, protocol="nccl"), "needs a CollectiveDeviceBuffer"),
        (lambda: numbered(3).swap(Block(3)), "Cannot swap a HostBlock with a Block"),
        (lambda: numbered(3).resize_dim(1, 2), "dim must be"),
        (lambda: HostBlock(3, dtype=CELL)[0:2], "Choose one"),
        (lambda: DeviceBlock(3), "No NVIDIA driver"),
    ],
)
def test_mistakes_are_named(mistake, complaint):
    with pytest.raises(ExplorerError, match=complaint):
        mistake()
