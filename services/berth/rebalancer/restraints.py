"""What a running rebalancer knows beyond the cluster's objects, and that keeps pods where they are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from berth.disruption.step import workload_of
from berth.model.pod import Pod


def workload_sizes(pods: Iterable[Pod]) -> Counter[str]:
    return Counter(workload_of(pod) for pod in pods if not (pod.terminating or pod.finished))


@dataclass(kw_only=True)
class Restraints:
    """For one plan. Within the window, a workload may lose as many pods for balance as it has."""

    window_seconds: float  # 0: no limit
    sizes: Mapping[str, int]  # by workload
    evictions: Counter[str]  # for balance, by workload: those within the window, and those of this plan
    unbound: frozenset[str] = frozenset()  # UIDs of the pods that are only assumed on their nodes
    held_workloads: Mapping[str, str] = field(default_factory=dict)  # each with the reason
    held_namespaces: Mapping[str, str] = field(default_factory=dict)
    limited: set[str] = field(default_factory=set)  # the workloads for which the limit has kept a pod

    def blocking_reason(self, pods: Sequence[Pod], *, for_balance: bool) -> str:
        """Why these pods may not all be evicted now. Empty if they may."""
        for pod in pods:
            if pod.uid in self.unbound:
                return f"{pod.key} is not bound yet"
        if for_balance and self.window_seconds:
            for workload, count in Counter(map(workload_of, pods)).items():
                if self.evictions[workload] + count > self.sizes.get(workload, 0):
                    self.limited.add(workload)
                    return self.limit_message(workload)
        for pod in pods:
            if why := self.held_namespaces.get(pod.namespace) or self.held_workloads.get(workload_of(pod)):
                return why
        return ""

    def spend(self, pods: Sequence[Pod]) -> None:
        """The plan evicts these for balance."""
        self.evictions.update(map(workload_of, pods))

    def limit_message(self, workload: str) -> str:
        return (
            f"{workload} has reached its limit of {self.sizes.get(workload, 0)} evictions for balance"
            f" in {self.window_seconds:g} s"
        )
