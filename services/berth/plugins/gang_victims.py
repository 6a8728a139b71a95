"""The dry run on a node where some of the possible victims are in gangs.

As in any dry run, all are taken away and then given back, those whose loss would harm most first, for as long as
the pod still fits. But the members that a gang cannot spare come back together or not at all, and losing them is the
harm of losing the whole gang.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.victim_policy import VictimPolicy
from berth.engine.placement.reservations import Reservations
from berth.engine.placement.victim_gangs import VictimGang, gangs_among, with_their_gangs
from berth.model.pod import Pod
from berth.plugins.victims import (
    Harm,
    Victim,
    harm,
    in_order_of_reprieve,
    most_important_first,
    resources_that_may_differ,
)

_MUST_STAY = Harm(2**63, math.inf, 0, 0, 0)  # the harm of losing a gang that may not be preempted


class _Reprieve(NamedTuple):
    """One chance to stay: that of a single pod, or of as many of a gang's members on the node as keep it alive."""

    harm: Harm  # if it is denied
    pods: list[Pod]
    gang: VictimGang | None = None


class GangDryRun:
    def __init__(self, evaluation: Evaluation, node: str, policy: VictimPolicy) -> None:
        self._evaluation, self._node, self._policy = evaluation, node, policy
        self._cluster = evaluation.cycle.cluster
        self._residents = {resident.key: resident for resident in self._cluster.residents_on(node)}
        self._gone: dict[str, Pod] = {}  # by UID

    def victims(self, possible: list[Pod]) -> list[Victim]:
        """All that are lost, on other nodes too. None if the pod would not fit, or a gang could not go."""
        reprieves = self._reprieves(possible)
        with self._cluster.what_if():
            for pod in possible:
                self._take(pod)
            if not self._fits():
                return []
            lost_gangs = set()
            for reprieve in reprieves:
                first = reprieve.pods[0]
                if reprieve.gang is None:
                    if first.uid in self._gone and (first.terminating or first.gang_key not in lost_gangs):
                        self._give_back(first)
                elif not self._keep_alive(reprieve.gang, reprieve.pods):
                    if reprieve.harm == _MUST_STAY:
                        return []
                    lost_gangs.add(first.gang_key)
        lost = with_their_gangs(list(self._gone.values()), self._cluster)
        return self._as_victims(list(lost)) if len(lost) == len(self._gone) or self._fits_without(lost) else []

    def _reprieves(self, possible: list[Pod]) -> list[_Reprieve]:
        """The most harmful to deny first. A gang is never behind one of its own members."""
        singles = [_Reprieve(harm([victim]), [victim.pod]) for victim in self._as_victims(possible)]
        gangs = []
        for gang, members in gangs_among(possible, self._cluster):
            if not gang.survives(members):
                may_go = all(map(self._policy.allows, gang.members)) and self._policy.affords(gang.members)
                whole = harm(self._as_victims(gang.members)) if may_go else _MUST_STAY
                # A member may break a budget that it shares with other pods here, where the gang alone would not.
                own = (single.harm for single in singles if single.pods[0].gang_key == members[0].gang_key)
                broken_budgets = max(whole.broken_budgets, *(cost.broken_budgets for cost in own))
                gangs.append(_Reprieve(whole._replace(broken_budgets=broken_budgets), members, gang))
        return sorted([*gangs, *singles], key=_by_harm, reverse=True)

    def _keep_alive(self, gang: VictimGang, members: list[Pod]) -> bool:
        """Gives back as few of its members as that takes. If those do not fit, none."""
        for order in _orders([member for member in members if member.uid in gang.staying]):
            margin, back = gang.margin.plus(order), []
            for member in order:
                if margin.is_helped_by(member) and self._give_back(member):
                    margin = margin.less([member])
                    back.append(member)
            if margin.is_met:
                return True
            for member in back:
                self._take(member)
        return False

    def _take(self, pod: Pod) -> None:
        self._cluster.move(self._residents[pod.uid], -1)
        self._gone[pod.uid] = pod

    def _give_back(self, pod: Pod) -> bool:
        self._cluster.move(self._residents[pod.uid], 1)
        del self._gone[pod.uid]
        if self._fits():
            return True
        self._take(pod)
        return False

    def _fits(self) -> bool:
        return self._evaluation.again().allows(self._node)

    def _fits_without(self, lost: tuple[Pod, ...]) -> bool:
        """The pod may need members on other nodes, as by its affinity."""
        evaluation = self._evaluation
        shape = evaluation.cycle.pod.shape
        if evaluation.profile.only_own_filters and not (shape.affinity or shape.spread):
            return True
        with self._cluster.what_if():
            for pod in lost:
                self._cluster.remove_pod(pod.uid)
            return self._fits()

    def _as_victims(self, pods: list[Pod]) -> list[Victim]:
        condemned = self._cluster.tracker(Reservations).condemned
        going = {pod.uid: pod for pod in pods if pod.gang and (pod.terminating or pod.uid in condemned)}
        going |= {pod.uid: pod for pod in pods if self._policy.is_lost_anyway(pod)}
        others = in_order_of_reprieve((pod for pod in pods if pod.uid not in going), self._cluster)
        return [*others, *(Victim(pod, False, is_lost_anyway=True) for pod in going.values())]


def _by_harm(reprieve: _Reprieve) -> tuple[int, float, int]:
    """Among single pods this keeps kube-scheduler's order."""
    return reprieve.harm.broken_budgets, reprieve.harm.highest_priority, reprieve.harm.victims


def _orders(members: list[Pod]) -> Iterator[list[Pod]]:
    """If a gang's most important members cannot stay, its smallest may."""
    yield most_important_first(members)
    for resource in resources_that_may_differ(members):
        yield sorted(members, key=lambda member: member.demand.of(resource))
