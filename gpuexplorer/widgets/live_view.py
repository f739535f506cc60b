"""What every dashboard widget has: the front end, and an output that is a picture wherever it cannot be live."""

from base64 import b64encode
from typing import Any
from uuid import uuid4

import anywidget
import ipywidgets
import traitlets

from gpuexplorer.views import frontend
from gpuexplorer.views.notebook_client import NotebookClient, notebook_client
from gpuexplorer.views.templating import render
from gpuexplorer.widgets.lifetime import next_output_key
from gpuexplorer.widgets.screen import Library


class LiveView(anywidget.AnyWidget):
    _esm = frontend.widget_source()
    _library = traitlets.Any().tag(sync=True, **ipywidgets.widget_serialization)
    _output_key = traitlets.Unicode().tag(sync=True)
    _own_id = traitlets.Unicode().tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        own_id = uuid4().hex
        super().__init__(
            model_id=own_id, _library=Library.shared(), _output_key=next_output_key(), _own_id=own_id, **traits
        )

    def close(self) -> None:
        if self.comm is not None:
            super().close()
            del self._repr_mimebundle_  # ipywidgets sets it to None, but a closed dashboard still has a picture

    def _static_bundle(self) -> dict[str, str]:
        """Text, and an SVG or HTML."""
        raise NotImplementedError

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        client, data = notebook_client(), self._static_bundle()
        if self.comm is None or client is NotebookClient.BATCH:
            return data, {}
        if client is NotebookClient.JUPYTERLAB:
            # A widget's own output reads "model not found" with no kernel. widgets/outputs.js makes this one live.
            picture = b64encode(data.get("image/svg+xml", "").encode()).decode()
            html = render("output.html", key=self._output_key, picture=picture, html=data.get("text/html"))
            return data | {"text/html": html}, {}
        live, metadata = super()._repr_mimebundle_() or ({}, {})
        return live | data, metadata
