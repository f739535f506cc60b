"""Where the browser's ES modules and CSS are."""

from gpuexplorer.core.files import shipped_folder

FRONTEND = shipped_folder("widgets")
