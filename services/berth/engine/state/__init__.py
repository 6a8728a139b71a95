"""What the engine knows of a cluster: nodes as columns, their usage, and counts of pods."""
