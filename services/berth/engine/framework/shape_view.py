"""The work that depends only on a shape and on the nodes, done once for all pods of the shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from berth.engine.arrays import MAX_SCORE, Floats, Mask, Scores
from berth.engine.framework.plugin import Filter, Plugin, Score, ShapeFilter, ShapeScore
from berth.engine.framework.profile import Profile
from berth.engine.framework.verdict import Verdict
from berth.engine.kernels import kernels
from berth.engine.state.nodes import Nodes
from berth.model.shape import Shape

P = TypeVar("P", bound=Plugin)


class _Same:
    """Makes a column a key, by identity. Shapes share columns, so they share what follows from those too."""

    __slots__ = ("column",)

    def __init__(self, column: Mask | Floats) -> None:
        self.column = column

    def __hash__(self) -> int:
        return id(self.column)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.column is self.column


class PerPodPlugins:
    """Those of a profile's plugins that must run for each pod."""

    __slots__ = "filters", "reservers", "scorers"

    def __init__(self, nodes: Nodes, profile: Profile, plain: bool) -> None:
        def needed(plugins: Sequence[P]) -> list[P]:
            return [plugin for plugin in plugins if not (plain and (plugin.only_for or plugin.only_for_labels))]

        self.filters = [plugin for plugin in needed(profile.filter) if isinstance(plugin, Filter)]
        self.scorers = [
            (plugin, profile.weights[plugin.name]) for plugin in needed(profile.score) if isinstance(plugin, Score)
        ]
        self.reservers = needed(profile.reserve)


class _ShapeAnswers:
    """What the ShapeFilters and ShapeScores say."""

    __slots__ = "fixed_scores", "passes", "raw_scores", "verdicts"

    def __init__(self, nodes: Nodes, profile: Profile, shape: Shape) -> None:
        filters, scorers = nodes.remember(_shape_plugins, profile)
        self.verdicts: list[tuple[Plugin, Verdict]] = [(plugin, plugin.filter(shape, nodes)) for plugin in filters]
        masks = [_Same(verdict.passes) for _, verdict in self.verdicts if verdict.passes is not None]
        self.passes = nodes.remember(_all_of, *masks)
        given = [(scorer, scorer.score(shape, nodes)) for scorer in scorers]
        self.fixed_scores = [(plugin.name, raw) for plugin, raw in given if isinstance(raw, int)]
        self.raw_scores = tuple([(plugin, raw) for plugin, raw in given if isinstance(raw, np.ndarray)])


class ShapeView:
    __slots__ = "filters", "fixed_scores", "passes", "raw_scores", "scorers", "steps", "verdicts"

    def __init__(self, nodes: Nodes, profile: Profile, shape: Shape, plain: bool) -> None:
        self.steps = nodes.remember(PerPodPlugins, profile, plain)
        self.filters = [plugin for plugin in self.steps.filters if plugin.filters_shape(shape)]
        self.scorers = [(plugin, weight) for plugin, weight in self.steps.scorers if plugin.scores_shape(shape)]
        # Each workload has rules of its own about other pods. Those that look only at nodes do not read them.
        about_nodes = replace(shape, spread=(), affinity=(), anti_affinity=(), pod_preferences=())
        answers = nodes.remember(_ShapeAnswers, profile, about_nodes)
        self.verdicts, self.passes = answers.verdicts, answers.passes
        self.fixed_scores, self.raw_scores = answers.fixed_scores, answers.raw_scores


def _shape_plugins(nodes: Nodes, profile: Profile) -> tuple[list[ShapeFilter], list[ShapeScore]]:
    filters = [plugin for plugin in profile.filter if isinstance(plugin, ShapeFilter)]
    return filters, [plugin for plugin in profile.score if isinstance(plugin, ShapeScore)]


def scaled(nodes: Nodes, scorer: ShapeScore, raw: Floats, feasible: Mask) -> Scores:
    return nodes.remember(_scaled, scorer, _Same(raw), kernels.highest(raw, feasible))


def _scaled(nodes: Nodes, scorer: ShapeScore, raw: _Same, highest: float) -> Scores:
    return np.asarray(np.clip(scorer.scale(np.asarray(raw.column, np.float64), highest), 0, MAX_SCORE), np.uint8)


def _all_of(nodes: Nodes, *masks: _Same) -> Mask:
    return kernels.all_of([nodes.all, *(np.asarray(mask.column, np.bool_) for mask in masks)])
