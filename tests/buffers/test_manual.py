import re
from pathlib import Path

import pytest

from tests.buffers.ranks import run_ranks

MANUAL = (Path(__file__).parents[2] / "docs/buffers.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"## (\w+)\n\n```python\n(.*?)```", MANUAL, re.DOTALL))


@pytest.mark.parametrize(
    "library", ["CommunicationBuffer", "SpaceWrapper", "CollectiveDeviceBuffer", "Blocks", "Kernels"]
)
def test_the_manuals_example_runs_on_two_ranks(library):
    assert run_ranks(2, "-c", f"{EXAMPLES[library]}print('finished')").count("finished") == 2
