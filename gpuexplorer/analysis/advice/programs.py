"""A whole program that does what was advised, and checks what arrives."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gpuexplorer.analysis.advice.question import SPACES, Situation
from gpuexplorer.buffers.rules import COLLECTIVE_PROTOCOLS

ELEMENT_BYTES = 4  # float32


def element_count(size_bytes: int) -> int:
    return -(-size_bytes // ELEMENT_BYTES)


def snippet(protocol: str, situation: Situation, ranks: int, count: str) -> str:
    """`count` is the text that stands for the number of elements."""
    where = situation.buffers, situation.pattern, situation.placement, situation.shared_gpu
    return _program(protocol, *where, ranks).replace("{count}", count)


@cache
def _program(protocol: str, buffers: str, pattern: str, placement: str, shared_gpu: bool, ranks: int) -> str:
    if placement == "one_process":
        name = "threads" if protocol == "single_process" else "through_host"
    elif protocol in COLLECTIVE_PROTOCOLS:
        name = "collective"
    elif protocol == "host":
        name = "host"
    else:
        name = "messages" if buffers == "device" and pattern != "all_reduce" else "wrapper"
    return (
        _environment()
        .get_template(f"{name}.py.jinja")
        .render(protocol=protocol, spaces=SPACES[buffers], pattern=pattern, shared_gpu=shared_gpu, ranks=ranks)
    )


@cache
def _environment() -> Environment:
    loader = FileSystemLoader(Path(__file__).with_name("snippets"))
    return Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
