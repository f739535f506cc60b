"""Runs probes on a machine: the worker process, a run in progress, and the handle that `connect` returns."""
