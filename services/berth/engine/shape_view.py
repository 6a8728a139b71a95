"""The work that depends only on a shape and on the nodes, done once for all pods of the shape."""

from __future__ import annotations

from operator import attrgetter

import numpy as np

from berth.engine.arrays import MAX_SCORE, Floats, Mask, Scores
from berth.engine.kernels import kernels
from berth.engine.nodes import Nodes
from berth.engine.plugin import Filter, Plugin, Score, ShapeFilter, ShapeScore
from berth.engine.profile import Profile
from berth.engine.verdict import Verdict
from berth.model.shape import Shape


class _Same:
    """Makes a column a key, by identity. Shapes share columns, so they share what follows from those too."""

    __slots__ = ("column",)

    def __init__(self, column: Mask | Floats) -> None:
        self.column = column

    def __hash__(self) -> int:
        return id(self.column)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.column is self.column


class Live:
    """A profile's plugins, sorted by whether they must run for each pod."""

    def __init__(self, nodes: Nodes, profile: Profile) -> None:
        self.filters = [each for each in profile.filter if isinstance(each, Filter)]
        self.usual_filters = [each for each in self.filters if not each.only_with]
        self.unusual = attrgetter(
            "claims", "disks", *{name for each in self.filters for name in each.only_with} - {"claims", "disks"}
        )
        self.scorers = [(each, profile.weights[each.name]) for each in profile.score if isinstance(each, Score)]
        self.shape_filters = [each for each in profile.filter if isinstance(each, ShapeFilter)]
        self.shape_scorers = [each for each in profile.score if isinstance(each, ShapeScore)]


class ShapeView:
    __slots__ = "fixed_scores", "live", "passes", "raw_scores", "verdicts"

    def __init__(self, nodes: Nodes, profile: Profile, shape: Shape) -> None:
        self.live = live = nodes.remember(Live, profile)
        self.verdicts: list[tuple[Plugin, Verdict]] = [(each, each.filter(shape, nodes)) for each in live.shape_filters]
        masks = [_Same(verdict.passes) for _, verdict in self.verdicts if verdict.passes is not None]
        self.passes = nodes.remember(_all_of, *masks)
        self.fixed_scores: list[tuple[str, int]] = []
        self.raw_scores: list[tuple[ShapeScore, Floats]] = []
        for scorer in live.shape_scorers:
            raw = scorer.score(shape, nodes)
            if isinstance(raw, int):
                self.fixed_scores.append((scorer.name, raw))
            elif raw is not None:
                self.raw_scores.append((scorer, raw))


def scaled(nodes: Nodes, scorer: ShapeScore, raw: Floats, feasible: Mask) -> Scores:
    return nodes.remember(_scaled, scorer, _Same(raw), kernels.highest(raw, feasible))


def _scaled(nodes: Nodes, scorer: ShapeScore, raw: _Same, highest: float) -> Scores:
    return np.asarray(np.clip(scorer.scale(np.asarray(raw.column, np.float64), highest), 0, MAX_SCORE), np.uint8)


def _all_of(nodes: Nodes, *masks: _Same) -> Mask:
    return np.asarray(np.logical_and.reduce([nodes.all, *(each.column for each in masks)]))
