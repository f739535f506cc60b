"""A snapshot that can be shared: rebuilt from what is known to be safe, and from nothing else."""

from gpuexplorer.formats.redaction.rebuilding import redacted

__all__ = ["redacted"]
