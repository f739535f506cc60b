"""Pictures and text made from snapshots. Nothing here needs a kernel."""
