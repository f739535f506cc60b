"""This machine's GPUs, driven from one child process."""

OPEN_AT_ONCE = "--open"  # the worker's flag: open the GPUs before being asked
