import pytest

from tests.buffers.ranks import run_ranks, run_scenarios

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("place", ["host", "fake"])
@pytest.mark.parametrize(
    "names",
    [
        ("default_protocol", "messages", "repeats", "mistakes", "wrong_sizes", "short_chunks"),
        ("wrapper", "halos", "split_halos", "changing_arrays"),
        ("ipc", "scopes", "disagreements", "absence"),
    ],
    ids=["messages", "wrapper and halos", "collective"],
)
def test_four_real_ranks(place, names):
    if place == "fake":
        pytest.importorskip("cuda.bindings")
    run_scenarios(4, place, *names)


def test_ipc_between_nodes_uses_fabric_handles():
    run_scenarios(4, "fake", "ipc_across_a_rack", "ipc_without_a_fabric")


def test_four_real_ranks_over_fake_nccl_and_nvshmem():
    pytest.importorskip("cuda.bindings")
    run_scenarios(4, "fake", "nccl", "missing_library", "nvshmem", "nvshmem_over_a_network")


@pytest.mark.parametrize("ranks", [3, 4])
def test_the_heat_equation_agrees_with_numpy(ranks):
    assert f"on {ranks} ranks by host" in run_ranks(ranks, "examples/heat_equation.py", "--steps", "10")
