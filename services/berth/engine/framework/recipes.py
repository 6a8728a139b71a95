"""The recipe for each kind of pod, kept for as long as it is true.

Pods are *alike* if they have one scheduler name, shape and namespace, and agree in the labels and the owner as far as
something reads those. That is all that a formula may depend on. Their sizes and priorities may differ, and so may the
label that numbers a StatefulSet's pods, or the Job that each belongs to.

A formula also rests on the nodes and the other objects, and on which counts of pods there are. So all recipes are
dropped when an object changes or a count goes. A new count drops only the recipes of the pods that it may select.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import partial
from itertools import chain, takewhile
from operator import attrgetter

from berth.engine.framework.plugin import Cycle
from berth.engine.framework.profile import Profile, Profiles
from berth.engine.framework.shape_view import ShapeView, scaled
from berth.engine.framework.timeslice import Timeslice
from berth.engine.kernels.recipe import FilterFormula, Recipe, Scorer
from berth.engine.state.cluster import Cluster
from berth.engine.state.indexes import anchors
from berth.engine.state.node_counts import NodeCounts
from berth.model.pod import Pod
from berth.model.selectors import PodSelector

_MOST_KNOWN = 8192
_SEEN_TO_BE_EMPTY = {"claims", "disks", "node_name", "resource_claims"}  # those of `only_for` that `_key` checks


class Alike:
    """What is known of like pods."""

    __slots__ = "counted_in", "is_worked_out", "recipe"

    def __init__(self) -> None:
        self.is_worked_out = False
        self.recipe: Recipe | None = None
        self.counted_in: tuple[NodeCounts, ...] = ()


class Recipes:
    def __init__(self, cluster: Cluster, profiles: Profiles) -> None:
        self._cluster, self._profiles = cluster, profiles
        self._plugins = [
            plugin
            for profile in profiles.by_name.values()
            for plugin in (*profile.filter, *profile.score, *profile.reserve)
        ]
        self._may_have_any = all(_SEEN_TO_BE_EMPTY.issuperset(plugin.only_for) for plugin in self._plugins)
        self._owner_kinds = {kind for plugin in self._plugins for kind in plugin.owners_in_formulas}
        self._known: dict[Hashable, Alike] = {}
        self._by_label: dict[tuple[str, str], list[Alike]] = {}
        self._label_keys: set[str] = set()  # those that something reads
        self._basis = -1, -1

    def may_have_one(self, pod: Pod) -> bool:
        return self._may_have_any and self._key(pod) is not None

    def leading(self, pods: Iterable[Pod], now: float, timeslice: Timeslice | None) -> list[Alike]:
        """For the pods before the first that has no recipe. Making a count may take long, so it heeds the time."""
        self._catch_up()
        found: list[Alike] = []
        known, extended = self._known, self._cluster.extended_resources
        for pod in pods:
            key = self._key(pod)
            if key is None or (extended.classes and extended.among(pod.demand)):
                break
            alike = known.get(key) or self._add(key, pod)
            if not alike.is_worked_out:
                if found and timeslice and timeslice.is_over():
                    break
                self._work_out(alike, Cycle(pod, self._cluster, now))
                if self._known is not known:
                    return []  # all recipes have been dropped
            if alike.recipe is None:
                break
            found.append(alike)
        return list(takewhile(attrgetter("recipe"), found))  # a later pod's count may have dropped a recipe

    def replica_key(self, pod: Pod) -> Hashable:
        """Pods with the same are alike, and also agree in all else that a refusal rests on. None as for `_key`."""
        key = self._key(pod)
        return key and (key, pod.demand, pod.priority, pod.preempts, *pod.labels.items())

    def _key(self, pod: Pod) -> Hashable:
        """Like pods have the same. None for a pod that takes more to place or to assume than filters and scores."""
        if pod.gang or pod.gates or pod.unsupported or pod.nominated_node or pod.unfenced or pod.terminating:
            return None
        if pod.claims or pod.disks or pod.resource_claims or pod.extended_resource_claim:
            return None
        if pod.node_name or pod.count_finished:
            return None
        owner = pod.owner if pod.owner and pod.owner.kind in self._owner_kinds else None
        key: tuple[Hashable, ...] = pod.scheduler_name, pod.shape, pod.namespace, owner
        for name in pod.labels:
            if name in self._label_keys:
                key += name, pod.labels[name]
        return key

    def _add(self, key: Hashable, pod: Pod) -> Alike:
        alike = self._known[key] = Alike()
        for label in pod.labels.items():
            if label[0] in self._label_keys:
                self._by_label.setdefault(label, []).append(alike)
        return alike

    def _work_out(self, alike: Alike, cycle: Cycle) -> None:
        pod_counts = self._cluster.pod_counts
        pod_counts.expect_terms_of(cycle.pod)
        try:
            formulas = _formulas(cycle, self._profiles.of(cycle.pod))
        except Exception:
            formulas = None  # the placer can name the plugin that fails
        self._catch_up()  # the plugins may have made counts
        alike.is_worked_out = True
        if formulas:
            alike.counted_in = pod_counts.counting(cycle.pod)
            alike.recipe = Recipe(*formulas, tuple([counts.views(cycle.nodes) for counts in alike.counted_in]))

    def _catch_up(self) -> None:
        cluster = self._cluster
        basis, selectors = (cluster.object_changes, cluster.nodes.generation), cluster.pod_counts.take_new_selectors()
        is_outdated = basis != self._basis or len(self._known) > _MOST_KNOWN
        reads_more = selectors and not all(self._label_keys.issuperset(one.labels.keys) for one in selectors)
        if is_outdated or reads_more or selectors is None:
            self._basis, self._known, self._by_label = basis, {}, {}
            self._label_keys = set(cluster.pod_counts.label_keys)
            for plugin in self._plugins:
                self._label_keys.update(plugin.only_for_labels, plugin.labels_in_formulas(cluster))
            return
        for selector in set(selectors):
            for alike in self._perhaps_selected(selector):
                alike.is_worked_out, alike.recipe = False, None

    def _perhaps_selected(self, selector: PodSelector) -> Iterable[Alike]:
        choices = [
            [self._by_label.get((anchor.key, value), ()) for value in anchor.values] for anchor in anchors(selector)
        ]
        return chain(*min(choices, key=lambda shelves: sum(map(len, shelves)))) if choices else self._known.values()


def _formulas(cycle: Cycle, profile: Profile) -> tuple[tuple[FilterFormula, ...], tuple[Scorer, ...]] | None:
    """What an Evaluation would do, in its order. None if some plugin must be called for each pod."""
    if profile.pre_filter or profile.pre_score or profile.permit or not profile.gates_only_by_scheduling_gates:
        return None
    if not profile.is_plain(cycle.pod):
        return None
    view = cycle.nodes.remember(ShapeView, profile, cycle.pod.shape, True)
    if view.steps.reservers:
        return None
    filters: list[FilterFormula] = [view.passes]
    for plugin in view.filters:
        if (tests := plugin.filter_formulas(cycle)) is None:
            return None
        filters += tests
    weights = profile.weights
    scorers: list[Scorer] = [(score, weights[name], name) for name, score in view.fixed_scores]
    for scorer, weight in view.scorers:
        if (formulas := scorer.score_formulas(cycle)) is None:
            return None
        scorers += [(formula, weight, scorer.name) for formula in formulas]
    for shape_scorer, raw in view.raw_scores:
        name = shape_scorer.name
        scorers.append((partial(scaled, cycle.nodes, shape_scorer, raw), weights[name], name))
    return tuple(filters), tuple(scorers)
