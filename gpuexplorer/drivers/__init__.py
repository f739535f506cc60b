"""The thin layer over CUDA, NVRTC and NVML, and the only place that imports them."""
