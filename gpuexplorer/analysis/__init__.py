"""What the numbers mean: verdicts, comparisons and advice."""
