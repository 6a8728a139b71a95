"""Asks a pod's extenders in turn, and sums up their answers for the engine."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple, Self

import aiohttp

from berth.engine.engine import Engine
from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.timeslice import UNBOUNDED, Search
from berth.engine.framework.verdict import Rejection, Stage, Verdict
from berth.engine.placement.preemption import find_preemption
from berth.engine.placement.queue_victims import reservations_open_to
from berth.extenders.client import ExtenderClient, ExtenderFailed
from berth.model.config import Extender
from berth.model.decision import ExtenderResults, Preemption
from berth.model.node import Node
from berth.model.pod import Pod

_PREEMPTIONS_OFFERED = 8


class Brief(NamedTuple):
    """What the engine has to tell the extenders about a pod."""

    pod: Pod
    nodes: list[Node]  # the feasible ones; if there are none, those on which preemption might help
    feasible: bool
    victims: dict[str, Sequence[Pod]]


class Extenders:
    def __init__(self, extenders: Sequence[Extender]) -> None:
        self._extenders = [
            extender
            for extender in extenders
            if extender.filter_verb or extender.prioritize_verb or extender.preempt_verb
        ]

    def __bool__(self) -> bool:
        return bool(self._extenders)

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )
        self._clients = [ExtenderClient(extender, self._session) for extender in self._extenders]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def concerned(self, pod: Pod) -> list[ExtenderClient]:
        return [client for client in self._clients if client.manages(pod)]

    def brief(self, engine: Engine, pod: Pod, now: float, search: Search = UNBOUNDED) -> Brief:
        """Raises OutOfTime."""
        with engine.cluster.what_if():
            reservations = engine.placer(now).reservations
            reservations.lift_own(pod)
            reservations.lift(reservations_open_to(pod, engine.cluster))
            evaluation = engine.evaluate(pod, now)
            feasible = bool(evaluation.feasible.any())
            shown = evaluation.feasible if feasible else evaluation.resolvable()
            asks_to_preempt = not feasible and any(client.config.preempt_verb for client in self.concerned(pod))
            victims = _best_preemptions(evaluation, search) if asks_to_preempt else {}
            return Brief(pod, list(compress(engine.cluster.nodes, shown.tolist())), feasible, victims)

    async def ask(self, brief: Brief, written: object) -> ExtenderResults:
        """Raises ExtenderFailed if one that is not ignorable fails."""
        pod, nodes, victims, clients = brief.pod, brief.nodes, brief.victims, self.concerned(brief.pod)
        has_filters = any(client.config.filter_verb for client in clients)
        asked = frozenset(node.name for node in nodes) if has_filters else None
        rejected: dict[str, tuple[str, str]] = {}
        unresolvable: set[str] = set()
        agreed_victims: dict[str, tuple[str, ...]] | None = None
        notes = []
        for client in clients:
            try:
                if client.config.filter_verb and nodes:
                    reasons, beyond_preemption = await client.filter(pod, written, nodes)
                    rejected |= {node: (client.name, reason) for node, reason in reasons.items()}
                    unresolvable |= beyond_preemption
                    nodes = [node for node in nodes if node.name not in reasons]
                if client.config.preempt_verb and victims:
                    agreed = await client.preempt(pod, written, victims)
                    victims = {node: pods for node, pods in victims.items() if node in agreed}
                    agreed_victims = {node: tuple(agreed[node]) for node in victims}
            except ExtenderFailed as failure:
                if not client.config.ignorable:
                    raise
                notes.append(f"{failure}, and was passed over")
        scores, failures = await _prioritize(clients, pod, written, nodes) if brief.feasible and nodes else ({}, [])
        return ExtenderResults(asked, rejected, frozenset(unresolvable), scores, agreed_victims, (*notes, *failures))


def _best_preemptions(evaluation: Evaluation, search: Search) -> dict[str, Sequence[Pod]]:
    """By node, the victims there. Raises OutOfTime."""
    cluster = evaluation.cycle.cluster
    victims: dict[str, Sequence[Pod]] = {}
    while len(victims) < _PREEMPTIONS_OFFERED:
        found = search.step(len(victims), partial(find_preemption, evaluation, search))
        if not isinstance(found, Preemption) or found.node in victims:
            break
        on_node = {pod.uid for pod in cluster.pods_on(found.node)}
        victims[found.node] = [victim for victim in found.victims if victim.uid in on_node]
        offered = Rejection(cluster.nodes.named([found.node]), "offered already", False, Stage.PRE_FILTER)
        evaluation = evaluation.again()
        evaluation.restrict("", Verdict.of(offered))
    return victims


async def _prioritize(
    clients: Sequence[ExtenderClient], pod: Pod, written: object, nodes: Sequence[Node]
) -> tuple[dict[str, dict[str, int]], list[str]]:
    """Asks all at once. Returns the scores by extender, and a note for each that failed, which never fails the pod."""
    scorers = [client for client in clients if client.config.prioritize_verb]
    calls = (scorer.prioritize(pod, written, nodes) for scorer in scorers)
    scores, notes = {}, []
    for scorer, answer in zip(scorers, await asyncio.gather(*calls, return_exceptions=True), strict=True):
        if isinstance(answer, BaseException):
            notes.append(f"{answer}, and gave no scores")
        else:
            scores[scorer.name] = answer
    return scores, notes
