"""The rebalancer: it evicts only what has a better home, and reserves that home first."""
