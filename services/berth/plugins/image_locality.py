from __future__ import annotations

import numpy as np

from berth.engine.arrays import MAX_SCORE, Floats, Mask
from berth.engine.framework.plugin import ShapeScore
from berth.engine.state.nodes import Nodes
from berth.model.shape import Shape

_WORTHLESS_BYTES = 23 * 2**20
_PLENTY_BYTES = 1000 * 2**20  # for each container


class ImageLocality(ShapeScore):
    """Prefers nodes that have the pod's images. A rare image counts less, or all its pods would crowd on few nodes."""

    def score(self, shape: Shape, nodes: Nodes) -> Floats | None:
        return nodes.remember(_scores, shape.images, shape.containers)


def _scores(nodes: Nodes, images: tuple[str, ...], containers: int) -> Floats | None:
    worths = [_worth(nodes, _with_tag(image)) for image in images]
    if sum(worth for _, worth in worths) <= _WORTHLESS_BYTES:
        return None
    held = sum(holders * float(worth) for holders, worth in worths) + np.zeros(len(nodes))
    plenty = _PLENTY_BYTES * containers
    scores = MAX_SCORE * (np.clip(held, _WORTHLESS_BYTES, plenty) - _WORTHLESS_BYTES) // (plenty - _WORTHLESS_BYTES)
    return np.asarray(scores) if scores.any() else None


def _worth(nodes: Nodes, image: str) -> tuple[Mask, int]:
    """The nodes that have the image, and the bytes that it counts for on each."""
    holders, size = nodes.holding(image)
    return holders, int(size * (np.count_nonzero(holders) / max(len(nodes), 1)))


def _with_tag(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"
