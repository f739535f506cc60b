import pytest

import gpuexplorer as gx


@pytest.fixture(scope="session", autouse=True)
def topology():
    try:
        with gx.connect("cuda") as machine:
            return machine.topology
    except gx.ExplorerError as error:
        pytest.skip(str(error))
