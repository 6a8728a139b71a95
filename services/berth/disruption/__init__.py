"""Carries out the plans that evict pods: the rebalancer's moves, and the steps of a scale-down.

`execution` decides what to do next, and does no I/O. `executor` does it.
"""
