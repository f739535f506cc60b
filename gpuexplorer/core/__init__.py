"""Plain data that every other layer shares: topologies, experiments, measurements and snapshots."""
