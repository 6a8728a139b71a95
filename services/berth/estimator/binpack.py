"""Placing pods so as to leave other nodes empty, which is the opposite of what scoring does."""

from __future__ import annotations

import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.engine.engine import Engine
from berth.engine.state.cluster import Cluster
from berth.model.pod import CPU, MEMORY, Pod


def fullness(cluster: Cluster) -> Floats:
    return np.asarray(np.maximum(*(used / np.maximum(room, 1) for room, used in map(cluster.usage.of, (CPU, MEMORY)))))


def move_to_fullest(engine: Engine, pod: Pod, among: Mask, now: float) -> str | None:
    """Assume the pod on the fullest node that takes it, if any does."""
    cluster = engine.cluster
    if not (homes := engine.evaluate(pod, now).feasible & among).any():
        return None
    cluster.assume(pod, node := cluster.nodes.names[int(np.where(homes, fullness(cluster), -1).argmax())])
    return node
