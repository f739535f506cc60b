"""Closing what a notebook cell opened when that cell runs again."""

import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

_closers: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)


def close_on_rerun(close: Callable[[], None]) -> None:
    """Does nothing outside a notebook, where code has no cell."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    request = shell.get_parent() if shell is not None and hasattr(shell, "get_parent") else None
    if shell and request and (cell_id := request.get("metadata", {}).get("cellId")):
        _closers[cell_id].append(close)
        shell.events.register("pre_run_cell", _before_cell)  # IPython keeps a callback once


def _before_cell(info: Any) -> None:
    for close in _closers.pop(info.cell_id, []):
        close()
