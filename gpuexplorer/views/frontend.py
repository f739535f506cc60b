"""Where the browser's ES modules and CSS are."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]

# A wheel carries the folder inside the package; a checkout keeps it at the top.
FRONTEND = _PACKAGE / "_frontend" if (_PACKAGE / "_frontend").is_dir() else _PACKAGE.parent / "widgets"
