"""Sorts pods into lots that the solver need not tell apart, with their rules about single hosts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from berth.engine.state.cluster import Cluster
from berth.engine.state.indexes import SelectorIndex, selects
from berth.engine.state.pod_counts import PodQuery
from berth.estimator.offers import Offers
from berth.estimator.pools import Pool
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME, PodSelector

MOST_LOTS = 120  # in one problem


@dataclass
class PodEquivalenceGroup:
    units: list[list[Pod]]  # the pods of a unit must share a node
    needs: Counter[str]  # of one unit
    pools: frozenset[Pool]
    priority: int
    repels: frozenset[Hashable]  # the marks that it cannot share a node with
    bears: frozenset[Hashable]
    most_on_a_node: float = math.inf

    def clashes(self, other: PodEquivalenceGroup) -> bool:
        return bool(self.repels & other.bears or other.repels & self.bears)


def lots_of(
    pods: Sequence[Pod], pools: dict[str, frozenset[Pool]], offers: Offers, cluster: Cluster
) -> list[PodEquivalenceGroup]:
    """The largest first. If there are too many sizes, near ones are rounded up together."""
    repelled: SelectorIndex[PodSelector] = SelectorIndex(cluster.namespace_labels)
    for shape in dict.fromkeys(pod.shape for pod in pods):
        for term in shape.anti_affinity:
            if term.topology_key == HOSTNAME:
                repelled.add(term.pods, term.pods)
    lots = []
    for unit in _units(pods, pools, offers, cluster):
        ports = {(port.protocol, port.port) for pod in unit for port in pod.shape.host_ports}
        repels = {term.pods for pod in unit for term in pod.shape.anti_affinity if term.topology_key == HOSTNAME}
        bears = {selector for pod in unit for selector in repelled.matching(pod)}
        shared = frozenset.intersection(*(pools[pod.uid] for pod in unit))
        lots.append(
            PodEquivalenceGroup(
                [unit],
                _needs(unit, offers),
                shared,
                unit[0].priority,
                frozenset(repels | ports),
                frozenset(bears | ports),
            )
        )
    merged = _merged(lots, 0.0)
    for coarseness in (0.02, 0.05, 0.1, 0.2, 0.4):
        if len(merged) > MOST_LOTS and len(fewer := _merged(merged, coarseness)) < 0.9 * len(merged):
            merged = fewer
    for lot in merged:
        lot.most_on_a_node = 1 if lot.clashes(lot) else _spread_allows(lot, cluster)
    return sorted(
        merged, key=lambda lot: (-lot.priority, -max((offers.share(lot.units[0][0], x) for x in lot.pools), default=0))
    )


def _needs(unit: list[Pod], offers: Offers) -> Counter[str]:
    needs: Counter[str] = Counter()
    for pod in unit:
        for name, amount in offers.fits[pod.uid].needs:
            needs[name] += amount
    return needs


def _units(
    pods: Sequence[Pod], pools: dict[str, frozenset[Pool]], offers: Offers, cluster: Cluster
) -> Iterator[list[Pod]]:
    """A pod that must share a host with others joins the smallest unit that has such a pod, and room for it."""

    def wanted(pod: Pod) -> list[PodSelector]:
        return [term.pods for term in pod.shape.affinity if term.topology_key == HOSTNAME]

    def suits(host: Pod, selectors: list[PodSelector]) -> bool:
        return all(selects(each, host, cluster.namespace_labels) for each in selectors)

    def has_room(unit: list[Pod]) -> bool:
        needs = _needs(unit, offers)
        return any(needs <= +offers.room[pool] for pool in frozenset.intersection(*(pools[pod.uid] for pod in unit)))

    units = [[pod] for pod in pods if not wanted(pod)]
    hosts: dict[tuple[PodSelector, ...], list[list[Pod]]] = {}
    for pod in filter(wanted, pods):
        if with_daemon := frozenset(x for x in pools[pod.uid] if any(suits(each, wanted(pod)) for each in x.daemons)):
            pools[pod.uid] = with_daemon
            units.append([pod])
            continue
        if (key := tuple(wanted(pod))) not in hosts:
            hosts[key] = [unit for unit in units if any(suits(each, wanted(pod)) for each in unit)]
        if not hosts[key] and suits(pod, wanted(pod)):
            units.append([pod])
            hosts[key].append(units[-1])
        elif unit := next((each for each in sorted(hosts[key], key=len) if has_room([*each, pod])), None):
            unit.append(pod)
    yield from units


def _merged(lots: list[PodEquivalenceGroup], coarseness: float) -> list[PodEquivalenceGroup]:
    merged: dict[Hashable, PodEquivalenceGroup] = {}
    for lot in lots:
        size = frozenset(
            (name, math.ceil(math.log(x) / coarseness) if coarseness else x) for name, x in lot.needs.items()
        )
        spread = tuple(rule for rule in lot.units[0][0].shape.spread if rule.hard and rule.topology_key == HOSTNAME)
        if known := merged.get(key := (size, lot.pools, lot.priority, lot.repels, lot.bears, spread)):
            known.units += lot.units
            known.needs = known.needs | lot.needs if coarseness else known.needs
        else:
            merged[key] = PodEquivalenceGroup(
                list(lot.units), lot.needs, lot.pools, lot.priority, lot.repels, lot.bears
            )
    return list(merged.values())


def _spread_allows(lot: PodEquivalenceGroup, cluster: Cluster) -> float:
    """Under a spread over hosts: the skew above the emptiest host, and few enough to reach the hosts that it needs."""
    pod, most = lot.units[0][0], math.inf
    for rule in pod.shape.spread:
        if rule.hard and rule.topology_key == HOSTNAME and rule.selector.matches(pod.labels):
            eligible = cluster.nodes.wanted_by(pod.shape) if rule.honour_affinity else cluster.nodes.all
            eligible = eligible & cluster.nodes.tolerated_by(pod.shape) if rule.honour_taints else eligible
            counted = cluster.pod_counts.selector_count(
                PodQuery((PodSelector(rule.selector, (pod.namespace,)),), False)
            ).by_node
            counts = [counted.get(name, 0) for name in cluster.nodes.names_of(eligible)]
            evenly = math.ceil(len(lot.units) / max(rule.min_domains - len(counts), 1))
            most = min(most, evenly, min(counts, default=math.inf) + rule.max_skew)
    return most
