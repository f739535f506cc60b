"""The CUDA files of this package."""

from functools import cache
from pathlib import Path


@cache
def cuda_source(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
