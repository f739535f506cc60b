"""Snapshots and topologies as tables for a terminal."""
