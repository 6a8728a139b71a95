"""More replicas of one controller on a node than an even spread would give it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.engine.nodes import Nodes
from berth.model.pod import Pod
from berth.model.shape import Shape
from berth.rebalancer.strategies.base import Objection, Scene, Scoped, Strategy, least_important_first


class DuplicatesArgs(Scoped, frozen=True):
    exclude_owner_kinds: tuple[str, ...] = ()


class RemoveDuplicates(Strategy):
    Args = DuplicatesArgs

    def __init__(self, args: DuplicatesArgs, scene: Scene) -> None:
        super().__init__(args, scene)
        self._homes: defaultdict[Hashable, Counter[str]] = defaultdict(Counter)
        for (family, node), count in Counter((self._family(pod), node) for pod, node in self.pods()).items():
            if family:
                self._homes[family][node] = count

    def _family(self, pod: Pod) -> Hashable:
        excluded = pod.owner is None or pod.owner.kind in self.args.exclude_owner_kinds or not self.covers(pod)
        return None if excluded else (pod.namespace, pod.owner, pod.shape.images)

    def moved(self, pod: Pod, source: str, target: str) -> None:
        if family := self._family(pod):
            for node, change in ((source, -1), (target, 1)):
                if node:
                    self._homes[family][node] += change

    def objections(self) -> Iterator[Objection]:
        doubled = {node for homes in self._homes.values() for node, count in homes.items() if count > 1}
        copies = ((pod, node) for pod, node in self.pods(self.nodes.named(doubled)) if self._copies(pod, node) > 1)
        for pod, node in least_important_first(copies):
            if (here := self._copies(pod, node)) > self._share(pod):
                column = self._column(pod)
                yield Objection(pod, node, column <= here - 2, -column)

    def tolerable(self, pod: Pod, node: str) -> Mask | None:
        return self._column(pod) < self._share(pod) if self._family(pod) else None

    def _copies(self, pod: Pod, node: str) -> int:
        return self._homes[family][node] if (family := self._family(pod)) else 0

    def _share(self, pod: Pod) -> int:
        return math.ceil(self._homes[self._family(pod)].total() / self.nodes.remember(self._open_nodes, pod.shape))

    def _open_nodes(self, nodes: Nodes, shape: Shape) -> int:
        return max(
            1,
            int(
                np.count_nonzero(
                    nodes.wanted_by(shape) & nodes.tolerated_by(shape) & ~nodes.cordoned & self.scene.watched
                )
            ),
        )

    def _column(self, pod: Pod) -> Floats:
        homes, column = self._homes[self._family(pod)], np.zeros(len(self.nodes))
        column[[self.nodes.rows[node] for node in homes]] = list(homes.values())
        return column
