"""The CUDA C++ kernels, as one source text."""

import re
from functools import cache
from pathlib import Path


@cache
def source() -> str:
    folder = Path(__file__).parent
    files = [folder / "common.cuh", *sorted(folder.glob("*.cu"))]
    return "\n".join(f'#line 1 "{file.name}"\n{file.read_text(encoding="utf-8")}' for file in files)


def names() -> list[str]:
    return re.findall(r'extern "C" __global__ void (\w+)', source())
