"""What runs inside each rank of an MPI job. All ranks make the same calls in the same order."""
