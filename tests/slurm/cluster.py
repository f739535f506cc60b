"""The four test hosts that `.ci/slurm` starts. Everything here acts within its namespaces."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

SCRATCH = os.environ.get("GPUEXPLORER_TEST_CLUSTER")
HOSTS = ["node1", "node2", "node3", "node4"]
COMMAND = str(Path(sys.executable).with_name("gpuexplorer"))
MARKS = [pytest.mark.slurm, pytest.mark.skipif(not SCRATCH, reason="It needs the cluster of `make test-slurm`.")]


def run(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)


def output(*words):
    return run(*words, check=True).stdout.strip()


def wait_until(condition):
    until_s = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < until_s
        time.sleep(0.1)


def wait_for_jobs():
    wait_until(lambda: not output("squeue", "--noheader"))


def carried_bytes(host):
    """Through its link, both ways."""
    (link,) = json.loads(output("ip", "-json", "-statistics", "link", "show", "dev", host))
    return link["stats64"]["rx"]["bytes"] + link["stats64"]["tx"]["bytes"]


def throttle(host):
    """What it receives, to 0.05 GB/s. The link gives about 1 GB/s on busy cores."""
    output("tc", "qdisc", "add", "dev", host, "root", "tbf", "rate", "400mbit", "burst", "256kb", "latency", "20ms")
