import os
from pathlib import Path

import pytest

from tests.slurm.cluster import COMMAND, HOSTS, SCRATCH, output, run, wait_for_jobs, wait_until


@pytest.fixture(autouse=True)
def idle_cluster(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(COMMAND).parent), prepend=os.pathsep)
    yield
    Path(SCRATCH, "epilog").write_text("#!/bin/sh\n")
    output("scancel", "--partition=test")
    wait_for_jobs()
    for host in HOSTS:
        run("tc", "qdisc", "delete", "dev", host, "root")
    if drained := output("sinfo", "--noheader", "--states=drain", "--format=%N"):
        output("scontrol", "update", f"nodename={drained}", "state=undrain")
    wait_until(lambda: output("sinfo", "--noheader", "--states=idle", "--responding", "--format=%T %D") == "idle 4")
