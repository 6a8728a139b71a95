"""One plan for some pods, and the answer that tells it."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping

from berth.estimator.catalog.min_values import rule_out_narrow_choices
from berth.estimator.catalog.shortlist import shortlist
from berth.estimator.extender_verdicts import ExtenderFilters, ExtenderVerdicts
from berth.estimator.goals import Goals
from berth.estimator.limits import Limit, limits_of
from berth.estimator.lower_bound import lower_bound
from berth.estimator.pools import Pool
from berth.estimator.proof import Plan, Prover
from berth.estimator.reasons import reasons_by_group
from berth.estimator.scale_down import drainable
from berth.estimator.scale_up import ScaleUp
from berth.estimator.survey import survey
from berth.estimator.vetting import Vetting
from berth.estimator.wrong_templates import rule_out_wrong_templates
from berth.model.node_pools import NODE_POOL, NodePool
from berth.model.pod import Allocation, Pod
from berth.model.reservation import Reservation
from berth.model.well_known import capacity_type_of, instance_type_of, zone_of
from berth.questions.answers import (
    EstimateAnswer,
    GroupIncrease,
    NewNode,
    NodeDrain,
    Placement,
    PodMove,
    UnschedulablePod,
)
from berth.questions.devices import placed_devices
from berth.questions.world import World


class Estimate:
    def __init__(
        self,
        world: World,
        goals: Goals,
        pods: list[Pod],
        extenders: ExtenderFilters | None,
        groups_from_files: Collection[str] = (),
        pools: list[Pool] | None = None,
    ) -> None:
        """With `pools`, it goes on from an earlier survey of the same cluster."""
        self._world, self._engine, self._extenders = world, world.engine, extenders
        vetting = Vetting(groups_from_files)
        self.pools = survey(world.engine, world.now, world.warnings, vetting, goals.rates) if pools is None else pools
        self.groups_set_aside = vetting.set_aside
        verdicts = ExtenderVerdicts()
        if extenders:
            verdicts = ExtenderVerdicts.ask(extenders, world.engine, pods, self.pools, world.now)
        rule_out_wrong_templates(verdicts, world.engine, pods, self.pools, world.now)
        self._reserved: list[tuple[Pod, str]] = []
        self._reserved_allocations: dict[str, tuple[Allocation, ...]] = {}  # by UID
        self.void_reservations: list[Reservation] = []  # of earlier scale-ups, on nodes that an extender rejects
        pods = self._without_reserved(pods, verdicts)
        self._prover = Prover(world.engine, pods, world.now, verdicts)
        limits = limits_of(world.cluster.objects(NodePool).values(), goals.limits)
        self._candidates = self._worth_buying(limits)
        self._scale_up = ScaleUp(self._prover, self._candidates, goals, limits)
        self.plan = self._scale_up.plan()
        if self._scale_up.out_of_time:
            world.warnings.append("the solver ran out of time, so a cheaper plan may exist, and answers may vary")
        if len({pool.group.price is None for pool in self.pools}) > 1:
            world.warnings.append("prices were not used, since some groups have none")

    def _worth_buying(self, limits: Mapping[Limit, int]) -> list[Pool]:
        if not any(pool.node_pool for pool in self.pools):
            return self.pools
        prover, pools = self._prover, [pool for pool in self.pools if pool.headroom or pool.coming]
        offers = prover.offers(pools, prover.pods)
        if rule_out_narrow_choices(prover.extenders, offers, prover.pods):
            offers = prover.offers(pools, prover.pods)
        return shortlist(self._engine, offers, prover.pods, limits)

    def _without_reserved(self, pods: list[Pod], verdicts: ExtenderVerdicts) -> list[Pod]:
        """A pod that has a reservation needs no node. A gang's are not enough, or it would have been placed."""
        cluster, unreserved = self._engine.cluster, []
        booting = {name for pool in self.pools for name in pool.booting}
        moved = self._engine.reservations.for_moved_pods(pods)
        for pod in pods:
            reservation = cluster.reservations.get(pod.uid) or moved.get(pod.uid)
            if reservation is None or reservation.purpose == "gang":
                unreserved.append(pod)
                continue
            node, of_a_scale_up = reservation.node, reservation.purpose == "scale-up"
            if of_a_scale_up and node not in booting and verdicts.reject(pod, node):
                self._engine.reservations.lift([reservation])
                self.void_reservations.append(reservation)
                unreserved.append(pod)
                continue
            self._reserved.append((pod, node))
            self._reserved_allocations[pod.uid] = reservation.allocations
            if of_a_scale_up and cluster.shares.queues:  # a reservation uses no quota, but its pod soon will
                self._engine.reservations.lift([reservation])
                cluster.assume(pod, node, reservation.allocations)
        return unreserved

    def answer(self, *, scale_down: bool = False) -> EstimateAnswer:
        plan, names = self.plan, self._names()
        added = Counter(plan.added.values())
        placed = [
            *self._reserved,
            *((pod, plan.assignments[pod.uid]) for pod in self._prover.pods if pod.uid in plan.assignments),
        ]
        allocations = self._reserved_allocations | plan.allocations
        booting = [_new_node(name, pool) for pool in self.pools for name in pool.booting]
        answer = EstimateAnswer(
            scale_up=[GroupIncrease(pool.name, added[pool]) for pool in self.pools if added[pool]],
            new_nodes=booting + [_new_node(names[name], plan.nodes[name].pool) for name in names],
            placements=[
                Placement(pod.key, names.get(node, node), placed_devices(allocations.get(pod.uid, ()), names))
                for pod, node in placed
            ],
            unschedulable=[],
            price_per_hour=round(sum(pool.price * count for pool, count in added.items()), 6),
            lower_bound=self._lower_bound(),
        )
        if plan.unplaced or scale_down:
            with self._prover.replayed(plan):
                answer.unschedulable = self._left_out(plan)
                if scale_down:
                    drains = drainable(self._engine, self.pools, plan, self._world.now, self._extenders)
                    answer.scale_down = [
                        NodeDrain(node, [PodMove(pod.key, to) for pod, to in moves]) for node, moves in drains
                    ]
        return answer

    def assignments(self) -> dict[str, str]:
        """By UID: the pod's node, under its name in the answer."""
        names = self._names()
        return {uid: names.get(node, node) for uid, node in self.plan.assignments.items()}

    def _names(self) -> dict[str, str]:
        """GROUP-new-0 and so on, with those on their way first."""
        names, taken = dict[str, str](), self._engine.cluster.nodes.rows
        for pool in self._candidates:
            own = sorted(
                (name for name, node in self.plan.nodes.items() if node.pool is pool),
                key=lambda name: not self.plan.nodes[name].ordered,
            )
            free = (name for number in itertools.count() if (name := f"{pool.name}-new-{number}") not in taken)
            names |= dict(zip(own, free, strict=False))
        return names

    def _lower_bound(self) -> float:
        added = self.plan.added
        pods = [pod for pod in self._prover.pods if self.plan.assignments.get(pod.uid) in added]
        if not pods or any(pool.group.price is None for pool in self.pools):
            return 0.0
        return math.floor(lower_bound(self._prover.offers(self._candidates, pods), pods) * 1e4 + 1e-6) / 1e4

    def _left_out(self, plan: Plan) -> list[UnschedulablePod]:
        reasons = reasons_by_group(self._prover, self.pools, plan, self._scale_up.remaining_limits(plan))
        return [
            UnschedulablePod(
                pod=refusal.pod.key,
                message=refusal.message,
                reason=refusal.reason,
                groups=reasons.get(refusal.pod.uid, {}),
            )
            for refusal in plan.unplaced
        ]


def _new_node(name: str, pool: Pool) -> NewNode:
    template = pool.template
    if not instance_type_of(template):
        return NewNode(name, pool.name)
    node_pool = template.labels.get(NODE_POOL, "")
    return NewNode(
        name, pool.name, node_pool, instance_type_of(template), zone_of(template), capacity_type_of(template)
    )
