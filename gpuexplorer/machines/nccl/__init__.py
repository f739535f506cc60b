"""Timing and checking NCCL's collectives, in one process or over ranks."""
