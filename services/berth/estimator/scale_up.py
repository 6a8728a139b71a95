"""Finds the cheapest nodes to add, so that as many pending pods run as can.

Two parties share the work. The *solver* (`cutting`) packs well, but knows only sizes and simple rules about hosts. The
*engine* knows every rule, but places one pod at a time. So the solver proposes a draft, and the engine has the last
word: it replays the draft on a cluster that the new nodes have joined, and only what it places counts (`proof`).

One attempt at a plan goes like this. Steps 1 to 4 are a round (`growing`), repeated while it places more pods.

1. Replay the draft, which at first has only the nodes on their way. Pods that fit the existing nodes go there.
2. For the pods that are left, ask the engine which pools' new nodes would take them (`offers`).
3. Let the engine choose a zone for each pod that has a rule about zones (`domains`).
4. Put like pods in groups (`pod_groups`), and let the solver pack them into nodes (`purchase`). That is the next draft.
5. Drop the nodes that the plan can do without (`trimming`).

Some of these steps are greedy, and each can go wrong in a known way. Where one might have, `ScaleUp` makes another
attempt that avoids it. The plan with the best `Rank` wins: important pods first, then more pods, then the lower cost.
"""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from berth.engine.framework.profile import Profile
from berth.estimator.binpack import fullest
from berth.estimator.domains import domain_keys
from berth.estimator.goals import Goals, set_costs
from berth.estimator.growing import Grower
from berth.estimator.limits import Limit
from berth.estimator.pools import Pool
from berth.estimator.proof import NewNode, Plan, Prover, rank
from berth.estimator.trimming import trimmed
from berth.model.pod import CPU
from berth.model.selectors import HOSTNAME

_MOST_ZONES_TRIED = 6
_MANY_POOLS, _MANY_PODS = 32, 1000
_REPLAYS_OF_MANY = 3  # to drop spare nodes from such a purchase; further ones save little
# The default deadline, which is only a safety net.
_BASE_SECONDS, _PODS_A_SECOND = 30, 500


class ScaleUp:
    def __init__(self, prover: Prover, pools: list[Pool], goals: Goals, limits: Mapping[Limit, int]) -> None:
        self._prover, self._engine, self._pools, self._goals = prover, prover.engine, pools, goals
        self._deadline = time.monotonic() + (goals.seconds or _BASE_SECONDS + len(prover.pods) / _PODS_A_SECOND)
        self._limits = limits
        self._grower = Grower(prover, pools, limits, self._deadline)
        set_costs(pools, prefer_priority=goals.prefer_priority)

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def remaining_limits(self, plan: Plan) -> dict[Limit, int]:
        return self._grower.remaining_limits(plan)

    def plan(self) -> Plan:
        ordered = self._nodes_on_their_way()
        best = self._best_attempt(ordered, self._grower)
        if ordered.nodes and best.added:
            # The nodes on their way may be an earlier plan's, whose packing was tighter than the one just found.
            # Planning as that one did, with nothing ordered, finds it again, and so nothing is bought twice.
            as_at_first = Grower(self._prover, self._pools, self._limits, self._deadline, count_orders=False)
            best = min(best, self._with_orders_counted(self._best_attempt(Plan(), as_at_first)), key=rank)
        return best

    def _best_attempt(self, start: Plan, grower: Grower) -> Plan:
        def attempt(draft: Plan, preferred_pools: Sequence[Pool] = ()) -> Plan:
            if preferred_pools:
                draft = grower.with_solver(draft, preferred_pools)
            return trimmed(self._prover, grower.with_solver(draft, self._pools))

        if plan := self._large_purchase(start, grower):
            return plan
        best = attempt(start)

        # A new zone is a new domain for every spread rule, which can cost more than it saves.
        if pools := self._pools_in_existing_domains(start):
            without_new_domains = trimmed(self._prover, grower.with_solver(start, pools))
            best = min(without_new_domains, best, key=rank)  # it comes first, so it wins a tie

        # In queue order, a pod that could go anywhere may take the free capacity that another one depends on.
        uses_existing_nodes = any(node not in best.nodes for node in best.assignments.values())
        if uses_existing_nodes and (best.added or best.unplaced):
            best = min(best, attempt(self._costliest_pods_on_existing_nodes(start)), key=rank)

        # The first pod of a set chooses a zone that may not hold the rest.
        for pools in self._zones_to_start_in(best):
            if best.unplaced and not self.out_of_time:
                best = min(best, attempt(start, pools), key=rank)

        # The solver cannot know a plugin's own rule, such as one device a node, and so packs too tightly. Then the
        # engine places the pods one by one: all of them, or those that are left after the solver's first round.
        if grower.solver_fell_short and any(map(_has_unknown_rules, self._engine.profiles.by_name.values())):
            for draft in (start, grower.with_solver(start, self._pools, rounds=1)):
                best = min(best, trimmed(self._prover, grower.pod_by_pod(draft)), key=rank)
        return best

    def _large_purchase(self, start: Plan, grower: Grower) -> Plan | None:
        """One from a catalogue takes seconds to plan. So the attempt that usually wins has to do, if all pods run."""
        if len(self._pools) <= _MANY_POOLS or len(self._prover.pods) <= _MANY_PODS:
            return None
        draft = self._costliest_pods_on_existing_nodes(start)
        if len(self._prover.pods) - len(draft.assignments) <= _MANY_PODS:
            return None
        known = self._pools_in_existing_domains(start) if self._engine.cluster.nodes.names else []
        is_as_cheap = known and min(map(_cost_of_a_core, known)) <= min(map(_cost_of_a_core, self._pools))
        plan = trimmed(self._prover, grower.with_solver(draft, known if is_as_cheap else self._pools), _REPLAYS_OF_MANY)
        return None if self._could_run_more(plan) else plan

    def _could_run_more(self, plan: Plan) -> bool:
        """Whether it leaves out a pod that some new node within the limits would take."""
        left, limits = plan.pods_without_a_node, self.remaining_limits(plan)
        pools = [pool for pool in self._pools if not pool.exceeds(limits)]
        return bool(left) and any(fit.pools for fit in self._prover.offers(pools, left).fits.values())

    def _nodes_on_their_way(self) -> Plan:
        """A draft with the nodes that have been ordered, each with the pods that an earlier plan meant it for."""
        draft = Plan()
        for pool in self._pools:
            promised = iter(self._goals.promised.get(pool.group.key, ()))
            for _ in range(pool.coming):
                node = draft.add_node(pool, ordered=True)
                draft.assignments |= dict.fromkeys(next(promised, ()), node)
        return draft

    def _with_orders_counted(self, plan: Plan) -> Plan:
        """For a plan that was made as if nothing were on its way: the nodes that are, it need not buy."""
        draft = Plan(assignments=plan.assignments)
        unclaimed = Counter({pool: pool.coming for pool in self._pools})
        for name, node in plan.nodes.items():
            draft.nodes[name] = NewNode(node.pool, ordered=unclaimed[node.pool] > 0)
            unclaimed[node.pool] -= 1
        for pool in unclaimed.elements():  # ordered nodes that the plan did not use; counts below 1 yield nothing
            draft.add_node(pool, ordered=True)
        if draft.added and any(amount < 0 for amount in self.remaining_limits(draft).values()):
            # It would buy beyond the limits, so it buys nothing, and the proof places the pods afresh.
            draft = Plan({name: node for name, node in draft.nodes.items() if node.ordered})
        return trimmed(self._prover, self._prover.prove(draft))

    def _pools_in_existing_domains(self, start: Plan) -> list[Pool]:
        """The pools that add no domain to a spread rule. Empty if all do that, or if more domains are a must."""
        shapes = {pod.shape for pod in self._prover.pods}
        rules = {rule for shape in shapes for rule in shape.spread if rule.hard and rule.topology_key != HOSTNAME}
        nodes = [*self._engine.cluster.nodes, *(node.pool.template for node in start.nodes.values())]
        if not nodes and self._pools:  # an empty cluster has to begin somewhere
            nodes = [min(self._pools, key=_cost_of_a_core).template]
        domains = {key: {node.labels.get(key) for node in nodes} for key in {rule.topology_key for rule in rules}}
        if any(rule.min_domains > len(domains[rule.topology_key]) for rule in rules):
            return []
        pools = [pool for pool in self._pools if all(pool.template.labels.get(key) in domains[key] for key in domains)]
        return pools if len(pools) < len(self._pools) else []

    def _costliest_pods_on_existing_nodes(self, start: Plan) -> Plan:
        """A draft that packs the existing nodes tightly, with the pods that it would cost most to buy nodes for."""
        cluster, draft = self._engine.cluster, Plan(dict(start.nodes), dict(start.assignments))
        if not cluster.nodes.names:
            return draft
        pods = [pod for pod in self._prover.pods if pod.uid not in start.assignments]
        offers = self._prover.offers([pool for pool in self._pools if pool.headroom or pool.coming], pods)

        costs = {
            fit: min((pool.cost * offers.share(pod, pool) for pool in fit.pools), default=math.inf)
            for fit, pod in {offers.fits[pod.uid]: pod for pod in pods}.items()
        }

        binpacker = self._prover.binpacker({})
        with cluster.what_if():
            for pod in sorted(pods, key=lambda pod: (pod.priority, costs[offers.fits[pod.uid]]), reverse=True):
                if placed := binpacker.place(pod, cluster.nodes.all, fullest):
                    draft.assignments[pod.uid] = placed.node
        return draft

    def _zones_to_start_in(self, plan: Plan) -> list[list[Pool]]:
        """If pods with rules about zones are left out: the pools of each zone alone, and of all zones but one."""
        if not plan.pods_without_a_node:
            return []
        keys_of = domain_keys(self._engine, self._prover.pods)
        keys = sorted({key for pod in plan.pods_without_a_node for key in keys_of[pod.uid]})
        zones: dict[tuple[str | None, ...], list[Pool]] = {}
        for pool in self._pools:
            zones.setdefault(tuple(map(pool.template.labels.get, keys)), []).append(pool)
        if len(zones) < 2:
            return []
        alone = list(zones.values())[:_MOST_ZONES_TRIED]
        all_but_one = [[pool for pool in self._pools if pool not in zone] for zone in alone]
        return alone + all_but_one if len(zones) > 2 else alone


def _has_unknown_rules(profile: Profile) -> bool:
    """Whether a plugin that is not berth's own can refuse a node. berth's own Reserve plugins declare `only_for`."""
    return not profile.only_own_filters or bool(profile.permit) or not all(step.only_for for step in profile.reserve)


def _cost_of_a_core(pool: Pool) -> float:
    return pool.cost / max(pool.template.allocatable.get(CPU, 0), 1)
