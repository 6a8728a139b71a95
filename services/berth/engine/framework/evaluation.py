"""One pod against every node: filters first, and scores when they are asked for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Mask, Scores
from berth.engine.framework.plugin import Cycle, Plugin, PluginFailed
from berth.engine.framework.profile import Profile
from berth.engine.framework.shape_view import ShapeView, scaled
from berth.engine.framework.timeslice import UNBOUNDED, Search
from berth.engine.framework.verdict import Rejection, Stage, Verdict
from berth.engine.framework.victim_policy import VictimPolicy
from berth.engine.kernels import kernels
from berth.model.decision import ClusterEvent, ExtenderResults, ScoreRecord
from berth.model.pod import Pod

Weighted = tuple[Scores, int, Plugin]


class ExternalFilter(Plugin):
    """Speaks for a rejection that no plugin of the profile made."""

    def __init__(self, name: str) -> None:
        self.name = name


class PreemptionTerms(NamedTuple):
    victims: VictimPolicy | None  # None if the pod may not preempt
    search: Search  # for the steps of a long search

    @classmethod
    def of(cls, pod: Pod, search: Search = UNBOUNDED, victims: VictimPolicy | None = None) -> PreemptionTerms:
        return cls(victims or (VictimPolicy.of(pod) if pod.preempts else None), search)


class Evaluation:
    """It reads shared columns, so it is valid only until the cluster changes."""

    __slots__ = (
        "_funnel",
        "_outside",
        "_verdicts",
        "_weighted",
        "cycle",
        "extender_results",
        "feasible",
        "preemption",
        "profile",
        "view",
    )

    def __init__(self, cycle: Cycle, profile: Profile, extender_results: ExtenderResults | None = None) -> None:
        self.cycle, self.profile, self.extender_results = cycle, profile, extender_results
        self.preemption: PreemptionTerms | None = None  # set for the PostFilter plugins
        extended = cycle.cluster.extended_resources
        is_plain = profile.is_plain(cycle.pod) and not (extended.classes and extended.among(cycle.pod.demand))
        self.view = view = cycle.nodes.remember(ShapeView, profile, cycle.pod.shape, is_plain)
        cycle.cluster.usage.refresh()
        self._weighted: list[Weighted] | None = None
        self._funnel: list[tuple[Plugin, Rejection]] | None = None
        self._outside: tuple[tuple[str, Verdict], ...] = ()
        self._verdicts: list[tuple[Plugin, Verdict]] = []
        masks = [view.passes]
        cycle.passed_so_far, cycle.score_plugins = masks, profile.score
        plugin: Any = None
        try:
            for plugin in profile.pre_filter:
                if reason := plugin.pre_filter(cycle):
                    self._verdicts.append((plugin, Verdict.refuse_pod(cycle.nodes.all, reason)))
                    self.feasible: Mask = ~cycle.nodes.all
                    return
            for plugin in view.filters:
                verdict = plugin.filter(cycle)
                if verdict.passes is not None:
                    self._verdicts.append((plugin, verdict))
                    masks.append(verdict.passes)
        except Exception as error:
            raise PluginFailed(plugin.name, error) from error
        self.feasible = kernels.all_of(masks)
        if extender_results:
            self._heed(extender_results)

    @property
    def verdicts(self) -> list[tuple[Plugin, Verdict]]:
        return self.view.verdicts + self._verdicts

    def again(self) -> Evaluation:
        """The same question, of the cluster as it is now."""
        fresh = Evaluation(Cycle(self.cycle.pod, self.cycle.cluster, self.cycle.now), self.profile)
        for plugin, verdict in self._outside:
            fresh.restrict(plugin, verdict)
        return fresh

    def restrict(self, who: str, verdict: Verdict) -> None:
        self._outside += ((who, verdict),)
        self._funnel = None
        self._verdicts.append((ExternalFilter(who), verdict))
        if verdict.passes is not None:
            self.feasible = self.feasible & verdict.passes

    def _heed(self, extender_results: ExtenderResults) -> None:
        nodes, by_reason = self.cycle.nodes, dict[tuple[str, str], list[str]]()
        for node, why in extender_results.rejected.items():
            by_reason.setdefault(why, []).append(node)
        resolvable = ~nodes.named(extender_results.unresolvable)
        for (extender, reason), names in by_reason.items():
            self.restrict(extender, Verdict.of(Rejection(nodes.named(names), reason, resolvable)))
        if extender_results.asked is not None:
            unasked = ~nodes.named(extender_results.asked)
            self.restrict("extenders", Verdict.reject(unasked, "node(s) were not yet shown to the extenders"))

    def allows(self, node: str) -> bool:
        row = self.cycle.nodes.rows.get(node)
        return row is not None and bool(self.feasible[row])

    def best(self) -> str | None:
        """The feasible node with the highest total; of several, the first."""
        if not kernels.count(self.feasible):
            return None
        row = self._best_row(self.feasible) if self.extender_results else kernels.best(self.feasible, self._score())
        return self.cycle.nodes.names[row]

    def _best_row(self, among: Mask) -> int:
        if self.extender_results and self.extender_results.scores:
            return int(np.where(among, self.totals(), np.iinfo(np.int64).min).argmax())
        return kernels.best(among, self._score())

    def _score(self) -> list[Weighted]:
        if self._weighted is not None:
            return self._weighted
        cycle, feasible, view = self.cycle, self.feasible, self.view
        weighted: list[Weighted] = []
        plugin: Any = None
        try:
            for plugin in self.profile.pre_score:
                plugin.pre_score(cycle, feasible)
            for plugin, weight in view.scorers:
                if (scores := plugin.score(cycle, feasible)) is not None:
                    weighted.append((scores, weight, plugin))
            for plugin, raw in view.raw_scores:
                weighted.append((scaled(cycle.nodes, plugin, raw, feasible), self.profile.weights[plugin.name], plugin))
        except Exception as error:
            raise PluginFailed(plugin.name, error) from error
        self._weighted = weighted
        return weighted

    def scores(self) -> dict[str, NDArray[np.int64]]:
        """Each plugin's normalised and weighted scores. They mean nothing for nodes that are not feasible."""
        nodes, weights = self.cycle.nodes, self.profile.weights
        if not self.feasible.any():
            return {}
        found = {name: np.full(len(nodes), score * weights[name]) for name, score in self.view.fixed_scores}
        for column, weight, plugin in self._score():
            found[plugin.name] = column.astype(np.int64) * weight
        for extender, by_node in self.extender_results.scores.items() if self.extender_results else ():
            found[extender] = np.array([by_node.get(name, 0) for name in nodes.names], np.int64)
        return found

    def totals(self) -> NDArray[np.int64]:
        return sum(self.scores().values(), np.zeros(len(self.feasible), np.int64))

    def score_record(self, chosen: str, runners_up: int = 2) -> ScoreRecord:
        """The scores of the chosen node and of the best others, to keep as the record of a decision."""
        nodes, among, weighted = self.cycle.nodes, self.feasible.copy(), self._score()
        feasible, row = kernels.count(among), nodes.rows[chosen]
        fixed, by_extender = self.view.fixed_scores, self.extender_results.scores if self.extender_results else {}
        uniform = [score * self.profile.weights[name] for name, score in fixed]
        leaders = []
        for left in range(min(feasible - 1, runners_up), -1, -1):
            name, among[row] = nodes.names[row], False
            scores = uniform + [column.item(row) * weight for column, weight, _ in weighted]
            leaders.append((name, (*scores, *[given.get(name, 0) for given in by_extender.values()])))
            row = self._best_row(among) if left else -1
        plugins = *[name for name, _ in fixed], *[plugin.name for _, _, plugin in weighted], *by_extender
        return ScoreRecord(len(among), feasible, plugins, tuple(leaders))

    def blockers(self) -> list[tuple[Plugin, Rejection]]:
        """Every plugin's every rejection, in kube-scheduler's order."""
        order = {plugin.name: place for place, plugin in enumerate((*self.profile.pre_filter, *self.profile.filter))}
        found = [(plugin, rejection) for plugin, verdict in self.verdicts for rejection in verdict.rejections()]
        return sorted(found, key=lambda blocker: (blocker[1].stage, order.get(blocker[0].name, len(order))))

    def funnel(self) -> Iterator[tuple[Plugin, Rejection]]:
        """Like `blockers`, but a node stays only with the first plugin to reject it."""
        if self._funnel is None:  # a refusal needs it for its message, its events and its preemption
            self._funnel = list(self._first_blockers())
        return iter(self._funnel)

    def _first_blockers(self) -> Iterator[tuple[Plugin, Rejection]]:
        left = after = self.cycle.nodes.all
        speaker = None
        for plugin, rejection in self.blockers():
            if speaker != (plugin, rejection.stage):
                speaker, left = (plugin, rejection.stage), after
            if np.count_nonzero(nodes := rejection.nodes & left):
                after = after & ~nodes
                yield plugin, rejection._replace(nodes=nodes)

    def resolvable(self) -> Mask:
        """The rejected nodes on which removing pods might help."""
        hopeless = self.feasible
        for _, rejection in self.funnel():
            hopeless = hopeless | (rejection.nodes & np.logical_not(rejection.preemption_helps))
        return ~hopeless

    def beyond_preemption(self, below: int) -> Mask:
        """Nodes that some filter would reject even without their pods of lower priority, whichever speaks for them."""
        hopeless = ~self.cycle.nodes.all
        for plugin, verdict in self.verdicts:
            for rejection in verdict.rejections():
                hopeless = hopeless | (rejection.nodes & np.logical_not(rejection.preemption_helps))
            if (nodes := plugin.beyond_preemption(self.cycle, below)) is not None:
                hopeless = hopeless | nodes
        return hopeless

    def message(self) -> str:
        """Why no node is feasible, in kube-scheduler's words."""
        if not self.cycle.nodes:
            return "no nodes available to schedule pods"
        return availability(len(self.cycle.nodes), [rejection for _, rejection in self.funnel()])

    def wake(self) -> ClusterEvent:
        """What, besides a change to a node, could make a node feasible."""
        wake = ClusterEvent.NODES | ClusterEvent.ARRIVALS if self.cycle.pod.shape.affinity else ClusterEvent.NODES
        for plugin, rejection in self.funnel():
            freeable = (rejection.nodes & rejection.preemption_helps).any()
            wake |= plugin.wakes_on if freeable or plugin.wakes_on != ClusterEvent.DEPARTURES else ClusterEvent.NODES
        return wake


def availability(nodes: int, rejections: list[Rejection]) -> str:
    if rejections and rejections[0].stage is Stage.POD:
        return f"0/{nodes} nodes are available: {rejections[0].reason}."
    counts: dict[str, int] = {}
    for rejection in rejections:
        counts[rejection.reason] = counts.get(rejection.reason, 0) + int(np.count_nonzero(rejection.nodes))
    parts = sorted(f"{count} {reason}" for reason, count in counts.items() if count)
    return f"0/{nodes} nodes are available: {', '.join(parts)}."
