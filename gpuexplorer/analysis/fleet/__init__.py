"""Judging many nodes together, from runs on single nodes and on pairs."""
