"""What NCCL should reach on a machine, and how a run compares."""
