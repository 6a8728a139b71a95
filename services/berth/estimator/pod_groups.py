"""Sorts pods into groups that the solver need not tell apart, with their rules about single hosts.

A group is one row of the solver's problem, so it is wider than the engine's equivalence key, by which `offers` has
evaluated its pods: the replicas of a hundred Deployments of one size are one group.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from berth.engine.state.cluster import Cluster
from berth.engine.state.indexes import SelectorIndex, selects
from berth.engine.state.pod_counts import PodQuery
from berth.estimator.offers import Offers
from berth.estimator.pools import Pool
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME, PodSelector
from berth.model.shape import SpreadRule

MOST_GROUPS = 120  # in one problem
_MOST_PROBLEMS = 4  # beyond which sizes are rounded, even if the groups have different pools

Unit = list[Pod]  # pods that must share a node


@dataclass
class PodEquivalenceGroup:
    units: list[Unit]
    needs: Counter[str]  # of one unit
    pools: frozenset[Pool]
    priority: int
    repels: frozenset[Hashable]  # the marks that it cannot share a node with
    marks: frozenset[Hashable]  # its host ports, and the anti-affinity selectors that match it
    device_copies: frozenset[tuple[Pool, float]] = frozenset()  # the most that a new node's devices serve
    most_on_a_node: float = math.inf
    # If it stands for several groups: the units of each. No two of one may share a node.
    workloads: list[list[Unit]] = field(default_factory=list)

    def most_on(self, pool: Pool) -> float:
        if pool not in self.pools:
            return 0
        return min([self.most_on_a_node, *(copies for of_pool, copies in self.device_copies if of_pool is pool)])

    def take(self, count: int) -> list[Unit]:
        """Remove the units for one node. Taking from the largest workloads first leaves enough for the other nodes."""
        if not self.workloads:
            taken = self.units[:count]
            del self.units[:count]
            return taken
        return [workload.pop() for workload in sorted(self.workloads, key=len, reverse=True)[:count] if workload]

    def clashes(self, other: PodEquivalenceGroup) -> bool:
        return bool(self.repels & other.marks or other.repels & self.marks)


def group_pods(
    pods: Sequence[Pod], pools: dict[str, frozenset[Pool]], offers: Offers, cluster: Cluster
) -> list[PodEquivalenceGroup]:
    """The largest first. If there are too many sizes, near ones are rounded up together."""
    repelled: SelectorIndex[PodSelector] = SelectorIndex(cluster.namespace_labels)
    for shape in dict.fromkeys(pod.shape for pod in pods):
        for term in shape.anti_affinity:
            if term.topology_key == HOSTNAME:
                repelled.add(term.pods, term.pods)
    groups = []
    for unit in _units(pods, pools, offers, cluster):
        ports = {(port.protocol, port.port) for pod in unit for port in pod.shape.host_ports}
        repels = {term.pods for pod in unit for term in pod.shape.anti_affinity if term.topology_key == HOSTNAME}
        marks = {selector for pod in unit for selector in repelled.matching(pod)}
        shared = frozenset.intersection(*(pools[pod.uid] for pod in unit))
        groups.append(
            PodEquivalenceGroup(
                [unit],
                _needs(unit, offers),
                shared,
                unit[0].priority,
                frozenset(repels | ports),
                frozenset(marks | ports),
                frozenset().union(*(offers.fits[pod.uid].copies for pod in unit)),
            )
        )
    merged = _merged(groups, 0.0)
    for coarseness in (0.02, 0.05, 0.1, 0.2, 0.4):
        if _are_too_many(merged) and len(fewer := _merged(merged, coarseness)) < 0.9 * len(merged):
            merged = fewer
    for group in merged:
        group.most_on_a_node = 1 if group.clashes(group) else _spread_allows(group, cluster)
    return sorted(
        _workloads_combined(merged) if len(merged) > MOST_GROUPS else merged,
        key=lambda group: (-group.priority, -offers.largest_share(group.units[0][0], group.pools)),
    )


def _are_too_many(groups: list[PodEquivalenceGroup]) -> bool:
    by_pools = Counter(group.pools for group in _workloads_combined(groups))
    return by_pools.total() > _MOST_PROBLEMS * MOST_GROUPS or max(by_pools.values(), default=0) > MOST_GROUPS


def _workloads_combined(groups: list[PodEquivalenceGroup]) -> list[PodEquivalenceGroup]:
    """Many workloads of one size, each of which only keeps its own replicas apart, become one group.

    If they have N replicas and the largest has M, then any nodes that take at most N / M each can be given replicas
    of different workloads (the Gale-Ryser theorem). That costs little as long as the workloads are about as large.
    """
    users = Counter(mark for group in groups for mark in group.marks | group.repels)
    by_size: dict[Hashable, list[PodEquivalenceGroup]] = {}
    others = []
    for group in groups:
        if group.clashes(group) and all(users[mark] == 1 for mark in group.marks | group.repels):
            scale = len(group.units).bit_length() // 2
            key = frozenset(group.needs.items()), group.pools, group.priority, group.device_copies, scale
            by_size.setdefault(key, []).append(group)
        else:
            others.append(group)
    for alike in by_size.values():
        workloads = [list(group.units) for group in alike]
        units = [unit for workload in workloads for unit in workload]
        most = len(units) // max(map(len, workloads))
        others.append(
            replace(
                alike[0], units=units, workloads=workloads, repels=frozenset(), marks=frozenset(), most_on_a_node=most
            )
        )
    return others


def _needs(unit: list[Pod], offers: Offers) -> Counter[str]:
    needs: Counter[str] = Counter()
    for pod in unit:
        for name, amount in offers.fits[pod.uid].needs:
            needs[name] += amount
    return needs


def _units(
    pods: Sequence[Pod], pools: dict[str, frozenset[Pool]], offers: Offers, cluster: Cluster
) -> Iterator[list[Pod]]:
    """A pod that must share a host with others joins the smallest unit that has such a pod, and can take it."""

    def wanted(pod: Pod) -> list[PodSelector]:
        return [term.pods for term in pod.shape.affinity if term.topology_key == HOSTNAME]

    def suits(host: Pod, selectors: list[PodSelector]) -> bool:
        return all(selects(selector, host, cluster.namespace_labels) for selector in selectors)

    def fits_a_new_node(unit: list[Pod]) -> bool:
        needs = _needs(unit, offers)
        return any(needs <= +offers.free[pool] for pool in frozenset.intersection(*(pools[pod.uid] for pod in unit)))

    by_first: dict[str, list[Pod]] = {}  # by the UID of the unit's first pod
    for pod in (pod for pod in pods if not wanted(pod)):
        if (leader := offers.follows.get(pod.uid)) not in by_first:
            by_first[pod.uid] = [pod]
        elif fits_a_new_node([*by_first[leader], pod]):  # or else no node will take it: its devices are on that one
            by_first[leader].append(pod)
    units = list(by_first.values())
    hosts: dict[tuple[PodSelector, ...], list[list[Pod]]] = {}
    for pod in filter(wanted, pods):
        if with_daemon := frozenset(
            pool for pool in pools[pod.uid] if any(suits(daemon, wanted(pod)) for daemon in pool.daemons)
        ):
            pools[pod.uid] = with_daemon
            units.append([pod])
            continue
        if (key := tuple(wanted(pod))) not in hosts:
            hosts[key] = [unit for unit in units if any(suits(host, wanted(pod)) for host in unit)]
        if not hosts[key] and suits(pod, wanted(pod)):
            units.append([pod])
            hosts[key].append(units[-1])
        elif smallest := next((unit for unit in sorted(hosts[key], key=len) if fits_a_new_node([*unit, pod])), None):
            smallest.append(pod)
    yield from units


def _merged(groups: list[PodEquivalenceGroup], coarseness: float) -> list[PodEquivalenceGroup]:
    merged: dict[Hashable, PodEquivalenceGroup] = {}
    for group in groups:
        size = frozenset(
            (name, math.ceil(math.log(amount) / coarseness) if coarseness else amount)
            for name, amount in group.needs.items()
        )
        spread = _host_spread(group.units[0][0])
        key = size, group.pools, group.priority, group.repels, group.marks, group.device_copies, spread
        if known := merged.get(key):
            known.units += group.units
            known.needs = known.needs | group.needs if coarseness else known.needs
        else:
            merged[key] = replace(group, units=list(group.units))
    return list(merged.values())


def _host_spread(pod: Pod) -> Hashable:
    """The same rule in another namespace counts other pods."""
    return tuple((pod.namespace, rule) for rule in _host_spread_rules(pod))


def _host_spread_rules(pod: Pod) -> Iterator[SpreadRule]:
    """The hard ones over hosts that count the pod itself."""
    over_hosts = (rule for rule in pod.shape.spread if rule.hard and rule.topology_key == HOSTNAME)
    return (rule for rule in over_hosts if rule.selector.matches(pod.labels))


def _spread_allows(group: PodEquivalenceGroup, cluster: Cluster) -> float:
    """Under a spread over hosts: the skew above the emptiest host, and few enough to reach the hosts that it needs."""
    pod, most = group.units[0][0], math.inf
    for rule in _host_spread_rules(pod):
        eligible = cluster.nodes.wanted_by(pod.shape) if rule.honour_affinity else cluster.nodes.all
        eligible = eligible & cluster.nodes.tolerated_by(pod.shape) if rule.honour_taints else eligible
        selected = PodQuery((PodSelector(rule.selector, (pod.namespace,)),), False)
        by_node = cluster.pod_counts.selector_count(selected).by_node
        counts = [by_node.get(name, 0) for name in cluster.nodes.names_of(eligible)]
        evenly = math.ceil(len(group.units) / max(rule.min_domains - len(counts), 1))
        most = min(most, evenly, min(counts, default=math.inf) + rule.max_skew)
    return most
