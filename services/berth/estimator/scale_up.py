"""Plans a scale-up, in rounds: replay what is planned, give the pods that are left their domains, and pack them."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from berth.estimator.binpack import move_to_fullest
from berth.estimator.domains import Domains, Supply, domain_keys
from berth.estimator.offers import Offers
from berth.estimator.pod_groups import lots_of
from berth.estimator.pools import Pool
from berth.estimator.proof import NewNode, Plan, Prover
from berth.estimator.purchase import purchase
from berth.estimator.trimming import trimmed
from berth.model.decision import Unschedulable
from berth.model.pod import CPU, MEMORY, Pod
from berth.model.selectors import HOSTNAME

_ROUNDS = 8
_MOST_ZONES = 6


@dataclass(frozen=True, kw_only=True)
class Goals:
    limits: Mapping[str, int] = field(default_factory=dict)  # for the whole cluster
    prefer_priority: bool = False
    seconds: float = 0.0
    # By group: the UIDs that an earlier plan has for each node on its way.
    promised: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)


class ScaleUp:
    def __init__(self, prover: Prover, pools: list[Pool], goals: Goals) -> None:
        self._prover, self._engine, self._pools, self._goals = prover, prover.engine, pools, goals
        self._deadline = time.monotonic() + (goals.seconds or 30 + len(prover.pods) / 500)
        self._set_costs()

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def plan(self) -> Plan:
        if not any(pool.coming for pool in self._pools):
            return self._best_from(Plan(), afresh=False)
        ordered = Plan()
        for pool in self._pools:
            promised = [*self._goals.promised.get(pool.group.key, ()), *[()] * pool.coming]
            for uids in promised[: pool.coming]:
                ordered.homes |= dict.fromkeys(uids, ordered.name_a_node(pool, ordered=True))
        best = self._best_from(ordered, afresh=False)
        if best.added:
            # The nodes on their way may be a plan's whose packing was tighter. Planning as it did finds that again.
            best = min(best, self._as_ordered(self._best_from(Plan(), afresh=True)), key=self._prover.rank)
        return best

    def _as_ordered(self, afresh: Plan) -> Plan:
        draft, coming = Plan(homes=afresh.homes), Counter({pool: pool.coming for pool in self._pools})
        for name, (pool, _) in afresh.nodes.items():
            draft.nodes[name] = NewNode(pool, coming[pool] > 0)
            coming[pool] -= 1
        for pool in coming.elements():
            draft.name_a_node(pool, ordered=True)
        within_limits = min(self.limits_left(draft).values(), default=0) >= 0 or not draft.added
        return trimmed(self._prover, self._prover.prove(draft if within_limits else Plan(_only_ordered(draft))))

    def _best_from(self, start: Plan, *, afresh: bool) -> Plan:
        """Each greedy step can go wrong in a known way, so where it might have, plan the other way too."""

        def grown(draft: Plan, *supplies: list[Pool]) -> Plan:
            for pools in supplies:
                draft = self._grow(draft, pools, afresh)
            return trimmed(self._prover, draft)

        rank = self._prover.rank
        # A new zone is a new domain for every spread rule, which can cost more than it saves.
        best = min((grown(start, pools) for pools in (*self._in_present_domains(start), self._pools)), key=rank)
        # In queue order, a pod that could go anywhere may take the room of one that cannot.
        if (best.added or best.left) and not set(best.homes.values()) <= best.nodes.keys():
            best = min(best, grown(self._neediest_first(start), self._pools), key=rank)
        # The first pod of a set chooses a zone that may not hold the rest.
        for pools in self._zones_to_try(best):
            if best.left and not self.out_of_time:
                best = min(best, grown(start, pools, self._pools), key=rank)
        return best

    def _neediest_first(self, start: Plan) -> Plan:
        """The present room, packed tightly with the pods that it would cost most to buy room for."""
        engine, now, homes = self._engine, self._prover.now, dict(start.homes)
        pods = [pod for pod in self._prover.pods if pod.uid not in homes]
        offers = Offers(engine, [pool for pool in self._pools if pool.headroom or pool.coming], pods, now)

        def need(pod: Pod) -> tuple[float, float]:
            costs = (pool.cost * offers.share(pod, pool) for pool in offers.fits[pod.uid].pools)
            return pod.priority, min(costs, default=math.inf)

        with engine.cluster.what_if():
            for pod in sorted(pods, key=need, reverse=True):
                if node := move_to_fullest(engine, pod, engine.cluster.nodes.all, now):
                    homes[pod.uid] = node
        return Plan(dict(start.nodes), homes)

    def _zones_to_try(self, plan: Plan) -> list[list[Pool]]:
        """If pods with rules about zones are left out: each zone's pools alone, and all but each."""
        keys = domain_keys(self._engine, self._prover.pods) if plan.left else {}
        zones: dict[tuple[str | None, ...], list[Pool]] = {}
        wanted = sorted({key for each in plan.left if isinstance(each, Unschedulable) for key in keys[each.pod.uid]})
        for pool in self._pools:
            zones.setdefault(tuple(map(pool.template.labels.get, wanted)), []).append(pool)
        alone = list(zones.values())[:_MOST_ZONES] if len(zones) > 1 else []
        return alone + [[pool for pool in self._pools if pool not in one] for one in alone if len(zones) > 2]

    def _in_present_domains(self, start: Plan) -> list[list[Pool]]:
        """The pools that open no domain; with none present, those of the cheapest. Empty if not worth a try."""
        rules = {rule for shape in {pod.shape for pod in self._prover.pods} for rule in shape.spread if rule.hard}
        keys = sorted({rule.topology_key for rule in rules} - {HOSTNAME})
        nodes = [*self._engine.cluster.nodes, *(each.pool.template for each in start.nodes.values())]
        nodes = nodes or [pool.template for pool in sorted(self._pools, key=_cost_of_a_core)[:1]]
        present = {key: {node.labels.get(key) for node in nodes} for key in keys}
        pools = [pool for pool in self._pools if all(pool.template.labels.get(key) in present[key] for key in keys)]
        too_few = any(
            rule.min_domains > len(present[rule.topology_key]) for rule in rules if rule.topology_key in present
        )
        return [] if too_few or len(pools) in (0, len(self._pools)) else [pools]

    def _grow(self, draft: Plan, pools: list[Pool], afresh: bool) -> Plan:
        # The solver packs the nodes that are on their way better than placing pods one by one would.
        used = set(draft.homes.values())
        unused = [name for name in draft.nodes if name not in used]
        proven: list[Plan] = []
        for _ in range(_ROUNDS):
            with self._prover.replayed(draft, unused) as plan:
                stalled = len(proven) > 1 and len(plan.left) >= len(proven[-1].left) >= len(proven[-2].left)
                proven.append(plan)
                draft = plan if stalled else self._extended(plan, pools, unused, afresh)
            if not unused and (draft.nodes, draft.homes) == (plan.nodes, plan.homes):
                break
            unused = []
        return min(proven, key=self._prover.rank)

    def _extended(self, plan: Plan, pools: list[Pool], unused: list[str], afresh: bool) -> Plan:
        engine, now = self._engine, self._prover.now
        pods = [each.pod for each in plan.left if isinstance(each, Unschedulable)]
        pods.sort(key=engine.profiles.first.sort_key)
        added, idle = Counter(plan.added.values()), Counter(plan.nodes[name].pool for name in unused)
        supplies = [Supply(pool, count, True) for pool, count in idle.items()]
        supplies += [Supply(x, room, False) for x in pools if (room := x.headroom + x.coming * afresh - added[x]) > 0]
        if not (pods and supplies):
            return plan
        offers = Offers(engine, list(dict.fromkeys(each.pool for each in supplies)), pods, now)
        allowed, homes = Domains(engine, offers, supplies, now).assign(pods, unused)
        lots = lots_of([pod for pod in pods if allowed.get(pod.uid)], allowed, offers, engine.cluster)
        draft, free = Plan(dict(plan.nodes), plan.homes | homes), list(unused)
        for (pool, _, ordered), held in purchase(
            lots, supplies, offers, self.limits_left(plan, afresh), self._deadline
        ):
            if ordered:
                free.remove(name := next(each for each in free if plan.nodes[each].pool is pool))
            else:
                name = draft.name_a_node(pool, ordered=False)
            draft.homes |= {pod.uid: name for pod in held}
        return draft

    def limits_left(self, plan: Plan, afresh: bool = False) -> dict[str, int]:
        nodes = [node for node in self._engine.cluster.nodes if node.name not in plan.nodes]
        nodes += [pool.template for pool in plan.added.values()]
        nodes += [pool.template for pool in self._pools for _ in range(0 if afresh else pool.coming)]
        return {
            name: most - sum(node.allocatable.get(name, 0) for node in nodes)
            for name, most in self._goals.limits.items()
        }

    def _set_costs(self) -> None:
        """Without prices a node costs its size, so the cheapest plan is the one with the least waste."""
        pools = self._pools
        largest: Counter[str] = Counter()
        for pool in pools:
            largest |= Counter(
                {name: x for name, x in pool.template.allocatable.items() if name in (CPU, MEMORY) or "/" in name}
            )
        priorities = sorted({pool.group.priority for pool in pools}, reverse=True)
        for pool in pools:
            size = sum(pool.template.allocatable.get(name, 0) / most for name, most in largest.items())
            pool.cost = pool.group.price or 0.0 if all(each.group.price is not None for each in pools) else size
        spread = max((x.cost for x in pools), default=1) / min((x.cost for x in pools if x.cost), default=1)
        for pool in pools if self._goals.prefer_priority else ():
            pool.cost *= (10 * spread) ** min(priorities.index(pool.group.priority), 2)


def _cost_of_a_core(pool: Pool) -> float:
    return pool.cost / max(pool.template.allocatable.get(CPU, 0), 1)


def _only_ordered(plan: Plan) -> dict[str, NewNode]:
    return {name: each for name, each in plan.nodes.items() if each.ordered}
