from __future__ import annotations

from berth.engine.arrays import Floats, Mask
from berth.engine.framework.plugin import Cycle, Filter, Reserve
from berth.engine.framework.verdict import Verdict
from berth.engine.state.cluster import Cluster
from berth.model.decision import ClusterEvent
from berth.model.outage import Outage
from berth.model.pod import Allocation, Pod
from berth.plugins.device_pre_bind import DevicePreBind

_DEVICE_KINDS = "ResourceSlice", "DeviceClass", "DeviceTaintRule", "ResourceClaim"


class DynamicResources(Filter, Reserve, DevicePreBind):
    """Keeps pods where the devices of their claims are, or can be allocated.

    A pod gets an Allocation for each claim. Its key is the claim's, and its value a `ClaimUse`. The allocator is
    slow to import, so that waits for the first pod that needs it.
    """

    wakes_on = ClusterEvent.OBJECTS | ClusterEvent.DEPARTURES
    reads = ("demand",)  # and its claims, which the equivalence key covers by itself
    only_for = ("resource_claims",)

    def need_for(self, outage: Outage, pod: Pod, cluster: Cluster) -> str:
        if outage.kind == "ResourceClaimTemplate":
            needs_it = any(entry.is_implied for entry in pod.resource_claims)
        else:
            needs_devices = pod.resource_claims or cluster.extended_resources.among(pod.demand)
            needs_it = bool(needs_devices) and outage.kind in _DEVICE_KINDS
        return "its devices need" if needs_it else ""

    def filter(self, cycle: Cycle) -> Verdict:
        from berth.plugins.devices import steps

        return steps.verdict(cycle, self.args.binding_seconds)

    def beyond_preemption(self, cycle: Cycle, below: int) -> Mask | None:
        from berth.plugins.devices import steps

        return steps.beyond_preemption(cycle, below)

    def most_on_each_node(self, cycle: Cycle) -> Floats | None:
        if not (cycle.pod.resource_claims or cycle.cluster.extended_resources.among(cycle.pod.demand)):
            return None
        from berth.plugins.devices import steps

        return steps.most_on_each_node(cycle)

    def reserve(self, cycle: Cycle, node: str) -> list[Allocation]:
        from berth.plugins.devices import steps

        return steps.reserve(cycle, node)

    def adopt(self, cycle: Cycle, node: str) -> list[Allocation]:
        from berth.plugins.devices import steps

        return steps.adopt(cycle, node)
