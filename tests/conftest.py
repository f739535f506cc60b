import os
import time
import uuid

import pytest

# Tests look for whole phrases in the command line's output. Those about its width set their own.
os.environ["COLUMNS"] = "200"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if not any(item.get_closest_marker(name) for name in ("slow", "browser", "gpu", "slurm")):
            item.add_marker("fast")


@pytest.fixture(autouse=True)
def recent_folder(monkeypatch, tmp_path_factory):
    """No test reads or writes the recent work of whoever runs it."""
    folder = tmp_path_factory.getbasetemp() / f"recent-{uuid.uuid4().hex}"
    monkeypatch.setenv("GPUEXPLORER_RECENT_DIR", str(folder))
    return folder


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, downloads):
    # Imported late, so that the other tests run without Playwright.
    from tools.browser_harness import find_browser, launched

    if not find_browser(request.param):
        pytest.skip(f"{request.param} is not on PATH, and GPUEXPLORER_{request.param.upper()} is not set.")
    with launched(request.param, downloads_path=downloads) as opened:
        yield opened


@pytest.fixture
def job_tag(monkeypatch):
    """Tags the processes that a test starts, and fails the test if any outlives it."""
    from tests.fakes.ranks import TAG, tagged_processes

    monkeypatch.setenv(TAG, tag := uuid.uuid4().hex)
    for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"):
        monkeypatch.setenv(name, "1")
    yield tag
    for _ in range(100):
        if not (left := tagged_processes(tag)):
            return
        time.sleep(0.1)
    for process in left:
        process.kill()
    pytest.fail(f"Processes were left: {left}")
