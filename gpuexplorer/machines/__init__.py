"""Things that measure experiments: real GPUs, the real host, and models."""
