"""Adds nodes to a draft until its pods run. `scale_up` explains where this fits in."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from berth.estimator.binpack import fullest
from berth.estimator.domains import choose_domains
from berth.estimator.limits import Limit, remaining
from berth.estimator.offers import Offers
from berth.estimator.pod_groups import group_pods
from berth.estimator.pools import Pool, Supply
from berth.estimator.proof import Plan, Prover, rank
from berth.estimator.purchase import purchase
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME

_MOST_ROUNDS = 7
_MOST_PACKINGS = 3  # in one round


class Grower:
    def __init__(
        self,
        prover: Prover,
        pools: Sequence[Pool],
        limits: Mapping[Limit, int],
        deadline: float,
        *,
        count_orders: bool = True,
    ) -> None:
        """Without `count_orders`, it plans as if no node were on its way."""
        self._prover, self._engine, self._pools = prover, prover.engine, pools
        self._limits, self._deadline, self._count_orders = limits, deadline, count_orders
        self.solver_fell_short = False  # whether a replay has left out pods after the solver had its turn

    def with_solver(self, draft: Plan, pools: Sequence[Pool], rounds: int = _MOST_ROUNDS) -> Plan:
        """The best of the proven plans. A round replays the draft, and buys from `pools` for the pods that are left."""
        # The solver packs the nodes on their way better than the replay would, so the first replay keeps them empty.
        in_use = set(draft.assignments.values())
        kept_empty = [name for name in draft.nodes if name not in in_use]
        proven: list[Plan] = []
        rounds += len({pool.weight for pool in pools if pool.weight})  # each may take one to reach its limits
        for round_number in itertools.count():
            with self._prover.replayed(draft, kept_empty) as plan:
                proven.append(plan)
                self.solver_fell_short |= round_number > 0 and bool(plan.pods_without_a_node)
                if round_number == rounds or _has_stalled(proven):
                    break
                draft = self._buy(plan, pools, kept_empty, is_first_round=round_number == 0)
            if not kept_empty and (draft.nodes, draft.assignments) == (plan.nodes, plan.assignments):
                break
            kept_empty = []
        return min(proven, key=rank)

    def pod_by_pod(self, draft: Plan) -> Plan:
        """Without the solver: a pod that is left goes to a node that takes it, or else gets the cheapest new one."""
        with self._prover.replayed(draft) as plan:
            pods = self._in_queue_order(plan.pods_without_a_node)
            offers = self._prover.offers(self._pools, pods)
            draft = Plan(dict(plan.nodes), dict(plan.assignments))
            for pod in pods:
                placed = self._prover.binpacker(draft.nodes).place(pod, self._engine.cluster.nodes.all, fullest)
                if node := placed.node if placed else self._place_on_new_node(pod, draft, offers):
                    draft.assignments[pod.uid] = node
        return self._prover.prove(draft)

    def remaining_limits(self, plan: Plan) -> dict[Limit, int]:
        """How much more of each limited resource the cluster may get, after the plan."""
        if not self._limits:
            return {}
        nodes = [node for node in self._engine.cluster.nodes if node.name not in plan.nodes]
        nodes += [pool.template for pool in plan.added.values()]
        if self._count_orders:
            nodes += [pool.template for pool in self._pools for _ in range(pool.coming)]
        return remaining(self._limits, nodes)

    def _buy(self, plan: Plan, pools: Sequence[Pool], kept_empty: list[str], *, is_first_round: bool) -> Plan:
        """The next draft. The cluster must have the plan carried out."""
        pods = self._in_queue_order(plan.pods_without_a_node)
        empty_nodes: dict[Pool, list[str]] = {}
        for name in kept_empty:
            empty_nodes.setdefault(plan.nodes[name].pool, []).append(name)
        supplies = [Supply(pool, len(names), ordered=True) for pool, names in empty_nodes.items()]
        supplies += self._for_sale(plan, pools)
        if not (pods and supplies):
            return plan

        offers = self._prover.offers(list(dict.fromkeys(supply.pool for supply in supplies)), pods)
        if is_first_round:  # later, the quota that an unlucky pod has left unused is open to the others
            pods = self._within_quota(pods, offers)
        domains = choose_domains(self._engine, self._prover.binpacker(plan.nodes), offers, supplies, pods, kept_empty)
        pods = [pod for pod in pods if domains.pools.get(pod.uid)]
        pools_of = _of_highest_weight(domains.pools, empty_nodes.keys())

        draft = Plan(dict(plan.nodes), plan.assignments | domains.on_existing_nodes)
        for supply, its_pods in self._packed(pods, pools_of, supplies, offers, self.remaining_limits(plan)):
            node = empty_nodes[supply.pool].pop(0) if supply.ordered else draft.add_node(supply.pool, ordered=False)
            draft.assignments |= {pod.uid: node for pod in its_pods}
        return draft

    def _packed(
        self,
        pods: list[Pod],
        pools_of: dict[str, frozenset[Pool]],
        supplies: list[Supply],
        offers: Offers,
        limits: Mapping[Limit, int],
    ) -> list[tuple[Supply, list[Pod]]]:
        """The nodes to use, each with its pods. `pools_of` is in the order in which the pods got their zones.

        If a limit does not allow nodes for all, the solver may spend it on one zone, where a spread then admits few.
        The zones were even after each pod's choice, so it packs again with only as many of the first as it had placed.
        """
        spread = {pod.uid for pod in pods if _is_spread_over_domains(pod)} if limits else set()
        in_line = [uid for uid in pools_of if uid in spread]
        for _ in range(_MOST_PACKINGS):
            left_out = spread.difference(in_line)
            groups = group_pods(
                [pod for pod in pods if pod.uid not in left_out], pools_of, offers, self._engine.cluster
            )
            packed = list(purchase(groups, supplies, offers, limits, self._deadline))
            placed = sum(pod.uid in spread for _, its_pods in packed for pod in its_pods)
            if placed in (0, len(in_line)):
                break
            del in_line[placed:]
        return packed

    def _for_sale(self, plan: Plan, pools: Sequence[Pool]) -> list[Supply]:
        added, left, supplies = Counter(plan.added.values()), self.remaining_limits(plan), []
        for pool in pools:
            available = pool.headroom - added[pool] + (0 if self._count_orders else pool.coming)
            if available > 0 and not pool.exceeds(left):
                supplies.append(Supply(pool, available, ordered=False))
        return supplies

    def _within_quota(self, pods: list[Pod], offers: Offers) -> list[Pod]:
        """Each pod is within its queue's quota by itself, but together they may not be. The first in line count."""
        shares, admitted = self._engine.cluster.shares, []
        if not shares.queues:
            return pods
        for pod in pods:
            if offers.fits[pod.uid].pools and not shares.objection(pod):
                shares.charge(pod, 1)
                admitted.append(pod)
        for pod in admitted:
            shares.charge(pod, -1)
        return admitted

    def _place_on_new_node(self, pod: Pod, draft: Plan, offers: Offers) -> str | None:
        """If one takes the pod, it is added to the draft and to the cluster."""
        cluster, left = self._engine.cluster, self.remaining_limits(draft)
        pools = [supply.pool for supply in self._for_sale(draft, self._pools)]
        for pool in sorted(pools, key=lambda pool: (-pool.weight, pool.cost)):
            if pool not in offers.fits[pod.uid].pools or pool.exceeds(left):
                continue
            with cluster.what_if() as trial:
                name = draft.add_node(pool, ordered=False)
                pool.join(cluster, name)
                if self._prover.binpacker({}).place(pod, cluster.nodes.named([name]), fullest):
                    trial.keep()
                    return name
                del draft.nodes[name]
        return None

    def _in_queue_order(self, pods: list[Pod]) -> list[Pod]:
        return sorted(pods, key=self._engine.profiles.first.sort_key)


def _of_highest_weight(pools_of: dict[str, frozenset[Pool]], ordered: Collection[Pool]) -> dict[str, frozenset[Pool]]:
    """A pod goes to the NodePools of the highest weight that can take it, whatever the others cost."""
    heaviest = {}
    for pools in set(pools_of.values()):
        weight = max((pool.weight for pool in pools), default=0)
        heaviest[pools] = frozenset(pool for pool in pools if pool.weight == weight or pool in ordered)
    return {uid: heaviest[pools] for uid, pools in pools_of.items()}


def _is_spread_over_domains(pod: Pod) -> bool:
    return any(rule.hard and rule.topology_key != HOSTNAME for rule in pod.shape.spread)


def _has_stalled(proven: Sequence[Plan]) -> bool:
    """Whether two rounds in a row have placed no more pods."""
    unplaced = [len(plan.unplaced) for plan in proven[-3:]]
    return len(unplaced) == 3 and unplaced[0] <= unplaced[1] <= unplaced[2]
