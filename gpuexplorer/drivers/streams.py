"""CUDA's default stream, for the modules that must load without cuda-bindings."""

DEFAULT_STREAM = 1  # the legacy default stream's handle; the array interfaces forbid 0
