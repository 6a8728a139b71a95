"""The rebalancer: it evicts a pod only if a better node takes its replacement, and reserves that place first."""
