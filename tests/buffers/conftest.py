import pytest


@pytest.fixture
def fake(request):
    pytest.importorskip("cuda.bindings")
    from tests.buffers.fake_cuda import fake_gpus

    with fake_gpus(**getattr(request, "param", {})) as libcuda:
        yield libcuda
        assert libcuda.stack == [], "the caller's GPU was not restored"
        assert not libcuda.events


@pytest.fixture
def gpu(fake):
    """A fake GPU's number. tests/gpu runs the tests that ask for this on a real one."""
    return 1


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr("gpuexplorer.drivers.memory._opened", lambda: "No NVIDIA driver is installed.")
