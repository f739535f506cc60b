import time
import uuid

import pytest

from tests.ranks.members import MARK, marked_processes


@pytest.fixture
def job_mark(monkeypatch):
    """Marks the processes that a test starts, and fails it if any outlives it."""
    monkeypatch.setenv(MARK, mark := uuid.uuid4().hex)
    for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"):
        monkeypatch.setenv(name, "1")
    yield mark
    for _ in range(100):
        if not (left := marked_processes(mark)):
            return
        time.sleep(0.1)
    for process in left:
        process.kill()
    pytest.fail(f"Processes were left: {left}")
