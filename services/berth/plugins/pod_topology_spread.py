from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Literal

from msgspec.structs import replace

from berth.engine.arrays import Mask, Scores
from berth.engine.framework.plugin import Cycle, Filter, Score
from berth.engine.framework.verdict import EVERYWHERE, Rejection, Verdict, first_only
from berth.engine.kernels import kernels
from berth.engine.kernels.plain import spread_weight
from berth.engine.kernels.recipe import FilterFormula, Limit, ScoreFormula, Spreading
from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.indexes import SelectorIndex, tally
from berth.engine.state.nodes import Nodes
from berth.engine.state.topology import Counts
from berth.model.decision import ClusterEvent
from berth.model.errors import BadInput
from berth.model.outage import Outage
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME, ZONE, PodSelector, Selector
from berth.model.shape import Shape, SpreadRule
from berth.model.strict import Strict
from berth.model.wire.rules import SpreadConstraint
from berth.model.workloads import Controller, ReplicaSet, ReplicationController, Service, StatefulSet
from berth.plugins.spread_constraints import Constraint, Constraints, own_constraints, prepare

_SKEWED = "node(s) didn't match pod topology spread constraints"
_SYSTEM_RULES = SpreadRule(HOSTNAME, 3, Selector(), hard=False), SpreadRule(ZONE, 5, Selector(), hard=False)
_CONTROLLERS: dict[str, type[Controller]] = {
    kind.__name__: kind for kind in (ReplicaSet, StatefulSet, ReplicationController)
}


class SpreadArgs(Strict, frozen=True):
    default_constraints: tuple[SpreadConstraint, ...] = ()
    defaulting_type: Literal["System", "List"] = "System"

    def __post_init__(self) -> None:
        if self.default_constraints and self.defaulting_type == "System":
            raise BadInput("defaultConstraints need defaultingType: List")
        if any(constraint.label_selector is not None for constraint in self.default_constraints):
            raise BadInput("a default constraint takes no labelSelector: it selects the pod's own workload")


class PodTopologySpread(Filter, Score):
    """Spreads a workload's pods evenly over the domains of a topology.

    A hard constraint rejects the nodes whose domain would be more than maxSkew ahead of the emptiest. Soft ones score a
    node the higher, the fewer matching pods its domains have. A pod with none of its own gets the default constraints,
    which count the pods of its Services and its controller.
    """

    Args = SpreadArgs
    wakes_on = ClusterEvent.ANYTHING
    reads = "shape", "namespace", "owner", "count_finished"
    owners_in_formulas = tuple(_CONTROLLERS)

    def __init__(self, args: SpreadArgs) -> None:
        super().__init__(args)
        self._system_defaults = args.defaulting_type == "System"
        listed = tuple(constraint.rule({}) for constraint in args.default_constraints)
        self._default_rules = _SYSTEM_RULES if self._system_defaults else listed
        self.has_hard_defaults = any(rule.hard for rule in self._default_rules)

    def labels_read(self, pod: Pod, cluster: Cluster) -> Iterable[str]:
        if self.has_hard_defaults and not pod.shape.spread:
            return pod.labels  # any of them may match a Service, whose pods the default rules count
        return [key for rule in pod.shape.spread if rule.hard for key in rule.selector.keys]

    def need_for(self, outage: Outage, pod: Pod, cluster: Cluster) -> str:
        if pod.shape.spread or not self.has_hard_defaults:
            return ""
        by_controller = outage.kind in _CONTROLLERS and pod.owner is not None and pod.owner.kind == outage.kind
        by_service = outage.kind == "Service" and bool(pod.labels)
        return "its default spread rules need" if by_controller or by_service else ""

    def filters_shape(self, shape: Shape) -> bool:
        return any(rule.hard for rule in shape.spread or self._default_rules)

    def scores_shape(self, shape: Shape) -> bool:
        return any(not rule.hard for rule in shape.spread or self._default_rules)

    def filter(self, cycle: Cycle) -> Verdict:
        constraints = self._constraints(cycle)
        if not (constraints and constraints.hard):
            return EVERYWHERE
        passes: Mask | None = None
        within_skew = []
        for constraint in constraints.hard:
            within = _within_skew(cycle, constraint)
            within_skew.append(within)
            allowed = within if constraint.topology.complete else within & constraint.topology.labelled
            passes = allowed if passes is None else passes & allowed
        return Verdict(passes, partial(_rejections, constraints.hard, within_skew))

    def beyond_preemption(self, cycle: Cycle, below: int) -> Mask:
        hopeless, constraints = ~cycle.nodes.all, self._constraints(cycle)
        for constraint in constraints.hard if constraints else ():
            counts = cycle.cluster.count(constraint.pods, constraint.counted, cycle.finished_since)
            preemptible = cycle.cluster.pod_counts.selector_count(constraint.pods).preemptible(below, cycle.nodes)
            hopeless = hopeless | (counts.by_node() - preemptible > _most_allowed(cycle.pod, constraint, counts))
        return hopeless

    def score(self, cycle: Cycle, feasible: Mask) -> Scores | None:
        constraints = self._constraints(cycle)
        if not (constraints and constraints.soft):
            return None
        scored = feasible if constraints.scored is None else feasible & constraints.scored
        weighted_counts = []
        for constraint in constraints.soft:
            counts = cycle.cluster.count(constraint.pods, constraint.counted, cycle.finished_since)
            weighted_counts.append((counts, spread_weight(counts.domains_among(scored))))
        return kernels.normalize_reversed(weighted_counts, constraints.base_score, scored)

    def filter_formulas(self, cycle: Cycle) -> list[FilterFormula]:
        formulas: list[FilterFormula] = []
        for constraint in self.hard_constraints(cycle):
            formulas.append(_limit(cycle.pod, constraint, cycle.cluster.count(constraint.pods, constraint.counted)))
            if not constraint.topology.complete:
                formulas.append(constraint.topology.labelled)
        return formulas

    def score_formulas(self, cycle: Cycle) -> list[ScoreFormula]:
        constraints = self._constraints(cycle)
        if not (constraints and constraints.soft):
            return []
        counts = [cycle.cluster.count(constraint.pods, constraint.counted) for constraint in constraints.soft]
        return [Spreading(tuple(counts), constraints.base_score, constraints.scored)]

    def labels_in_formulas(self, cluster: Cluster) -> Iterable[str]:
        return cluster.tracker(ServiceIndex).label_keys if cluster.objects(Service) else ()

    def hard_constraints(self, cycle: Cycle) -> list[Constraint]:
        constraints = self._constraints(cycle)
        return constraints.hard if constraints else []

    def _constraints(self, cycle: Cycle) -> Constraints | None:
        pod = cycle.pod
        if pod.shape.spread:
            return own_constraints(cycle.nodes, pod)
        if not (pod.owner or (pod.labels and cycle.cluster.objects(Service))):
            return None
        selectors = _workload_selectors(pod, cycle.cluster)
        return cycle.nodes.remember(self._defaults, selectors, pod.shape, pod.namespace) if selectors else None

    def _defaults(
        self, nodes: Nodes, selectors: tuple[Selector, ...], shape: Shape, namespace: str
    ) -> Constraints | None:
        all_of_them = Selector(tuple(requirement for selector in selectors for requirement in selector.requirements))
        if not all_of_them.requirements:
            return None
        rules = tuple(replace(rule, selector=all_of_them) for rule in self._default_rules)
        return prepare(nodes, rules, shape, namespace, require_all_keys=not self._system_defaults)


def _within_skew(cycle: Cycle, constraint: Constraint) -> Mask:
    counts = cycle.cluster.count(constraint.pods, constraint.counted, cycle.finished_since)
    within = counts.at_most(_most_allowed(cycle.pod, constraint, counts))
    if cycle.cluster.reserved:  # a reserved place may be used or not, and the constraint must hold either way
        counts = cycle.cluster.count(replace(constraint.pods, reserved=False), constraint.counted, cycle.finished_since)
        within &= counts.at_most(_most_allowed(cycle.pod, constraint, counts))
    return within


def _limit(pod: Pod, constraint: Constraint, counts: Counts) -> Limit:
    """How many matching pods a domain may have already: skew = matching + self_match - fewest <= maxSkew."""
    rule = constraint.rule
    self_match = 1 if rule.selector.matches(pod.labels) else 0
    return Limit(counts, rule.max_skew - self_match, constraint.counted.size >= rule.min_domains)


def _most_allowed(pod: Pod, constraint: Constraint, counts: Counts) -> int:
    limit = _limit(pod, constraint, counts)
    return limit.pods + (counts.fewest() if limit.above_fewest else 0)


def _rejections(constraints: list[Constraint], within_skew: list[Mask]) -> Iterator[Rejection]:
    rejections = []
    for constraint, within in zip(constraints, within_skew, strict=True):
        rejections.append(Rejection(~constraint.topology.labelled, f"{_SKEWED} (missing required label)", False))
        rejections.append(Rejection(~within, _SKEWED))
    yield from first_only(rejections)


def _workload_selectors(pod: Pod, cluster: Cluster) -> tuple[Selector, ...]:
    """Those of the pod's Services and of its controller."""
    services = cluster.tracker(ServiceIndex).selectors.matching(pod) if cluster.objects(Service) else ()
    selectors = [selector for _, selector in services]
    if pod.owner and (kind := _CONTROLLERS.get(pod.owner.kind)):
        controller = cluster.objects(kind).get(f"{pod.namespace}/{pod.owner.name}")
        selectors += [controller.selector] if controller else []
    return tuple(selectors)


class ServiceIndex(Tracker):
    kinds = (Service,)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.selectors: SelectorIndex[tuple[str, Selector]] = SelectorIndex(cluster.namespace_labels)
        self.label_keys: Counter[str] = Counter()  # those that the selectors read

    def object_changed(self, old: Service | None, new: Service | None) -> None:
        if old and old.selector:
            self.selectors.remove(PodSelector(old.selector, (old.namespace,)), (old.key, old.selector))
            tally(self.label_keys, old.selector.keys, -1)
        if new and new.selector:
            self.selectors.add(PodSelector(new.selector, (new.namespace,)), (new.key, new.selector))
            tally(self.label_keys, new.selector.keys, 1)
