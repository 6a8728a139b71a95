from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.engine.arrays import Floats, Mask, Scores
from berth.engine.framework.plugin import Cycle, Filter, Score
from berth.engine.framework.verdict import EVERYWHERE, Rejection, Verdict, first_only
from berth.engine.kernels import kernels
from berth.engine.state.cluster import Cluster
from berth.engine.state.indexes import SelectorIndex
from berth.engine.state.nodes import Nodes
from berth.engine.state.pod_counts import PodQuery
from berth.engine.state.topology import Topology
from berth.model.decision import ClusterEvent
from berth.model.errors import BadInput
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME, ZONE, PodSelector, Selector
from berth.model.shape import Shape, SpreadRule
from berth.model.strict import Strict
from berth.model.wire.rules import SpreadConstraint
from berth.model.workloads import Controller, ReplicaSet, ReplicationController, Service, StatefulSet

_SKEWED = "node(s) didn't match pod topology spread constraints"
_SYSTEM_RULES = SpreadRule(HOSTNAME, 3, Selector(), hard=False), SpreadRule(ZONE, 5, Selector(), hard=False)
_CONTROLLERS: dict[str, type[Controller]] = {
    each.__name__: each for each in (ReplicaSet, StatefulSet, ReplicationController)
}


class SpreadArgs(Strict, frozen=True):
    default_constraints: tuple[SpreadConstraint, ...] = ()
    defaulting_type: Literal["System", "List"] = "System"

    def __post_init__(self) -> None:
        if self.default_constraints and self.defaulting_type == "System":
            raise BadInput("defaultConstraints need defaultingType: List")
        if any(each.label_selector is not None for each in self.default_constraints):
            raise BadInput("a default constraint takes no labelSelector: it selects the pod's own workload")


class Counted(NamedTuple):
    """A rule, with what it counts and where."""

    rule: SpreadRule
    pods: PodQuery
    topology: Topology  # of all nodes
    eligible: Topology  # of the nodes that the rule is about
    counted: Topology  # the same, except that a soft rule about hosts counts by node, whatever its labels say


class Rules(NamedTuple):
    hard: list[Counted]
    soft: list[Counted]
    scored: Mask | None  # the nodes that have the keys of the soft rules, if that is needed and some do not
    slack: float | Floats  # what the soft rules' maxSkew adds to each node's crowding


class PodTopologySpread(Filter, Score):
    """Spreads a workload's pods evenly over the domains of a topology."""

    Args = SpreadArgs
    wakes_on = ClusterEvent.ANYTHING

    def __init__(self, args: SpreadArgs) -> None:
        super().__init__(args)
        self._by_system = args.defaulting_type == "System"
        self._defaults = _SYSTEM_RULES if self._by_system else tuple(each.rule({}) for each in args.default_constraints)
        self.has_hard_defaults = any(each.hard for each in self._defaults)

    def filter(self, cycle: Cycle) -> Verdict:
        if (
            not (cycle.pod.shape.spread or self.has_hard_defaults)
            or not (rules := self._rules(cycle))
            or not rules.hard
        ):
            return EVERYWHERE
        passes, even = None, []
        for each in rules.hard:
            within = _within_skew(cycle, each, each.pods)
            if cycle.cluster.reserved:  # the room may be used or not, and the rule must hold either way
                within &= _within_skew(cycle, each, replace(each.pods, reserved=False))
            even.append(within)
            allowed = within if each.topology.complete else within & each.topology.labelled
            passes = allowed if passes is None else passes & allowed
        return Verdict(passes, partial(_rejections, rules.hard, even))

    def score(self, cycle: Cycle, feasible: Mask) -> Scores | None:
        if not (rules := self._rules(cycle)) or not rules.soft:
            return None
        among = feasible if rules.scored is None else feasible & rules.scored
        weighted_counts = []
        for each in rules.soft:
            counts = cycle.cluster.count(each.pods, each.counted, cycle.finished_since)
            weighted_counts.append((counts, math.log(counts.domains_among(among) + 2)))
        return kernels.normalize_reversed(weighted_counts, rules.slack, among)

    def _rules(self, cycle: Cycle) -> Rules | None:
        pod = cycle.pod
        if pod.shape.spread:
            return cycle.nodes.remember(_own, pod.shape, pod.namespace)
        selectors = workload_selectors(cycle) if pod.owner or cycle.cluster.objects(Service) else None
        return cycle.nodes.remember(self._defaulted, selectors, pod.shape, pod.namespace) if selectors else None

    def _defaulted(self, nodes: Nodes, selectors: tuple[Selector, ...], shape: Shape, namespace: str) -> Rules | None:
        if not (selector := Selector(tuple(each for one in selectors for each in one.requirements))).requirements:
            return None
        rules = tuple(replace(rule, selector=selector) for rule in self._defaults)
        return _prepared(nodes, rules, shape, namespace, not self._by_system)


def _within_skew(cycle: Cycle, counted: Counted, pods: PodQuery) -> Mask:
    rule, counts = counted.rule, cycle.cluster.count(pods, counted.counted, cycle.finished_since)
    fewest = counts.fewest() if counted.counted.size >= rule.min_domains else 0
    return counts.at_most(fewest + rule.max_skew - rule.selector.matches(cycle.pod.labels))


def own_rules(nodes: Nodes, pod: Pod) -> Rules:
    return nodes.remember(_own, pod.shape, pod.namespace)


def _own(nodes: Nodes, shape: Shape, namespace: str) -> Rules:
    return _prepared(nodes, shape.spread, shape, namespace, True)


def workload_selectors(cycle: Cycle) -> tuple[Selector, ...]:
    """Those of the pod's Services and of its controller."""
    pod, cluster = cycle.pod, cycle.cluster
    found = [selector for _, selector in cluster.derived(_services, Service).matching(pod)]
    if pod.owner and (kind := _CONTROLLERS.get(pod.owner.kind)):
        controller = cluster.objects(kind).get(f"{pod.namespace}/{pod.owner.name}")
        found += [controller.selector] if controller else []
    return tuple(found)


def _services(cluster: Cluster) -> SelectorIndex[tuple[str, Selector]]:
    index: SelectorIndex[tuple[str, Selector]] = SelectorIndex(cluster.namespace_labels)
    for key, service in cluster.objects(Service).items():
        if service.selector:
            index.add(PodSelector(service.selector, (service.namespace,)), (key, service.selector))
    return index


def _prepared(nodes: Nodes, rules: tuple[SpreadRule, ...], shape: Shape, namespace: str, need_all_keys: bool) -> Rules:
    keys = {
        hard: tuple(each.topology_key for each in rules if each.hard == hard and need_all_keys)
        for hard in (True, False)
    }
    slack = nodes.remember(_slack, *[(each.topology_key, each.max_skew) for each in rules if not each.hard])
    prepared = Rules([], [], None if (scored := nodes.remember(_with_keys, keys[False])).all() else scored, slack)
    for rule in rules:
        limits = Shape(
            node_selector=shape.node_selector if rule.honour_affinity else Selector(),
            node_terms=shape.node_terms if rule.honour_affinity else None,
            tolerations=shape.tolerations if rule.honour_taints else (),
        )
        eligible = nodes.remember(_eligible, rule.topology_key, keys[rule.hard], limits, rule.honour_taints)
        counted = nodes.remember(_each_labelled_node) if rule.topology_key == HOSTNAME and not rule.hard else eligible
        pods = PodQuery((PodSelector(rule.selector, (namespace,)),), terminating=False)
        (prepared.hard if rule.hard else prepared.soft).append(
            Counted(rule, pods, nodes.topology(rule.topology_key), eligible, counted)
        )
    return prepared


def _slack(nodes: Nodes, *skews: tuple[str, int]) -> float | Floats:
    slack = sum(((skew - 1) * nodes.topology(key).labelled for key, skew in skews), np.zeros(len(nodes)))
    return np.asarray(slack, np.float64) if (slack != slack[:1]).any() else float(slack.max(initial=0))


def _with_keys(nodes: Nodes, keys: tuple[str, ...]) -> Mask:
    return kernels.all_of([nodes.all, *(nodes.topology(key).labelled for key in keys)])


def _each_labelled_node(nodes: Nodes) -> Topology:
    return nodes.each.counting_only(nodes.topology(HOSTNAME).labelled)


def _eligible(nodes: Nodes, key: str, needed_keys: tuple[str, ...], limits: Shape, honour_taints: bool) -> Topology:
    eligible = nodes.remember(_with_keys, needed_keys) & nodes.wanted_by(limits)
    return nodes.topology(key).counting_only(eligible & nodes.tolerated_by(limits) if honour_taints else eligible)


def _rejections(rules: list[Counted], even: list[Mask]) -> Iterator[Rejection]:
    found = []
    for each, mask in zip(rules, even, strict=True):
        found += [
            Rejection(~each.topology.labelled, f"{_SKEWED} (missing required label)", False),
            Rejection(~mask, _SKEWED),
        ]
    yield from first_only(found)
