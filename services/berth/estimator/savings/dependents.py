"""The hard rules that a step can break for pods that it does not place.

The scheduler checks a pod's spread and affinity only when it places that pod. But a pod that leaves a zone can skew
its siblings, a new node is an empty domain, and a pod that moves can leave behind one that must be near it. A rule
that held at first must hold after each step, and a skew that was too large already may not grow.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from berth.engine.engine import Engine
from berth.engine.framework.plugin import Cycle
from berth.engine.state.indexes import SelectorIndex, selects
from berth.engine.state.pod_counts import PodQuery
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME
from berth.model.shape import PodTerm, SpreadRule
from berth.plugins.pod_topology_spread import PodTopologySpread
from berth.plugins.spread_constraints import Constraint


@dataclass(eq=False)
class _Spread:
    pod: Pod  # one that has the rule
    position: int  # among that pod's hard rules
    rule: SpreadRule
    counted: PodQuery
    on_all_nodes: bool  # no node selector, taint or other rule's key leaves a node out of its domain
    most_skew: int


@dataclass(eq=False)
class _Affinity:
    terms: tuple[PodTerm, ...]
    pods: list[Pod] = field(default_factory=list)  # that have these terms, and whose terms were met at first


class Dependents:
    def __init__(self, engine: Engine, now: float) -> None:
        self._engine, self._cluster, self._now = engine, engine.cluster, now
        self._spreads: SelectorIndex[_Spread] = SelectorIndex(self._cluster.namespace_labels)
        self._spreads_by_domains: dict[Hashable, list[_Spread]] = {}  # those in one list have the same domains
        self._with_min_domains: list[_Spread] = []
        self._affinities: SelectorIndex[_Affinity] = SelectorIndex(self._cluster.namespace_labels)
        self._affinity_by_terms: dict[tuple[PodTerm, ...], _Affinity] = {}
        residents = self._cluster.residents.values()
        pods = [resident.pod for resident in residents if not (resident.reserved or resident.pod.terminating)]
        self._note_spreads(pods)
        self._note_affinities(pod for pod in pods if pod.shape.affinity)

    def topology_ties(self, pod: Pod) -> set[str]:
        """The topology keys of the pod's own rules and preferences, and of the hard rules that count it."""
        shape = pod.shape
        keys = {rule.topology_key for rule in shape.spread}
        keys |= {term.topology_key for term in (*shape.affinity, *shape.anti_affinity, *shape.pod_preferences)}
        keys |= {spread.rule.topology_key for spread in self._spreads.matching(pod)}
        return keys | {term.topology_key for affinity in self._affinities.matching(pod) for term in affinity.terms}

    def is_tied_to_its_host(self, pod: Pod) -> bool:
        """Whether it must share a host with another pod, or another with it."""
        terms = [*pod.shape.affinity, *(term for affinity in self._affinities.matching(pod) for term in affinity.terms)]
        return any(term.topology_key == HOSTNAME for term in terms)

    def broken_by(self, moved: Iterable[tuple[Pod, Node]], added: Collection[str]) -> str:
        """A rule that the step broke, if any. The cluster must have it carried out. `moved` has each pod's old node."""
        spreads = dict.fromkeys([*self._with_min_domains, *self._spreads_with_a_new_domain(added)])
        affinities: dict[_Affinity, None] = {}
        for pod, source in moved:
            target = self._cluster.objects(Node)[self._cluster.residents[pod.uid].node]
            for spread in self._spreads.matching(pod):
                key = spread.rule.topology_key
                if not spread.on_all_nodes or source.labels.get(key) != target.labels.get(key):
                    spreads[spread] = None
            affinities |= dict.fromkeys(self._affinities.matching(pod))
        for spread in spreads:
            if self._is_too_skewed(spread):
                return f"the topology spread of {spread.pod.key} over {spread.rule.topology_key}"
        for affinity in affinities:
            for pod in affinity.pods:
                if pod.uid in self._cluster.residents and not self._is_met(pod):
                    return f"the pod affinity of {pod.key}"
        return ""

    def _note_spreads(self, pods: list[Pod]) -> None:
        samples: dict[Hashable, Pod] = {}
        for pod in pods:
            if any(rule.hard for rule in pod.shape.spread):
                samples.setdefault((pod.shape, pod.namespace), pod)
            elif (plugin := self._spread_plugin(pod)) and plugin.has_hard_defaults:
                samples.setdefault((pod.shape, pod.namespace, pod.owner), pod)
        for pod in samples.values():
            constraints, shape = self._constraints(pod), pod.shape
            keys = tuple(constraint.rule.topology_key for constraint in constraints)
            for position, constraint in enumerate(constraints):
                rule = constraint.rule
                wanted = rule.honour_affinity and (shape.node_selector.requirements or shape.node_terms is not None)
                selection = (shape.node_selector, shape.node_terms) if wanted else None
                tolerations = shape.tolerations if rule.honour_taints else None
                on_all_nodes = len(keys) == 1 and selection is None and tolerations is None
                most_skew = max(rule.max_skew, self._skew(constraint))
                spread = _Spread(pod, position, rule, constraint.pods, on_all_nodes, most_skew)
                self._spreads.add(constraint.pods.selectors[0], spread)
                domains = rule.topology_key, keys, selection, tolerations
                self._spreads_by_domains.setdefault(domains, []).append(spread)
                if rule.min_domains > 1:
                    self._with_min_domains.append(spread)

    def _spread_plugin(self, pod: Pod) -> PodTopologySpread | None:
        filters = self._engine.profiles.of(pod).filter
        return next((plugin for plugin in filters if isinstance(plugin, PodTopologySpread)), None)

    def _constraints(self, pod: Pod) -> list[Constraint]:
        plugin = self._spread_plugin(pod)
        return plugin.hard_constraints(Cycle(pod, self._cluster, self._now)) if plugin else []

    def _spreads_with_a_new_domain(self, added: Collection[str]) -> Iterator[_Spread]:
        if not (added and self._spreads_by_domains):
            return
        is_new = self._cluster.nodes.named(added)
        for spreads in self._spreads_by_domains.values():
            domains = self._constraints(spreads[0].pod)[spreads[0].position].counted.ids
            if np.setdiff1d(domains[is_new], np.append(domains[~is_new], 0)).size:
                yield from spreads

    def _is_too_skewed(self, spread: _Spread) -> bool:
        if spread.rule.topology_key == HOSTNAME:  # every new node comes here, so spare it the counts of all nodes
            by_node = self._cluster.pod_counts.selector_count(spread.counted).by_node
            if max(by_node.values(), default=0) <= spread.most_skew:
                return False
        return self._skew(self._constraints(spread.pod)[spread.position]) > spread.most_skew

    def _skew(self, constraint: Constraint) -> int:
        counts = self._cluster.count(constraint.pods, constraint.counted)
        fewest = counts.fewest() if constraint.counted.size >= constraint.rule.min_domains else 0
        return counts.most() - fewest

    def _note_affinities(self, pods: Iterable[Pod]) -> None:
        for pod in filter(self._is_met, pods):
            terms = pod.shape.affinity
            if terms not in self._affinity_by_terms:
                self._affinity_by_terms[terms] = _Affinity(terms)
                self._affinities.add(terms[0].pods, self._affinity_by_terms[terms])
            self._affinity_by_terms[terms].pods.append(pod)

    def _is_met(self, pod: Pod) -> bool:
        """Whether each of its terms has another pod in its domain. The only one of pods that want each other has."""
        cluster, terms = self._cluster, pod.shape.affinity
        row = cluster.nodes.rows.get(cluster.residents[pod.uid].node)
        if row is None:
            return False
        wanted = PodQuery(tuple(term.pods for term in terms), reserved=False)
        itself = int(all(selects(term.pods, pod, cluster.namespace_labels) for term in terms))
        if itself and sum(cluster.pod_counts.selector_count(wanted).by_node.values()) == 1:
            return True
        return all(cluster.count(wanted, cluster.nodes.topology(term.topology_key)).at(row) > itself for term in terms)
