"""The catalogue of probes, how they become experiments, and when to stop sampling."""
