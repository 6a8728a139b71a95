"""Takes a step in the engine: adds the nodes, moves each pod as the scheduler would allow, and removes the nodes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from berth.engine.arrays import Mask
from berth.engine.engine import Engine
from berth.engine.framework.evaluation import Evaluation
from berth.estimator.binpack import fullest
from berth.estimator.draining import Drainer, drain, remove_node, with_the_os_of
from berth.estimator.savings.dependents import Dependents
from berth.estimator.savings.fleet import Fleet
from berth.estimator.savings.plan import AddedNode, Move, Step
from berth.model.decision import Placed
from berth.model.node import Node
from berth.model.pod import CPU, MEMORY, Pod

_DRAINED = "node(s) were being drained"
_CLOSED = "node(s) were leaving, not ready or virtual"
_OTHER_OS = "node(s) had another operating system"
_NO_HEADROOM = "node(s) would be left with less than the headroom"


class Refusal(NamedTuple):
    node: str  # of those to remove, the one to blame
    why: str


class Stepper:
    def __init__(self, engine: Engine, fleet: Fleet, drainer: Drainer, dependents: Dependents) -> None:
        self._cluster, self._fleet, self._drainer, self._dependents = engine.cluster, fleet, drainer, dependents

    def take(
        self, remove: Sequence[str], add: Sequence[AddedNode], hints: Mapping[str, str], avoided: Collection[str]
    ) -> Step | Refusal:
        """A pod goes to its hint, by UID, or else to the fullest node. If the step is refused, nothing changes."""
        with self._cluster.what_if() as trial:
            step = self._carry_out(remove, add, hints, avoided)
            if isinstance(step, Refusal):
                return step
            targets = {move.target for move in step.moves}
            needed = [node for node in add if node.name in targets]
            if len(needed) == len(add):
                trial.keep()
                self._fleet.record(step)
                return step
        return self.take(remove, needed, hints, avoided)

    def _carry_out(
        self, remove: Sequence[str], add: Sequence[AddedNode], hints: Mapping[str, str], avoided: Collection[str]
    ) -> Step | Refusal:
        cluster, moves = self._cluster, list[Move]()
        if objection := self._fleet.objection_to([node.pool for node in add]):
            return Refusal(remove[0], objection)
        for name, pool, _ in add:
            pool.join(cluster, name)
        sources = {name: cluster.objects(Node)[name] for name in remove}
        staying, usable = ~cluster.nodes.named([*remove, *avoided]), ~cluster.nodes.named(self._fleet.closed)
        for name in remove:
            alike = with_the_os_of(cluster, name)
            moved, stuck = drain(cluster, name, partial(self._move, allowed=staying & usable & alike, hints=hints))
            if stuck:
                among = {_DRAINED: staying, _CLOSED: usable, _OTHER_OS: alike, _NO_HEADROOM: self._with_headroom(stuck)}
                return Refusal(name, f"no other node takes {stuck.key}: {self._drainer.why_not(stuck, among)}")
            moves += [Move(pod, name, placed.node) for pod, placed in moved]
        for name in remove:
            remove_node(cluster, name)
        if broken := self._dependents.broken_by(
            ((move.pod, sources[move.source]) for move in moves), [node.name for node in add]
        ):
            return Refusal(remove[0], f"draining it would break {broken}")
        saving = sum(self._fleet.prices[name] for name in remove) - sum(node.price for node in add)
        return Step(list(add), moves, list(remove), saving)

    def _move(self, pod: Pod, allowed: Mask, hints: Mapping[str, str]) -> Placed | None:
        def choose(evaluation: Evaluation) -> str:
            hint = hints.get(pod.uid, "")
            return hint if evaluation.allows(hint) else fullest(evaluation)

        return self._drainer.move(pod, allowed & self._with_headroom(pod), choose)

    def _with_headroom(self, pod: Pod) -> Mask:
        nodes, headroom = self._cluster.nodes.all, self._fleet.bounds.headroom
        for resource in (CPU, MEMORY) if headroom else ():
            allocatable, used = self._cluster.usage.of(resource)
            nodes = nodes & (used + pod.demand.of(resource) <= (1 - headroom) * allocatable)
        return nodes
