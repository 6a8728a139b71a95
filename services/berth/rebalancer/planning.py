"""Turns the strategies' objections into moves, each seeing those before it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from berth.answers.what_if import belongs_to_its_node, replacement
from berth.engine.arrays import Mask
from berth.engine.budgets import Disruptions
from berth.engine.engine import Engine
from berth.engine.gangs import topology_key_of
from berth.engine.judgement import Judgement
from berth.engine.verdict import Verdict
from berth.model.decision import Advice
from berth.model.pod import Pod
from berth.rebalancer.policy import Policy, Step
from berth.rebalancer.protections import Protections
from berth.rebalancer.strategies.base import Objection, Scene, Scoped, Strategy
from berth.rebalancer.strategies.telemetry import TASPolicy

_ROUNDS = 10  # a move can make room for a pod that had none


class Move(NamedTuple):
    pod: Pod
    source: str
    target: str  # empty if the pod needs no home, or is evicted without one
    strategy: str


class Circumstances(NamedTuple):
    now: float
    finished: Sequence[Pod] = ()
    priorities: Mapping[str, int] = {}  # of the PriorityClasses
    is_ours: Callable[[Pod], bool] = lambda _: True  # whether its replacement will honour a reservation
    move_others: bool = False
    advise: Callable[[Pod], Advice | None] = lambda _: None


class Rebalancing:
    """Making one plans. The engine's cluster is left with the moves carried out."""

    def __init__(self, engine: Engine, policy: Policy, given: Circumstances) -> None:
        self._engine, self._cluster, self._policy, self._given = engine, engine.cluster, policy, given
        self.moves: list[list[Move]] = []  # in groups that go together or not at all
        self.kept: dict[str, tuple[Pod, str]] = {}
        self.warnings = list(policy.warnings)
        self._gone: set[str] = set()
        self._evicted: Counter[tuple[str, str]] = Counter()
        self._disruptions = Disruptions(engine.cluster)
        nodes = engine.cluster.nodes
        self._watched = nodes.selected(policy.nodes) & nodes.where(lambda node: node.ready)
        watched = set(nodes.names_of(self._watched))
        scene = Scene(
            engine.cluster, self._watched, [pod for pod in given.finished if pod.node_name in watched], given.now
        )
        self._steps = [
            (step.strategy(step.args, scene), Protections(step.evictor, engine.cluster, given.priorities, given.now))
            for step in (Step(TASPolicy, Scoped(), policy.evictor), *policy.steps)
        ]
        for _ in range(_ROUNDS):
            self.kept, before = {}, len(self.moves)
            for strategy, protections in self._steps:
                for objection in strategy.objections():
                    if objection.pod.uid not in self._gone and (why := self._act(objection, strategy, protections)):
                        self.kept.setdefault(objection.pod.uid, (objection.pod, why))
            if len(self.moves) == before:
                break
        self.kept = {uid: each for uid, each in self.kept.items() if uid not in self._gone}

    def _act(self, objection: Objection, strategy: Strategy, protections: Protections) -> str:
        """Why the pod stays, or nothing if it goes."""
        pod, name = objection.pod, type(strategy).__name__
        party = [(pod, objection.node), *self._gang_mates(pod)]
        if why := self._obstacle(party, protections):
            return why
        targets = [""] * len(party)
        if not pod.finished:
            homes = self._homes(objection, strategy, protections)
            found = self._rehouse(party, objection, homes) if homes.any() else "no node would be better"
            if isinstance(found, list):
                targets = found
            elif protections.args.node_fit and not strategy.replaces:
                return found
            else:
                self.warnings.append(
                    f"{pod.key} is evicted although it has no home{'' if strategy.replaces else ': nodeFit is false'}"
                )
                for member, _ in party:
                    self._cluster.remove_pod(member.uid)
        self.moves.append(
            [Move(member, source, target, name) for (member, source), target in zip(party, targets, strict=True)]
        )
        self._disruptions.spend([member for member, _ in party])
        for move in self.moves[-1]:
            self._gone.add(move.pod.uid)
            self._evicted.update(_limit_keys(move.pod, move.source))
            for each, _ in self._steps if not move.pod.finished else ():
                each.moved(move.pod, move.source, move.target)
        return ""

    def _gang_mates(self, pod: Pod) -> list[tuple[Pod, str]]:
        if not pod.gang or pod.finished:
            return []
        nodes, name = self._cluster.marked("gang", pod.namespace, pod.gang.name), pod.gang.name
        there = ((each, node) for node in nodes for each in self._cluster.pods_on(node) if each.uid != pod.uid)
        return [
            (x, node)
            for x, node in there
            if x.gang and (x.namespace, x.gang.name) == (pod.namespace, name) and not x.terminating
        ]

    def _obstacle(self, party: list[tuple[Pod, str]], protections: Protections) -> str:
        for pod, _ in party:
            if not (self._given.is_ours(pod) or self._given.move_others):
                return f"its scheduler, {pod.scheduler_name}, would ignore a reservation"
            if why := protections.objection(pod) or ("it is moving already" if pod.uid in self._gone else ""):
                return why if pod is party[0][0] else f"its gang moves whole, and {pod.key} stays: {why}"
        policy = self._policy
        limits = {"PerNode": policy.per_node, "PerNamespace": policy.per_namespace, "Total": policy.total}
        for key, count in Counter(key for each in party for key in _limit_keys(*each)).items():
            if (limit := limits[key[0]]) is not None and self._evicted[key] + count > limit:
                return f"maxNoOfPodsToEvict{key[0]} is reached"
        return self._disruptions.objection([pod for pod, _ in party])

    def _homes(self, objection: Objection, strategy: Strategy, protections: Protections) -> Mask:
        """The nodes that the strategy would like. Unless it mends a rule, the other strategies must not mind them."""
        nodes = self._cluster.nodes
        homes = self._watched & nodes.selected(protections.homes)
        homes = homes if objection.better is None else homes & objection.better
        if belongs_to_its_node(objection.pod):
            homes = homes & nodes.named([objection.node])
        if not strategy.replaces:
            homes[nodes.rows[objection.node]] = False
        self._agreed = homes
        for other, _ in self._steps:
            if (
                other is not strategy
                and self._agreed.any()
                and (tolerable := other.tolerable(objection.pod, objection.node)) is not None
            ):
                self._agreed = self._agreed & tolerable
        return homes if strategy.mends_a_rule or strategy.replaces else self._agreed

    def _rehouse(self, party: list[tuple[Pod, str]], objection: Objection, homes: Mask) -> list[str] | str:
        """Move them all and return their nodes, or move none and say why."""
        nodes, pod = self._cluster.nodes, objection.pod
        key = topology_key_of([member for member, _ in party], self._cluster) if pod.gang else ""
        domains = (
            [nodes.topology(key).ids == each for each in range(1, len(nodes.topology(key).values))]
            if key
            else [nodes.all]
        )
        why = f"no node has the label {key}"
        for domain in domains:
            with self._cluster.what_if() as trial:
                for member, _ in party:
                    self._cluster.remove_pod(member.uid)
                targets: list[str] = []
                for member, _ in party:
                    judgement = self._engine.judge(
                        new := replacement(member), self._given.now, self._given.advise(member)
                    )
                    target = (
                        self._choose(judgement, objection, homes & domain)
                        if member is pod
                        else _best(judgement, domain)
                    )
                    if target is None:
                        why = (
                            _no_home(judgement)
                            if member is pod
                            else f"its gang moves whole, and {member.key} would have no home"
                        )
                        break
                    self._cluster.assume(new, target)
                    targets.append(target)
                else:
                    trial.keep()
                    return targets
        return why

    def _choose(self, judgement: Judgement, objection: Objection, homes: Mask) -> str | None:
        if not self._given.is_ours(objection.pod):  # its scheduler will choose, so go by what scoring would do
            best = judgement.best()
            return best if best and homes[self._cluster.nodes.rows[best]] else None
        open_ = judgement.feasible & homes
        open_ = agreed if (agreed := open_ & self._agreed).any() else open_
        if objection.liking is not None and open_.any():
            open_ = open_ & (objection.liking == objection.liking[open_].max())
        return _best(judgement, open_)


def _best(judgement: Judgement, among: Mask) -> str | None:
    judgement.restrict("Rebalancer", Verdict.allow(among, "node(s) would be no better"))
    return judgement.best()


def _no_home(judgement: Judgement) -> str:
    return (
        f"it has no better home: {judgement.message()}"
        if not np.any(judgement.feasible)
        else "its scheduler would not choose a better node"
    )


def _limit_keys(pod: Pod, node: str) -> list[tuple[str, str]]:
    return [("PerNode", node), ("PerNamespace", pod.namespace), ("Total", "")]
