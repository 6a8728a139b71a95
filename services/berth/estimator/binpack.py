"""Placing pods so as to leave other nodes empty, which is the opposite of what scoring does.

The engine's `Placer` does the placing, with quota, Reserve and Permit. This only says which nodes to try.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.engine.engine import Engine
from berth.engine.framework.evaluation import Evaluation
from berth.engine.placement.options import Among, Choose, Options
from berth.engine.placement.retrying import Attempt, until_accepted
from berth.engine.state.cluster import Cluster
from berth.model.decision import Decision, ExtenderResults, Placed
from berth.model.pod import CPU, MEMORY, Pod

# Reserve and Permit speak of one node at a time, so a plugin that refuses a pod everywhere would cost a call a node.
_MOST_NODES_TRIED = 100
_SET_ASIDE = "node(s) were set aside"


def utilization(cluster: Cluster) -> Floats:
    """For each node, the requested part of its CPU or of its memory, whichever is larger."""
    parts = (used / np.maximum(allocatable, 1) for allocatable, used in map(cluster.usage.of, (CPU, MEMORY)))
    return np.asarray(np.maximum(*parts))


def first(evaluation: Evaluation) -> str:
    return evaluation.cycle.nodes.names[int(evaluation.feasible.argmax())]


def fullest(evaluation: Evaluation) -> str:
    cluster = evaluation.cycle.cluster
    return cluster.nodes.names[int(np.where(evaluation.feasible, utilization(cluster), -1).argmax())]


class Binpacker:
    """It preempts no pod and takes no reservation. If Reserve or Permit refuses the chosen node, it tries the next."""

    def __init__(self, engine: Engine, now: float, extender_results: Mapping[str, ExtenderResults]) -> None:
        options = Options(extender_results=extender_results, preempt=False, take_reservations=False)
        self._placer, self._nodes = engine.placer(now, options), engine.cluster.nodes

    def place(self, pod: Pod, allowed: Mask, choose: Choose) -> Placed | None:
        return self._until_accepted(partial(self._placer.place, pod), allowed, choose)

    def relocate(self, pod: Pod, allowed: Mask, choose: Choose) -> Placed | None:
        """Move a pod that has a node. If no other takes it, it stays."""

        def attempt(among: Among, choose: Choose) -> Decision:
            placed, refusal = self._placer.relocate([pod], among, choose)
            return refusal or placed[0]

        return self._until_accepted(attempt, allowed, choose)

    def _until_accepted(self, attempt: Attempt, allowed: Mask, choose: Choose) -> Placed | None:
        decision = until_accepted(attempt, self._nodes, {_SET_ASIDE: allowed}, choose, _MOST_NODES_TRIED)
        return decision if isinstance(decision, Placed) else None
