"""LeastFragmentation: put a pod where it takes least from what the cluster's usual pods could still use.

- `pod_types` counts the residents that use accelerators, by type. That is all that the plugin learns.
- `accelerators` lists each node's accelerators, and says what a request takes of each. `devices` gives it those of
  Dynamic Resource Allocation.
- `mix` and `tables` lay both out for the kernel, whose measure `engine.kernels.plain_fragmentation` defines.
"""

from berth.plugins.least_fragmentation.plugin import LeastFragmentation

__all__ = ["LeastFragmentation"]
