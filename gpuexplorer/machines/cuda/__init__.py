"""Real NVIDIA GPUs."""
