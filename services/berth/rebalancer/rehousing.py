"""Finds new homes for a pod, or for its whole gang, such that the move descends the measure."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from berth.engine.arrays import Floats, Mask
from berth.engine.engine import Engine
from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.verdict import Verdict
from berth.engine.placement.gang_trials import GangSpec
from berth.model.pod import Pod
from berth.questions.what_if import belongs_to_its_node
from berth.rebalancer.measure import Change, Costs, Penalty, lowest
from berth.rebalancer.plan import Circumstances
from berth.rebalancer.strategies.base import Objection

Party = Sequence[tuple[Pod, str]]  # pods that move together, with their nodes; the first is the one objected to
Among = dict[str, Mask]  # a home must be in every mask; each is filed under what is wrong with the other nodes

_NO_BETTER = "node(s) would be no better"


class Homes(NamedTuple):
    nodes: list[str]  # one for each pod


class NoHome(NamedTuple):
    why: str


class Rehousing:
    def __init__(self, engine: Engine, penalties: Sequence[Penalty], watched: Mask, given: Circumstances) -> None:
        self._engine, self._cluster, self._nodes = engine, engine.cluster, engine.cluster.nodes
        self._penalties, self._watched, self._given = penalties, watched, given

    def move(self, party: Party, objection: Objection, allowed: Mask) -> Homes | NoHome:
        """Move all the pods in the engine's cluster, or none. The first must go to an `allowed` node."""
        better = self._better_nodes(objection, allowed)
        if not better.any():
            return NoHome("no node would be better")
        key = GangSpec.of([pod for pod, _ in party], self._cluster).topology_key if objection.pod.gang else ""
        result: Homes | NoHome = NoHome(f"no node has the label {key}")
        for domain in self._domains(key):
            with Change(self._cluster, self._penalties, objection.penalty) as change:
                result = self._move_into(domain, party, objection, better, change)
                if isinstance(result, Homes):
                    change.keep()
                    break
        return result

    def remove(self, party: Party) -> None:
        """Take the pods out of the engine's cluster, with no new home."""
        with Change(self._cluster, self._penalties, None) as change:
            for pod, node in party:
                change.take_off(pod, node)
            change.keep()

    def _better_nodes(self, objection: Objection, allowed: Mask) -> Mask:
        better = self._watched & allowed
        if objection.better is not None:
            better &= objection.better
        if belongs_to_its_node(objection.pod):
            better &= self._nodes.named([objection.node])
        if objection.penalty:
            better[self._nodes.rows[objection.node]] = False
        return better

    def _domains(self, topology_key: str) -> Iterator[Mask]:
        """The sets of nodes, of which a gang must keep to one."""
        if not topology_key:
            yield self._watched
            return
        topology = self._nodes.topology(topology_key)
        for domain in range(1, len(topology.values)):
            yield self._watched & (topology.ids == domain)

    def _move_into(
        self, domain: Mask, party: Party, objection: Objection, better: Mask, change: Change
    ) -> Homes | NoHome:
        for pod, node in reversed(party):
            costs = change.take_off(pod, node)  # the first pod is taken off last, so its costs are still current
        homes: list[str] = []
        for pod, _ in party:
            is_first, is_last = not homes, len(homes) == len(party) - 1
            if not is_first:
                costs = change.costs(pod)
            among = {_NO_BETTER: domain & better if is_first else domain}
            if is_last:
                for penalty, descends in change.descending(costs).items():
                    is_goal = penalty is objection.penalty
                    reason = _NO_BETTER if is_goal else f"node(s) would be worse for {penalty.strategy}"
                    among[reason] = among[reason] & descends if reason in among else descends
            if self._given.is_ours(pod):
                choose = partial(_cheapest, costs, objection.preference if is_first else None)
                found = self._place(pod, among, choose)
            else:
                found = self._place(pod, {}, partial(_highest_scored, among))
            if isinstance(found, NoHome):
                return found if is_first else NoHome(f"its gang moves whole, and {pod.key} would have no home")
            change.placed(pod, found.nodes[0], costs)
            homes += found.nodes
        return Homes(homes)

    def _place(self, pod: Pod, among: Among, choose: Callable[[Evaluation], str | None]) -> Homes | NoHome:
        """Assume the pod's replacement on a node. This is the one place where a plan asks the engine for a fit."""
        new = pod.replacement()
        evaluation = self._engine.evaluate(new, self._given.now, self._given.ask_extenders(pod))
        for reason, nodes in among.items():
            evaluation.restrict(reason, Verdict.allow(nodes, reason))
        if not evaluation.feasible.any():
            return NoHome(f"it has no better home: {evaluation.message()}")
        if (node := choose(evaluation)) is None:
            return NoHome("its scheduler would not choose a better node")
        self._cluster.assume(new, node)
        return Homes([node])


def _cheapest(costs: Costs, preference: Floats | None, evaluation: Evaluation) -> str | None:
    """The node that does the most for each penalty in turn, so that no later plan need move the pod again."""
    nodes = evaluation.feasible
    for cost in costs.values():
        nodes = lowest(cost, nodes)
    if preference is not None:
        nodes = lowest(-preference, nodes)
    evaluation.restrict("Rebalancer", Verdict.allow(nodes, _NO_BETTER))
    return evaluation.best()


def _highest_scored(among: Among, evaluation: Evaluation) -> str | None:
    """Where another scheduler would put the pod. It breaks ties at random, so every node that ties must do."""
    leaders = lowest(-evaluation.totals().astype(float), evaluation.feasible)
    return evaluation.best() if all(nodes[leaders].all() for nodes in among.values()) else None
