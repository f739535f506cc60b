"""Kernels run on the host. Those for a GPU are compiled here, and run in tests/gpu."""

import numpy as np
import pytest
from numba import njit

from gpuexplorer.buffers import HostBlock
from gpuexplorer.buffers.cuda_launch import _geometries, checked_source
from gpuexplorer.buffers.cuda_sources import cuda_source
from gpuexplorer.buffers.stencils import Stencil, stencil_source
from gpuexplorer.core.errors import MeasurementError
from gpuexplorer.drivers.nvrtc import compile_cubin
from tests.buffers.kernels import ADVECT, DOUBLES, MARK, MEMBERS, KernelTests

pytestmark = pytest.mark.usefixtures("no_gpu")


@pytest.fixture
def new_block():
    return HostBlock


@pytest.fixture
def build():
    return lambda kernel: kernel.python


@pytest.fixture
def placed():
    return np.asarray


@pytest.mark.slow
class TestOnTheHost(KernelTests):
    pass


def test_a_function_that_numba_has_already_is_taken_too():
    block = HostBlock(3)
    block.launch(njit(MARK.python, fastmath=True), 5)
    assert list(block.interior) == [5, 6, 7]


@pytest.mark.parametrize("kernel", [MARK, MEMBERS, ADVECT])
def test_the_header_compiles_with_a_kernel(kernel):
    assert b".text.kernel\0" in compile_cubin(checked_source(kernel.cuda, "kernel", kernel.types), "sm_80")


@pytest.mark.parametrize("types", [("gx::Iterator<float>", "long long"), (DOUBLES, "int"), (DOUBLES,)])
def test_a_kernel_with_other_parameters_does_not_compile(types):
    with pytest.raises(MeasurementError, match=r"kernel is launched with \(gx::Iterator"):
        compile_cubin(checked_source(MARK.cuda, "kernel", types), "sm_80")


def test_the_librarys_own_kernels_compile():
    types = DOUBLES, "gx::Iterator<short>", "double"
    source = checked_source(stencil_source(np.dtype("i2")), "normal", types) + cuda_source("transpose.cu")
    cubin = compile_cubin(source, "sm_80")
    for name in (*Stencil, *(f"transpose_{size}" for size in (1, 2, 4, 8))):
        assert f".text.{name}\0".encode() in cubin


def test_a_region_longer_than_a_launch_is_cut():
    pieces = list(_geometries((range(-1, 65), range(600_000)), None))
    assert [(len(box[1]), blocks, threads) for box, blocks, threads in pieces] == [
        (262_140, (2, 65535), (64, 4)),
        (262_140, (2, 65535), (64, 4)),
        (75_720, (2, 18930), (64, 4)),
    ]
