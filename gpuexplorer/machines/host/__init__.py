"""The real CPU and its memory."""
