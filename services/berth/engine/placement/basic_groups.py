"""PodGroups with the basic policy. They are no gangs: each pod is placed, or preempts, by itself, in queue order.

With a topology key they still keep to one domain. The first pod to have a node or a reservation settles which. Until
then it is the domain that takes most of the pods that are waiting now.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from berth.engine.placement.gang_levels import Levels
from berth.engine.placement.gang_spec import GangSpec, Quorum
from berth.engine.placement.gang_trials import GangTrials
from berth.engine.placement.placer import Placer
from berth.engine.state.cluster import Cluster
from berth.model.decision import ClusterEvent, Decision, Placed, Unschedulable
from berth.model.pod import Pod


def is_independent(pod: Pod, cluster: Cluster) -> bool:
    """Whether it may come, go and move without regard to a group."""
    if not pod.gang:
        return True
    spec = GangSpec.of([pod], cluster)
    return spec.basic and not spec.topology_key


class BasicGroupPlacer:
    """For one pass over the group's pending pods."""

    def __init__(self, placer: Placer, spec: GangSpec, pending: Sequence[Pod]) -> None:
        self._spec, self._pending, self._cluster = spec, pending, placer.cluster
        self._search = placer.search_for(pending[0])
        self._placer = placer.with_options(search=self._search, preempt=placer.options.preempt and spec.preempts)
        self._levels = Levels(spec.all_required_levels(placer.cluster))
        self._domains: list[int] | None = None  # empty: any

    def place(self, pod: Pod) -> Decision:
        """Raises OutOfTime, and then nothing has changed."""
        key = self._spec.topology_key
        if not key:
            return self._placer.place(pod)
        if self._domains is None:
            self._domains = self._domains_in_use() or self._domain_that_takes_most()
        numbers = self._levels.domains(self._cluster.nodes)
        allowed = np.isin(numbers, self._domains) if self._domains else numbers != 0
        decision = self._placer.place(pod, {f"node(s) were outside the PodGroup's {key}": allowed})
        if isinstance(decision, Placed):
            self._domains = self._domains_of([decision.node])
        elif isinstance(decision, Unschedulable) and decision.reservation:
            self._domains = self._domains_of([decision.reservation.node])
        elif isinstance(decision, Unschedulable):  # the domain is open again once the group's other pods have gone
            return replace(decision, wake=decision.wake | ClusterEvent.DEPARTURES | ClusterEvent.OBJECTS)
        return decision

    def _domains_in_use(self) -> list[int]:
        residents, reservations = self._cluster.gangs.get(self._spec.key, {}), self._cluster.reservations
        bound = (resident.node for resident in residents.values())
        reserved = (reservations[pod.uid].node for pod in self._pending if pod.uid in reservations)
        return self._domains_of(bound) or self._domains_of(reserved)

    def _domain_that_takes_most(self) -> list[int]:
        placer = self._placer.with_options(preempt=False)
        ready = [pod for pod in self._pending if not placer.blocking_reason(pod, placer.profiles.of(pod))]
        if not ready:
            return []
        trial = GangTrials(self._spec, ready, Quorum(1), self._search).on_what_is_free(placer, keep=False)
        return self._domains_of(placed.node for placed in trial.placed)

    def _domains_of(self, node_names: Iterable[str]) -> list[int]:
        nodes = self._cluster.nodes
        numbers = self._levels.domains(nodes)
        return sorted({numbers.item(nodes.rows[name]) for name in node_names if name in nodes.rows} - {0})
