"""Chooses the domain in which a gang, or one of its pod sets, gets its new nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from berth.engine.arrays import Mask
from berth.engine.placement.gang_levels import DomainNumbers
from berth.engine.placement.gang_spec import GangSpec, pod_set_of
from berth.engine.state.cluster import Cluster
from berth.model.pod import GangKey, Pod, PodSet

_Scope = tuple[GangKey | None, PodSet | None]  # without a pod set, the whole gang


class GangDomains:
    def __init__(self, cluster: Cluster, pods: Sequence[Pod], place: Callable[[Pod, Mask], str | None]) -> None:
        """`place` assumes a pod on the cheapest of some nodes, and gives its name."""
        self._cluster, self._place = cluster, place
        self._members: defaultdict[_Scope, list[Pod]] = defaultdict(list)
        for pod in pods:
            for pod_set in {None, pod_set_of(pod)} if pod.gang else ():
                self._members[pod.gang_key, pod_set].append(pod)
        self._chosen: dict[_Scope, Mask] = {}

    def nodes_for(self, pod: Pod) -> Mask:
        nodes = self._cluster.nodes.all
        if not pod.gang:
            return nodes
        spec = GangSpec.of([pod], self._cluster)
        for pod_set in dict.fromkeys((None, pod.gang.pod_set)):
            if spec.levels(pod_set, self._cluster).required:
                if (scope := (pod.gang_key, pod_set)) not in self._chosen:
                    self._chosen[scope] = self._choose(scope, spec.required_domains(pod_set, self._cluster) * nodes)
                nodes = self._chosen[scope]
        return nodes

    def _choose(self, scope: _Scope, numbers: DomainNumbers) -> Mask:
        """The cheapest domain that takes all its members, or else the one that takes most."""
        cluster = self._cluster
        first, *rest = self._members[scope]
        best: Mask = numbers != 0
        if len(set(numbers[best].tolist())) <= 1:  # as when a member is bound
            return best
        untried, most = best, -1
        while most < len(rest):
            with cluster.what_if():
                if not (node := self._place(first, untried)):
                    break
                domain = numbers == numbers[cluster.nodes.rows[node]]
                taken = next((count for count, pod in enumerate(rest) if not self._place(pod, domain)), len(rest))
            if taken > most:
                best, most = domain, taken
            untried = untried & ~domain
        return best
