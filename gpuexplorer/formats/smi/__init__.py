"""nvidia-smi topo: the relation matrix, the peer-access matrix, and the graph that they imply."""
