"""What would become of the pending pods.

Whether a pod fits is only one of the reasons that it may wait for. So each is planned three times: `alone`, `in_queue`
with all the others, and, if that leaves it out, `on_coming_nodes`. Each plan is made once for all pods, and only when
it is needed. None changes the cluster.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property

from msgspec.structs import replace

from berth.engine.placement.basic_groups import is_independent
from berth.engine.placement.options import Options
from berth.model.decision import ClusterEvent, Decision, ExtenderResults, Placed, Unschedulable
from berth.model.pod import GangKey, Pod
from berth.questions.node_pools import Pool, find_pools, join_coming_nodes
from berth.questions.quota_refusals import refused_by_quotas
from berth.questions.schedulers import Schedulers
from berth.questions.world import World

# Of pending pods and nodes. Beyond that a search for each pod's victims takes seconds, so equivalent pods share one.
MOST_PAIRS_PREEMPTING_IN_TURN = 2_000_000


class Forecast:
    def __init__(self, world: World, schedulers: Schedulers, asked_about: Sequence[Pod]) -> None:
        """Extenders are called for the pods that are `asked_about`, and for the rest of their gangs."""
        self._world, self._schedulers = world, schedulers
        active = (workload for workload in world.input.inventory.workloads if workload.active)
        self.refused = refused_by_quotas(world, active)
        self._alone_by_uid: dict[str, Decision] = {}
        self._alone_by_key: dict[Hashable, dict[str, Decision]] = {}
        self._gangs: defaultdict[GangKey | None, list[Pod]] = defaultdict(list)
        for pod in world.pending:
            if not (pod.terminating or pod.uid in self.refused or is_independent(pod, world.cluster)):
                self._gangs[pod.gang_key].append(pod)
        self._in_a_gang = {pod.uid for members in self._gangs.values() for pod in members}
        with_gangs = {pod.uid: pod for pod in asked_about if pod.pending}
        for gang in {pod.gang_key for pod in asked_about if pod.uid in self._in_a_gang}:
            with_gangs |= {member.uid: member for member in self._gangs[gang]}
        self.extender_results: dict[str, ExtenderResults] = world.extender_results(list(with_gangs.values()))

    def decided_with(self, pod: Pod) -> list[Pod]:
        """The pending members of its gang, or else the pod alone."""
        return self._gangs[pod.gang_key] if pod.uid in self._in_a_gang else [pod]

    def _plan(self, pods: Sequence[Pod], *, preempt: bool, at: float = 0.0) -> dict[str, Decision]:
        """By UID."""
        world = self._world
        options = Options(extender_results=self.extender_results, preempt=preempt, victims_leave=True)
        with world.cluster.what_if():
            return {decision.pod.uid: decision for decision in world.engine.plan(pods, at or world.now, options)}

    def decide_at(self, pod: Pod, at: float) -> Decision:
        """Alone, with preemption. For a gang, with the victims of all its members."""
        decisions = self._plan(self.decided_with(pod), preempt=True, at=at)
        victims = tuple(victim for one in decisions.values() if isinstance(one, Placed) for victim in one.victims)
        return replace(own, victims=victims) if isinstance(own := decisions[pod.uid], Placed) else own

    def alone(self, pod: Pod) -> Decision:
        """Without preemption."""
        if pod.uid not in self._alone_by_uid:
            engine = self._world.engine
            waiting = engine.placer(self._world.now).blocking_reason(pod, engine.profiles.of(pod))
            self._alone_by_uid[pod.uid] = waiting or self._shared_plan(pod, self._alone_by_key, preempt=False)
        return self._alone_by_uid[pod.uid]

    def _shared_plan(self, pod: Pod, by_key: dict[Hashable, dict[str, Decision]], *, preempt: bool) -> Decision:
        """Equivalent pods share a decision, which is kept in `by_key`. So its `pod` may be another."""
        key = self._key_of(pod)
        if not (decisions := by_key.get(key)):
            decisions = by_key[key] = self._plan(self.decided_with(pod), preempt=preempt)
        return decisions.get(pod.uid) or next(iter(decisions.values()))

    def _key_of(self, pod: Pod) -> Hashable:
        if pod.uid in self._in_a_gang:
            return pod.gang_key
        if pod.uid in self._world.cluster.reservations or pod.uid in self.extender_results or pod.unfenced:
            return pod.uid
        return self._world.engine.equivalence_key(pod), pod.priority, pod.preempts, pod.active_deadline

    @cached_property
    def queue(self) -> list[Pod]:
        """The pods that some scheduler will try."""
        existing = (pod for pod in self._world.pending if not (pod.terminating or pod.uid in self.refused))
        return [pod for pod in existing if self._schedulers.exists(pod.scheduler_name)]

    @cached_property
    def in_queue(self) -> dict[str, Decision]:
        """By UID, with preemption."""
        world, pods = self._world, self.queue
        if len(pods) * len(world.cluster.nodes) <= MOST_PAIRS_PREEMPTING_IN_TURN:
            return self._plan(pods, preempt=True)
        decisions = {pod.uid: replace(self.alone(pod), pod=pod) for pod in pods}
        hopeful = [pod for pod in pods if pod.gang or _may_be_placed_later(decisions[pod.uid])]
        with world.cluster.what_if():
            options = Options(extender_results=self.extender_results, preempt=False, victims_leave=True)
            decisions |= {decision.pod.uid: decision for decision in world.engine.plan(hopeful, world.now, options)}
            left_out = [decision.pod for decision in decisions.values() if _may_preempt(decision)]
            if preempting := self._preempting_alone(left_out):
                world.warnings.append(
                    "the queue is long, so pods that need to preempt may be counting on the same victims"
                )
        return decisions | preempting

    def _preempting_alone(self, pods: list[Pod]) -> dict[str, Decision]:
        """By UID: those that would be placed if they were the only ones to preempt."""
        by_key: dict[Hashable, dict[str, Decision]] = {}
        decisions = {pod.uid: self._shared_plan(pod, by_key, preempt=True) for pod in pods}
        return {pod.uid: replace(decisions[pod.uid], pod=pod) for pod in pods if isinstance(decisions[pod.uid], Placed)}

    @cached_property
    def first_placed(self) -> dict[str, Pod]:
        """By node."""
        placed = [decision for decision in self.in_queue.values() if isinstance(decision, Placed)]
        return {decision.node: decision.pod for decision in reversed(placed)}

    @cached_property
    def pools(self) -> list[Pool]:
        return find_pools(self._world)

    @cached_property
    def on_coming_nodes(self) -> dict[str, Pool]:
        """By UID: the pods that are left out today and would not be then, each with the pool that makes it so."""
        growing = [pool for pool in self.pools if pool.starting or (pool.ordered and pool.template)]
        if not growing:
            return {}
        cluster, today = self._world.cluster, self.in_queue.values()
        left_out = [decision.pod for decision in today if not isinstance(decision, Placed)]
        with cluster.what_if():
            for placed in (decision for decision in today if isinstance(decision, Placed)):
                cluster.assume(placed.pod, placed.node, placed.allocations)
                for victim in placed.victims:
                    cluster.remove_pod(victim.uid)
            pool_of = join_coming_nodes(self._world, growing, most=len(left_out))
            later = [
                decision for decision in self._plan(left_out, preempt=False).values() if isinstance(decision, Placed)
            ]
        # A new node can also open an old one, to the rest of a gang or under a spread rule.
        helping = next((pool_of[placed.node] for placed in later if placed.node in pool_of), growing[0])
        return {placed.pod.uid: pool_of.get(placed.node, helping) for placed in later}


def _may_preempt(decision: Decision) -> bool:
    """Not if no pod is in its way, as when it is larger than any node."""
    pods_matter = ClusterEvent.DEPARTURES | ClusterEvent.ARRIVALS
    return isinstance(decision, Unschedulable) and bool(decision.pod.gang or decision.wake & pods_matter)


def _may_be_placed_later(alone: Decision) -> bool:
    return isinstance(alone, Placed) or bool(alone.wake & ClusterEvent.ARRIVALS)
