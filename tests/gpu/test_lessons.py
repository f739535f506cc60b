"""The lessons and their answers, in a real kernel on the real GPU."""

import re

import pytest

from tests.notebooks.lessons import LESSONS, kernel_in, run_lesson

pytestmark = pytest.mark.gpu

# What each lesson shows only when it has used the GPU. Lessons 7 and 9 are models everywhere.
SIGNS = {
    "1-tour": r"<Snapshot \(measured\): [1-9]",
    "2-topology": r"<Snapshot \(measured\): [1-9]",
    "3-copies": "Measured on your GPU",
    "4-latency": "Measured on your GPU",
    "5-contention": "Measured on your GPU",
    "6-protocols": r"protocol (copy_to_host|pipelined|direct_gpu): 0 wrong rows",
    "7-mystery": r"\(modelled\)",
    "8-acceptance": "Measured on your machine",
    "9-collectives": r"\(modelled\)",
}


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_uses_the_gpu(path, tmp_path, monkeypatch):
    for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"):
        monkeypatch.setenv(name, "1")
    with kernel_in(tmp_path) as kernel:
        transcript = run_lesson(path, kernel)
    print(transcript)
    assert re.search(SIGNS[path.stem], transcript)
    assert not re.search(r"<Snapshot \(measured\).*(failed|corrupt)", transcript)
