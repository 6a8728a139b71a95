"""`estimate`."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from functools import partial

import numpy as np
from msgspec.structs import replace

from berth.estimator.cutting import least_price
from berth.estimator.offers import ATTACHMENTS, Offers, probe_name
from berth.estimator.pools import Pool, survey
from berth.estimator.proof import Plan, Prover
from berth.estimator.scale_down import drainable
from berth.estimator.scale_up import Goals, ScaleUp
from berth.estimator.vetting import Vetting
from berth.model.decision import Unschedulable
from berth.model.pod import Pod
from berth.model.quantity import amounts
from berth.questions.answers import (
    EstimateAnswer,
    GroupIncrease,
    NewNode,
    NodeDrain,
    Placement,
    PodMove,
    UnschedulablePod,
)
from berth.questions.requests import EstimateRequest
from berth.questions.what_if import under_each_disturbance
from berth.questions.world import World

_KINDS_EXPLAINED = 200


def estimate(world: World, request: EstimateRequest) -> EstimateAnswer:
    goals = Goals(
        limits=amounts(request.limits), prefer_priority=request.prefer_priority, seconds=request.solver_seconds
    )
    return under_each_disturbance(world, request, partial(_estimate, world, goals, scale_down=request.scale_down))


def _estimate(world: World, goals: Goals, pods: list[Pod], *, scale_down: bool) -> EstimateAnswer:
    with world.cluster.what_if():
        for rollout in world.input.rollouts:  # at its peak: all the new pods, and the surge of old ones
            for pod in rollout.old[rollout.surge :]:
                world.cluster.remove_pod(pod.uid)
            replaced = {pod.uid for pod in rollout.old}
            pods = [*(pod for pod in pods if pod.uid not in replaced), *rollout.new]
        return Estimate(world, goals, pods, _groups_from_files(world)).answer(scale_down=scale_down)


def _groups_from_files(world: World) -> set[str]:
    return {
        found.written.metadata.name
        for kind in ("NodeGroup", "MachineDeployment")
        for found in world.reader.found.get(kind, {}).values()
        if not found.existing
    }


class Estimate:
    def __init__(self, world: World, goals: Goals, pods: list[Pod], groups_from_files: Collection[str] = ()) -> None:
        self._world, self._engine = world, world.engine
        held = world.cluster.reservations
        self._reserved = [
            (pod, held[pod.uid].node) for pod in pods if pod.uid in held and held[pod.uid].purpose != "gang"
        ]
        pods = [pod for pod in pods if pod.uid not in held or held[pod.uid].purpose == "gang"]
        vetting = Vetting(groups_from_files)
        self.pools = survey(world.engine, world.now, world.warnings, vetting)
        self.groups_set_aside = vetting.set_aside
        # An extender cannot be asked about a node that does not exist, so it speaks only for those that do.
        extender_results = {uid: replace(each, asked=None) for uid, each in world.extender_results(pods).items()}
        self._prover = Prover(world.engine, pods, world.now, extender_results)
        self._scale_up = ScaleUp(self._prover, self.pools, goals)
        self.plan = self._scale_up.plan()
        if self._scale_up.out_of_time:
            world.warnings.append("the solver ran out of time, so a cheaper plan may exist, and answers may vary")
        if len({pool.group.price is None for pool in self.pools}) > 1:
            world.warnings.append("prices were not used, since some groups have none")

    def answer(self, *, scale_down: bool = False) -> EstimateAnswer:
        plan, names = self.plan, self._names()
        added = Counter(plan.added.values())
        placed = [*self._reserved, *((pod, plan.homes[pod.uid]) for pod in self._prover.pods if pod.uid in plan.homes)]
        booting = [NewNode(name, pool.name) for pool in self.pools for name in pool.booting]
        answer = EstimateAnswer(
            scale_up=[GroupIncrease(pool.name, added[pool]) for pool in self.pools if added[pool]],
            new_nodes=booting + [NewNode(names[name], plan.nodes[name].pool.name) for name in names],
            placements=[Placement(pod.key, names.get(node, node)) for pod, node in placed],
            unschedulable=[],
            price_per_hour=round(sum((pool.group.price or 0.0) * count for pool, count in added.items()), 6),
            lower_bound=self._lower_bound(),
        )
        if plan.left or scale_down:
            with self._prover.replayed(plan):
                answer.unschedulable = self._left_out(plan)
                if scale_down:
                    drains = drainable(self._engine, self.pools, plan, self._world.now)
                    answer.scale_down = [
                        NodeDrain(node, [PodMove(pod.key, to) for pod, to in moves]) for node, moves in drains
                    ]
        return answer

    def _names(self) -> dict[str, str]:
        """GROUP-new-0 and so on, with those on their way first."""
        names, taken = dict[str, str](), self._engine.cluster.nodes.rows
        for pool in self.pools:
            own = sorted(
                (name for name, each in self.plan.nodes.items() if each.pool is pool),
                key=lambda x: not self.plan.nodes[x].ordered,
            )
            free = (name for number in itertools.count() if (name := f"{pool.name}-new-{number}") not in taken)
            names |= dict(zip(own, free, strict=False))
        return names

    def _lower_bound(self) -> float:
        added = self.plan.added
        pods = [pod for pod in self._prover.pods if self.plan.homes.get(pod.uid) in added]
        if not pods or any(pool.group.price is None for pool in self.pools):
            return 0.0
        offers, needed = Offers(self._engine, self.pools, pods, self._world.now), Counter[str]()
        for pod in pods:
            needed.update({name: amount for name, amount in offers.fits[pod.uid].needs if name != ATTACHMENTS})
        usable = {pool for fit in set(offers.fits.values()) for pool in fit.pools if pool.headroom}
        pools = [pool for pool in self.pools if pool in usable]
        room = np.array([[max(offers.room[pool][name], 0) for name in needed] for pool in pools], float)
        prices = np.array([pool.group.price for pool in pools], float)
        return math.floor(least_price(room, prices, np.array(list(needed.values()), float)) * 1e4 + 1e-6) / 1e4

    def _left_out(self, plan: Plan) -> list[UnschedulablePod]:
        def likeness(pod: Pod) -> Hashable:
            return pod.namespace, pod.shape, pod.demand, pod.claims, pod.gang

        kinds = {likeness(each.pod): each.pod for each in plan.left if isinstance(each, Unschedulable)}
        samples = dict(itertools.islice(kinds.items(), _KINDS_EXPLAINED))
        reasons = {pool.name: self._why_not(pool, samples) for pool in self.pools if samples}
        groups = {kind: {name: why[kind] for name, why in reasons.items()} for kind in samples}
        return [
            UnschedulablePod(
                pod=each.pod.key, message=each.message, reason=each.reason, groups=groups.get(likeness(each.pod), {})
            )
            for each in plan.left
        ]

    def _why_not(self, pool: Pool, pods: Mapping[Hashable, Pod]) -> dict[Hashable, str]:
        over = [
            x for x, left in self._scale_up.limits_left(self.plan).items() if pool.template.allocatable.get(x, 0) > left
        ]
        if pool.group.failure:
            otherwise = f"it cannot grow: {pool.group.failure}"
        elif sum(each is pool for each in self.plan.added.values()) >= pool.headroom:
            otherwise = f"it would be above its maximum size of {pool.group.max_size}"
        elif over:
            otherwise = f"it would take the cluster above its limit of {over[0]}"
        else:
            otherwise = "a new node would take the pod, but not its whole gang, or would break another pod's rule"
        cluster, found = self._engine.cluster, {}
        with cluster.what_if():
            pool.join(cluster, probe_name(pool))
            for key, pod in pods.items():
                row, funnel = cluster.nodes.rows[probe_name(pool)], self._engine.evaluate(pod, self._world.now).funnel()
                found[key] = ", ".join(each.reason for _, each in funnel if each.nodes[row]) or otherwise
        return found
