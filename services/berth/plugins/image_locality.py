from __future__ import annotations

import numpy as np

from berth.engine.arrays import MAX_SCORE, Floats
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
    held = sum(nodes.remember(_worth, _with_tag(image)) for image in images) + np.zeros(len(nodes))
    plenty = _PLENTY_BYTES * containers
    scores = MAX_SCORE * (np.clip(held, _WORTHLESS_BYTES, plenty) - _WORTHLESS_BYTES) // (plenty - _WORTHLESS_BYTES)
    return np.asarray(scores) if scores.any() else None


def _worth(nodes: Nodes, image: str) -> Floats:
    sizes = nodes.image_size(image)
    holders = sizes.ids != 0
    size = sizes.values[sizes.ids[holders.argmax()]] if holders.any() else 0  # as the first holder reports it
    return np.where(holders, float(int(size * (np.count_nonzero(holders) / max(len(nodes), 1)))), 0.0)


def _with_tag(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"
