"""The templates of the report and the static picture."""

import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def render(template: str, **values: object) -> str:
    """Every value is escaped unless the template marks it safe."""
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    return Environment(
        loader=PackageLoader("gpuexplorer.views"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: _NOT_IN_XML.sub(" ", value) if type(value) is str else value,
    )
