"""Other people's plugins, made to look like berth's own: vectorised, and with results that have been checked."""

from __future__ import annotations

from typing import Any

import numpy as np

from berth.engine.arrays import MAX_SCORE, Mask, Scores
from berth.engine.framework import plugin as points
from berth.engine.framework.plugin import (
    Cycle,
    Filter,
    NodeFilter,
    NodeScore,
    NormalizeScore,
    Score,
    ShapeFilter,
    ShapeScore,
)
from berth.engine.framework.verdict import Rejection, Verdict


class _Adapter(points.Plugin):
    def __init__(self, inner: Any) -> None:
        self.inner, self.name = inner, inner.name
        self.wakes_on = inner.wakes_on  # type: ignore[misc]
        self.reads = ShapeFilter.reads if isinstance(inner, ShapeFilter) else None  # type: ignore[misc]


class CheckedFilter(_Adapter, Filter):
    def filter(self, cycle: Cycle) -> Verdict:
        verdict: Verdict
        if isinstance(self.inner, NodeFilter):
            verdict = self._node_by_node(cycle)
        elif isinstance(self.inner, ShapeFilter):
            verdict = cycle.nodes.remember(_for_shape, self.inner.filter, cycle.pod.shape)
        else:
            verdict = self.inner.filter(cycle)
        if not isinstance(verdict, Verdict):
            raise TypeError(f"filter must return a Verdict, not {type(verdict).__name__}")
        rejections = list(verdict.rejections())
        for mask in (verdict.passes, *(rejection.nodes for rejection in rejections)):
            if mask is not None and (mask.dtype != np.bool_ or mask.shape != (len(cycle.nodes),)):
                raise TypeError("a verdict needs one bool for each node")
        # The kernels need a mask that is contiguous, and whose bytes are 0 or 1.
        return Verdict(None if verdict.passes is None else verdict.passes & cycle.nodes.all, lambda: rejections)

    def _node_by_node(self, cycle: Cycle) -> Verdict:
        rejected: dict[str, list[str]] = {}
        for node in cycle.nodes:
            if (reason := self.inner.filter(cycle.pod, node, cycle)) is not None:
                if not isinstance(reason, str):
                    raise TypeError(f"filter must return a reason or None, not {type(reason).__name__}")
                rejected.setdefault(reason, []).append(node.name)
        return Verdict.of(*(Rejection(cycle.nodes.named(names), reason) for reason, names in rejected.items()))


class CheckedScore(_Adapter, Score):
    def score(self, cycle: Cycle, feasible: Mask) -> Scores | None:
        inner, given = self.inner, None
        if isinstance(inner, NodeScore):
            pairs = zip(cycle.nodes, feasible.tolist(), strict=True)
            given = [inner.score(cycle.pod, node, cycle) if wanted else 0 for node, wanted in pairs]
        elif isinstance(inner, ShapeScore):
            given = cycle.nodes.remember(_for_shape, inner.score, cycle.pod.shape)
        else:
            given = inner.score(cycle, feasible)
        if given is None:
            return None
        scores: Any = np.broadcast_to(np.asarray(given, np.float64), feasible.shape)
        if isinstance(inner, ShapeScore):
            scores = inner.scale(scores, float(scores[feasible].max()))
        if isinstance(inner, NormalizeScore):
            scores = inner.normalize(cycle, scores, feasible)
        scores = np.where(feasible, scores, 0)
        if (wrong := scores[~((scores >= 0) & (scores <= MAX_SCORE))]).size:
            raise ValueError(f"a score must be between 0 and {MAX_SCORE}, not {wrong[0]:g}")
        return np.asarray(scores, np.uint8)


def _for_shape(nodes: Any, method: Any, shape: Any) -> Any:
    return method(shape, nodes)
