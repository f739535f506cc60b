"""Running a notebook and its folded answers in a real kernel. It needs only jupyter_client."""

import json
import re
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

from jupyter_client.manager import start_new_kernel

from gpuexplorer.core.files import shipped_folder

NOTEBOOKS = sorted(shipped_folder("notebooks").glob("*.ipynb"))
LESSONS = [path for path in NOTEBOOKS if path.name[0].isdigit()]

_FOLDED = re.compile(r"<details>(.*?)</details>", re.DOTALL)
_PYTHON = re.compile(r"```python\n(.*?)```", re.DOTALL)
_BOLD = re.compile(r"\*\*(.+?)\*\*", re.DOTALL)
_LEFT_OPEN = """
import psutil
assert not psutil.Process().children(recursive=True), "a worker or a rank is still running"
"""


@dataclass
class Kernel:
    client: object
    transcript: str = ""

    def run(self, code):
        """All that the code showed as text."""
        messages = []
        reply = self.client.execute_interactive(code, output_hook=messages.append, timeout=240)["content"]
        contents = [message["content"] for message in messages]
        # An error in a display hook leaves the reply's status at ok.
        errors = [line for content in contents for line in content.get("traceback", [])]
        assert (reply["status"], errors) == ("ok", []), "\n".join([code, *errors])
        shown = "".join(each.get("text") or each.get("data", {}).get("text/plain", "") for each in contents)
        self.transcript += f"{shown}\n"
        return shown


@contextmanager
def kernel_in(folder):
    manager, client = start_new_kernel(cwd=str(folder))
    try:
        kernel = Kernel(client)
        if not find_spec("nbformat"):  # which plotly needs to display a figure
            kernel.run("import plotly.io; plotly.io.renderers.render_on_display = False")
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def cells_of(path):
    return json.loads(path.read_text(encoding="utf-8"))["cells"]


def run_lesson(path, kernel, *, answers=True):
    """Whatever is bold in a folded answer must be printed by its code, or if it has none, by the cell before it."""
    latest = ""
    for cell in cells_of(path):
        source = "".join(cell["source"])
        if cell["cell_type"] == "code":
            latest = kernel.run(source)
        elif answers:
            for answer in _FOLDED.findall(source):
                shown = "".join(map(kernel.run, _PYTHON.findall(answer))) or latest
                for claim in _BOLD.findall(_PYTHON.sub("", answer)):
                    words = re.escape(" ".join(claim.split()))
                    assert re.search(rf"(?<![\w.]){words}(?!\w|\.\d)", shown), f"{claim!r} is not in:\n{shown}"
    kernel.run(_LEFT_OPEN)
    return kernel.transcript
