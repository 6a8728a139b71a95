"""Draining a node in a plan: one pod at a time, with the node still there. For scale-down and savings alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.controllers.nodes import cordoned
from berth.engine.arrays import Mask
from berth.engine.engine import Engine
from berth.engine.framework.plugin import PluginFailed
from berth.engine.placement.options import Among, Choose, Options
from berth.engine.state.cluster import Cluster
from berth.engine.state.ephemeral_claims import renew_ephemeral_claims
from berth.estimator.binpack import Binpacker
from berth.estimator.extender_verdicts import ExtenderFilters, nodes_in
from berth.estimator.holds import pods_to_move
from berth.model.decision import ExtenderResults, Placed, without_preemption
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.well_known import OS


class Drained(NamedTuple):
    moves: list[tuple[Pod, Placed]]  # each pod with its replacement, in order
    stuck: Pod | None  # one that no node took


def drain(cluster: Cluster, node: str, move: Callable[[Pod], Placed | None]) -> Drained:
    """If a pod is stuck, the node is left part drained: call this in a trial."""
    waiting, moves = pods_to_move(cluster, node), list[tuple[Pod, Placed]]()
    if any(rule.honour_taints for pod in waiting for rule in pod.shape.spread):  # changing a node is costly
        cluster.apply(cordoned(cluster.objects(Node)[node]))
    while waiting:  # one may have to follow another
        left = []
        for pod in waiting:
            if placed := move(pod):
                moves.append((pod, placed))
            else:
                left.append(pod)
        if len(left) == len(waiting):
            return Drained(moves, left[0])
        waiting = left
    return Drained(moves, None)


def with_the_os_of(cluster: Cluster, node: str) -> Mask:
    """A Linux pod seldom selects Linux, so the scheduler would let it onto Windows. A node with no label may be any."""
    systems = cluster.nodes.topology(OS).ids
    own = systems[cluster.nodes.rows[node]]
    return cluster.nodes.all & np.isin(systems, (own, 0)) if own else cluster.nodes.all


def remove_node(cluster: Cluster, node: str) -> None:
    """With the pods that belong to it."""
    for pod in cluster.pods_on(node):
        cluster.remove_pod(pod.uid)
    cluster.delete(Node, node)


class Drainer:
    """Extenders are asked only about the nodes that were there at first. A planned node is taken to pass them."""

    def __init__(self, engine: Engine, now: float, extenders: ExtenderFilters | None) -> None:
        self._engine, self._now, self._extenders = engine, now, extenders
        self._real_nodes = frozenset(engine.cluster.nodes.names)
        self._without_extenders = Binpacker(engine, now, {})

    def move(self, pod: Pod, allowed: Mask, choose: Choose) -> Placed | None:
        """If no allowed node takes the pod, it stays."""
        with self._engine.cluster.what_if() as trial:
            renew_ephemeral_claims(self._engine.cluster, pod)
            results = self._extender_results(pod, allowed)
            binpacker = Binpacker(self._engine, self._now, results) if results else self._without_extenders
            if placed := binpacker.relocate(pod, allowed, choose):
                trial.keep()
        return placed

    def why_not(self, pod: Pod, among: Among) -> str:
        """The scheduler's message about the pod's replacement. Empty if a node takes it."""
        allowed = self._engine.cluster.nodes.all
        for nodes in among.values():
            allowed = allowed & nodes
        with self._engine.cluster.what_if():
            renew_ephemeral_claims(self._engine.cluster, pod)
            results = self._extender_results(pod, allowed)
            options = Options(extender_results=results, preempt=False, take_reservations=False)
            refusal = self._engine.placer(self._now, options).relocate([pod], among).refusal
        return without_preemption(refusal.message) if refusal else ""

    def _extender_results(self, pod: Pod, allowed: Mask) -> dict[str, ExtenderResults]:
        """About the pod's replacement. If an extender or a plugin fails, no node passes, and so the pod stays."""
        if not (self._extenders and self._extenders.manage(pod)):
            return {}
        cluster, replacement = self._engine.cluster, pod.replacement()
        nowhere = {pod.uid: ExtenderResults(asked=frozenset())}
        with cluster.what_if():
            cluster.remove_pod(pod.uid)
            try:
                feasible = self._engine.evaluate(replacement, self._now).feasible & allowed
            except PluginFailed:
                return nowhere
        real = cluster.nodes.named(self._real_nodes)
        answer = self._extenders.ask([replacement], lambda _: nodes_in(cluster, feasible & real))[pod.uid]
        if not isinstance(answer, ExtenderResults):
            return nowhere
        if answer.asked is not None:
            answer = replace(answer, asked=answer.asked.union(cluster.nodes.names_of(~real)))
        return {pod.uid: answer}
