import pytest

import gpuexplorer as gx


@pytest.fixture(scope="session", autouse=True)
def topology():
    try:
        with gx.connect("cuda") as machine:
            return machine.topology
    except gx.ExplorerError as error:
        pytest.skip(str(error))


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def torch():
    """At module scope it is imported before a test hides CuPy, which PyTorch looks for."""
    return pytest.importorskip("torch")
