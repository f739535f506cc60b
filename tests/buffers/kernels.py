"""Tests of kernels over iterators. They run on the host with numba, and in tests/gpu with CuPy."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuexplorer import ExplorerError
from tests.buffers.on_a_gpu import fetched


class Kernel(NamedTuple):
    python: object
    cuda: str
    types: tuple[str, ...]  # with which the tests launch it


def _mark(out, amount):
    out.value += amount + out.index(0) + 100 * out.index(1) + 10_000 * out.index(2)


def _members(out, cell):
    out[0] = cell.offset(0, -2).offset(1).value
    out[1] = cell.forward_difference(0)
    out[2] = cell.backward_difference(1, 2)
    out[3] = cell.central_difference(1)
    out[4] = cell.second_difference(0, 2)
    out[5] = cell.mixed_difference(0, 1)
    out[6] = cell.gradient(1, 0.25)
    out[7] = cell.size(0) * 10 + cell.dimensions()


def _advect(mass, speed, weights):
    mass.value = weights[0] * speed[2] + weights[1] * speed.component(1).central_difference(0)


DOUBLES = "gx::Iterator<double>"
MARK = Kernel(
    _mark,
    """extern "C" __global__ void kernel(gx::Iterator<double> out, long amount) {
        if (gx::to_thread_cell(out)) *out += amount + out.index(0) + 100 * out.index(1) + 10000 * out.index(2);
    }""",
    (DOUBLES, "long long"),
)
MEMBERS = Kernel(
    _members,
    """extern "C" __global__ void kernel(gx::Iterator<double> out, gx::Iterator<const unsigned char> cell) {
        if (!gx::to_thread_cell(out, cell)) return;
        auto moved = cell.offset(0, -2);
        moved.shift(1);
        out[0] = *moved;
        out[1] = cell.forward_difference(0);
        out[2] = cell.backward_difference(1, 2);
        out[3] = cell.central_difference(1);
        out[4] = cell.second_difference(0, 2);
        out[5] = cell.mixed_difference(0, 1);
        out[6] = cell.gradient(1, 0.25);
        out[7] = cell.size(0) * 10 + cell.dimensions();
    }""",
    (DOUBLES, "gx::Iterator<unsigned char>"),
)
ADVECT = Kernel(
    _advect,
    """extern "C" __global__ void kernel(gx::Iterator<double> mass, gx::Iterator<float> speed,
                                         const double* __restrict__ weights) {
        if (gx::to_thread_cell(mass, speed))
            *mass = weights[0] * speed[2] + weights[1] * speed.component(1).central_difference(0);
    }""",
    (DOUBLES, "gx::Iterator<float>", "double*"),
)


def central(values, axis, spacing):
    return (np.roll(values, -1, axis) - np.roll(values, 1, axis)) / (2 * spacing)


def geometry(values, dimensions, spacing):
    """The gradient, normal and curvature of a padded array, by the Hessian. Only the interior is right."""
    dims = range(dimensions)
    gradient = np.array([central(values, dim, spacing) for dim in dims])
    hessian = np.array([[central(slope, dim, spacing) for dim in dims] for slope in gradient])
    for dim in dims:
        hessian[dim, dim] = (np.roll(values, -1, dim) - 2 * values + np.roll(values, 1, dim)) / spacing**2
    square = (gradient**2).sum(0)
    length = np.sqrt(np.where(square == 0, 1, square))
    along = np.einsum("i...,ij...,j...->...", gradient, hessian, gradient)
    inside = (slice(None), *[slice(1, -1)] * dimensions)
    return gradient[inside], (gradient / length)[inside], ((np.trace(hessian) * square - along) / length**3)[inside[1:]]


class KernelTests:
    """The fixtures are `new_block`, `build` for a Kernel, and `placed` for an array."""

    @pytest.mark.parametrize("shape", [(300,), (70, 9), (5, 6, 7), (3, 8), (0, 4)])
    def test_the_parts_cover_each_cell_of_the_region_once(self, new_block, build, shape):
        kernel = build(MARK)
        for expand, parts in itertools.product((0, 1), (["all"], ["inner", "rim"], ["inner"])):
            block = new_block(*shape, padding=2)
            for part in parts:
                block.launch(kernel, 1_000_000, expand=expand, part=part)
            indices, margin = np.indices(block.pitch) - 2, 2 if parts == ["inner"] else -expand
            inside = np.all([(margin <= at) & (at < size - margin) for at, size in zip(indices, shape, strict=True)], 0)
            marks = 1_000_000 + sum(at * 100**dim for dim, at in enumerate(indices))
            assert_array_equal(fetched(block.padded), marks * inside)

    @pytest.mark.parametrize("layout", ["contiguous", "strided"])
    def test_an_iterator_agrees_with_the_arrays(self, new_block, build, layout):
        values = np.random.default_rng(0).integers(0, 256, (11, 9)).astype(float)
        cells, out = new_block(7, 5, padding=2, dtype="u1"), new_block(7, 5, dtype=("f8", 8), layout=layout)
        cells.padded[...] = values
        out.launch(build(MEMBERS), cells)

        def at(x, y):
            return values[2 + x : 9 + x, 2 + y : 7 + y]

        expected = [
            at(-2, 1),
            at(1, 0) - at(0, 0),
            at(0, 0) - at(0, -2),
            at(0, 1) - at(0, -1),
            at(2, 0) - 2 * at(0, 0) + at(-2, 0),
            (at(1, 1) - at(1, -1) - at(-1, 1) + at(-1, -1)) / 4,
            (at(0, 1) - at(0, -1)) * 2,
            np.full((7, 5), 72),
        ]
        assert_array_equal(fetched(out.interior), np.stack(expected, -1))

    @pytest.mark.parametrize("layout", ["contiguous", "strided"])
    def test_a_struct_arrives_as_its_fields_in_either_layout(self, new_block, build, placed, layout):
        dtype = np.dtype([("mass", "f8"), ("speed", "f4", 3)], align=True)
        block = new_block(6, 4, 3, padding=1, dtype=dtype, layout=layout)
        block["speed"].padded[...] = speed = np.random.default_rng(0).integers(0, 99, (8, 6, 5, 3))
        expected = 2 * speed[1:-1, 1:-1, 1:-1, 2] + 3 * (speed[2:] - speed[:-2])[:, 1:-1, 1:-1, 1]
        block.launch(build(ADVECT), placed(np.array([2.0, 3.0])))
        assert_array_equal(fetched(block["mass"].interior), expected)
        block["mass"].launch(build(ADVECT), block["speed"], placed(np.array([4.0, 6.0])))
        assert_array_equal(fetched(block["mass"].interior), 2 * expected)

    @pytest.mark.parametrize(
        ("shape", "dtype", "result"),
        [((40,), "f8", "f8"), ((9, 35, 4), "f8", "f8"), ((7, 5), ("f4", 2), "f4"), ((7, 5), "u1", "f8"),
         ((7, 5), "f2", "f2"), ((7, 5), "c16", "c16")],
    )  # fmt: skip
    def test_the_fused_stencils_agree_with_numpy(self, new_block, shape, dtype, result):
        block = new_block(*shape, padding=2, dtype=dtype)
        values = np.random.default_rng(0).integers(0, 100, block.expanded(1).shape) * 1.0
        values[:3] = 5  # no gradient
        block.expanded(1)[...] = values = values * (2 + 1j) if result == "c16" else values
        found = block.gradient(0.5), block.normal(0.5), [block.curvature(0.5)]
        tolerance = max(np.finfo(result).eps * 4, 1e-4 if result == "f4" else 1e-10)
        for arrays, expected in zip(found, geometry(values, len(shape), 0.5), strict=True):
            assert {array.dtype for array in arrays} == {np.dtype(result)}
            stacked = np.array([fetched(array) for array in arrays]).reshape(expected.shape)
            assert_allclose(stacked, expected, rtol=tolerance, atol=tolerance)

    def test_mistakes_in_a_launch_are_named(self, new_block, build):
        block, kernel = new_block(4, 3, padding=1), build(MARK)
        for mistake, complaint in (
            (lambda: block.launch(kernel, 1, expand=2), "With padding 1, expand"),
            (lambda: block.launch(kernel, 1, part="rims"), "Did you mean rim"),
            (lambda: block.launch(kernel, new_block(3, 4)), "need one shape"),
            (lambda: block.launch(MARK.cuda, 1), "the kernel must be a"),
            (lambda: new_block(4, dtype="f2").launch(kernel, 1), "not float16"),
            (lambda: block.launch(kernel, 1, 2), "is launched with"),
            (lambda: block.launch(kernel, block), "cannot compile _mark|is launched with"),
            (lambda: new_block(4).gradient(), "With padding 0"),
            (lambda: block.gradient(0), "spacing must be"),
        ):
            with pytest.raises(ExplorerError, match=complaint):
                mistake()
        assert_array_equal(fetched(block.padded), 0)
