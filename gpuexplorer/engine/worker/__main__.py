"""Where the worker starts. The driver is slower to start than anything else is to load, so it goes first."""

import gc
import sys
from contextlib import suppress

from gpuexplorer.drivers.errors import UnavailableError
from gpuexplorer.drivers.loading import start_cuda
from gpuexplorer.engine.worker import OPEN_AT_ONCE

if __name__ == "__main__":
    gc.set_threshold(50_000)  # loading makes many objects and no garbage
    if open_at_once := OPEN_AT_ONCE in sys.argv:
        with suppress(UnavailableError):  # discovery will meet it again
            start_cuda()
    from gpuexplorer.engine.worker.main import main

    main(open_at_once=open_at_once)
