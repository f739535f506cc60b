"""The command line."""

import time

FIRST_IMPORT_S = time.monotonic()
