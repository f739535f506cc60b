"""nvbandwidth: what its testcases do, its text and JSON output, and writing that JSON."""
