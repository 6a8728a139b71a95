"""Which pods may be moved, and the fewest moves that let a pending pod run."""
