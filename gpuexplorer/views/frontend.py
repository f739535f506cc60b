"""Where the browser's ES modules and CSS are."""

from importlib.resources import files

from gpuexplorer.core.files import shipped_folder

FRONTEND = shipped_folder("widgets")

_LOADER = "loader.js"  # the one module that the loader does not link


def loader_source() -> str:
    return (FRONTEND / _LOADER).read_text(encoding="utf-8")


def module_sources() -> dict[str, str]:
    """Every module by its file name, for the loader to link in the browser."""
    paths = sorted(FRONTEND.glob("*.js"))
    return {path.name: path.read_text(encoding="utf-8") for path in paths if path.name != _LOADER}


def stylesheet() -> str:
    return "\n".join(path.read_text(encoding="utf-8") for path in sorted(FRONTEND.glob("*.css")))


def plotly_source() -> bytes:
    """The plotly.js that the plotly package ships."""
    return files("plotly").joinpath("package_data", "plotly.min.js").read_bytes()
