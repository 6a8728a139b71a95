"""The recipe for each kind of pod, kept for as long as it is true.

Pods are *alike* if they have one scheduler name, shape, namespace and owner, and agree in the labels that something
reads. That is all that a formula may depend on. Their sizes and priorities may differ, and so may the label that
numbers a StatefulSet's pods.

A formula also rests on the nodes and the other objects, so any change to one of those drops all recipes. And it rests
on which counts there are for the pod. That changes whenever a workload comes or goes, so each recipe is checked then.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import partial

from berth.engine.framework.plugin import Cycle
from berth.engine.framework.profile import Profile, Profiles
from berth.engine.framework.shape_view import ShapeView, scaled
from berth.engine.kernels.recipe import FilterFormula, Recipe, ScoreFormula
from berth.engine.state.cluster import Cluster
from berth.engine.state.pod_counts import Involvement
from berth.model.pod import Pod

_MOST_KEPT = 8192
_SEEN_TO_BE_EMPTY = {"claims", "disks", "node_name", "resource_claims"}  # those of `only_for` that `_key` checks


class Kept:
    """What is known of like pods."""

    __slots__ = "edition", "involvement", "recipe"

    def __init__(self) -> None:
        self.recipe: Recipe | None = None
        self.involvement = Involvement([], [])
        self.edition = -1  # of the pod counts, when the involvement was right


class Recipes:
    def __init__(self, cluster: Cluster, profiles: Profiles) -> None:
        self._cluster, self._profiles = cluster, profiles
        self._plugins = [
            plugin
            for profile in profiles.by_name.values()
            for plugin in (*profile.filter, *profile.score, *profile.reserve)
        ]
        self._may_have_any = all(_SEEN_TO_BE_EMPTY.issuperset(plugin.only_for) for plugin in self._plugins)
        self._kept: dict[Hashable, Kept] = {}
        self._label_keys: set[str] = set()
        self._basis: Hashable = None

    def prepare(self, pod: Pod, now: float) -> bool:
        """Whether the pod has a recipe. Many pods are the only one of their kind, so it is written for the second."""
        self._drop_if_outdated()
        if not (self._may_have_any and (key := self._key(pod))):
            return False
        kept = self._kept.get(key)
        if kept is None:
            self._kept[key] = Kept()
            return False
        if not self._holds(kept, pod):
            pod_counts = self._cluster.pod_counts
            try:
                recipe = _write(Cycle(pod, self._cluster, now), self._profiles.of(pod))
            except Exception:
                return False  # the placer can name the plugin
            kept.involvement, kept.edition = pod_counts.involvement(pod), pod_counts.edition
            counted_in = tuple([counts.views(self._cluster.nodes) for counts in kept.involvement.counted_in])
            is_complete = pod_counts.counts_terms_of(pod)
            kept.recipe = recipe._replace(counted_in=counted_in) if recipe and is_complete else None
            self._drop_if_outdated()  # writing may have made new counts, and dropped others
        return kept.recipe is not None and bool(self._kept)

    def leading(self, pods: Iterable[Pod]) -> list[Kept]:
        """For the pods before the first that has no recipe ready. Call `prepare` first."""
        found, cluster = [], self._cluster
        edition, extended = cluster.pod_counts.edition, cluster.extended_resources
        for pod in pods:
            kept = self._kept.get(self._key(pod))
            if not (kept and kept.recipe and (kept.edition == edition or self._holds(kept, pod))):
                break
            if extended.classes and extended.among(pod.demand):
                break
            found.append(kept)
        return found

    def _key(self, pod: Pod) -> Hashable:
        """Like pods have the same. None for a pod that takes more to place or to assume than filters and scores."""
        if pod.gang or pod.gates or pod.unsupported or pod.nominated_node or pod.unfenced or pod.terminating:
            return None
        if pod.claims or pod.disks or pod.resource_claims or pod.extended_resource_claim:
            return None
        if pod.node_name or pod.count_finished:
            return None
        key: tuple[Hashable, ...] = pod.scheduler_name, pod.shape, pod.namespace, pod.owner
        for name in pod.labels:
            if name in self._label_keys:
                key += name, pod.labels[name]
        return key

    def _holds(self, kept: Kept, pod: Pod) -> bool:
        pod_counts = self._cluster.pod_counts
        if kept.edition not in (-1, pod_counts.edition) and kept.involvement == pod_counts.involvement(pod):
            kept.edition = pod_counts.edition
        return kept.edition == pod_counts.edition

    def _drop_if_outdated(self) -> None:
        cluster, selected_by = self._cluster, self._cluster.pod_counts.label_keys.keys()
        basis = cluster.object_changes, cluster.nodes.generation, cluster.pod_counts.forgotten
        if basis != self._basis or not selected_by <= self._label_keys or len(self._kept) > _MOST_KEPT:
            self._basis, self._kept, self._label_keys = basis, {}, set(selected_by)
            for plugin in self._plugins:
                self._label_keys.update(plugin.only_for_labels, plugin.labels_in_formulas(cluster))


def _write(cycle: Cycle, profile: Profile) -> Recipe | None:
    """What an Evaluation would do, but for the counts that the pod adds to. None if some plugin must be called."""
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
    scorers: list[tuple[ScoreFormula, int, str]] = [(score, weights[name], name) for name, score in view.fixed_scores]
    for scorer, weight in view.scorers:
        if (formulas := scorer.score_formulas(cycle)) is None:
            return None
        scorers += [(formula, weight, scorer.name) for formula in formulas]
    for shape_scorer, raw in view.raw_scores:
        name = shape_scorer.name
        scorers.append((partial(scaled, cycle.nodes, shape_scorer, raw), weights[name], name))
    return Recipe(tuple(filters), tuple(scorers), ())
