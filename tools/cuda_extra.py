"""Print the extra that suits this machine's NVIDIA driver, or nothing. It runs before anything is installed."""

import subprocess

_FIRST_CUDA13_DRIVER = 580
_FIRST_CUDA12_DRIVER = 525
_OLDEST_CUDA13_GPU = 7.5


def extra_for(listing: str) -> str:
    """Choose from lines of `driver version, compute capability`, skipping those of GPUs that do not answer."""
    rows = [[field.strip() for field in line.split(",")] for line in listing.splitlines()]
    gpus = [row for row in rows if len(row) == 2 and all(field[:1].isdigit() for field in row)]
    driver = max((int(version.split(".")[0]) for version, _ in gpus), default=0)
    if driver >= _FIRST_CUDA13_DRIVER and all(float(capability) >= _OLDEST_CUDA13_GPU for _, capability in gpus):
        return "cuda13"
    return "cuda12" if driver >= _FIRST_CUDA12_DRIVER else ""


def main() -> None:
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    try:
        print(extra_for(subprocess.run(query, capture_output=True, text=True, timeout=120).stdout))
    except (OSError, subprocess.TimeoutExpired):
        print()


if __name__ == "__main__":
    main()
