"""Four buffer libraries for mpi4py programs."""
