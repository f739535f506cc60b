"""Two ranks on the first GPU. Under a CUDA-aware MPI, the same scenarios also take the direct routes."""

from importlib.util import find_spec

import pytest

from tests.buffers.ranks import run_ranks, run_scenarios

pytestmark = pytest.mark.gpu


def test_messages_the_wrapper_and_halos():
    names = "default_protocol", "messages", "repeats", "wrapper", "halos", "split_halos", "changing_arrays"
    print(run_scenarios(2, "gpu", *names, timeout_s=60))


def test_the_heat_equation_agrees_with_numpy():
    assert "on 4 ranks by " in run_ranks(4, "examples/heat_equation.py", "--gpu", timeout_s=60)


def test_ipc():
    print(run_scenarios(2, "gpu", "ipc", "scopes", "disagreements", "wrong_sizes", "short_chunks", timeout_s=40))


@pytest.mark.parametrize("library", ["nccl", "nvshmem"])
def test_library(library):
    if not find_spec(library):
        pytest.skip(f"the {library} extra is not installed")
    print(run_scenarios(2, "gpu", library, timeout_s=40))
