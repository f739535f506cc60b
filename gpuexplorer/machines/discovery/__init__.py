"""Finding out what this machine is made of, from CUDA, NVML and sysfs."""
