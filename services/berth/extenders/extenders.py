"""Asks a pod's extenders in turn, and sums up their answers for the engine."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import aiohttp
from msgspec.structs import replace

from berth.engine.engine import Engine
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
        nodes = engine.cluster.nodes
        with engine.cluster.what_if():
            reservations = engine.placer(now).reservations
            reservations.lift_own(pod)
            reservations.lift(reservations_open_to(pod, engine.cluster))
            evaluation = engine.evaluate(pod, now)
            feasible = bool(evaluation.feasible.any())
            shown = evaluation.feasible if feasible else evaluation.resolvable()
            victims: dict[str, Sequence[Pod]] = {}
            wanted = not feasible and any(client.config.preempt_verb for client in self.concerned(pod))
            while wanted and len(victims) < _PREEMPTIONS_OFFERED:
                found = search.step(len(victims), partial(find_preemption, evaluation, search))
                if not isinstance(found, Preemption) or found.node in victims:
                    break
                on_node = {other.uid for other in engine.cluster.pods_on(found.node)}
                victims[found.node] = [victim for victim in found.victims if victim.uid in on_node]
                evaluation = evaluation.again()
                evaluation.restrict(
                    "", Verdict.of(Rejection(nodes.named([found.node]), "offered already", False, Stage.PRE_FILTER))
                )
            return Brief(
                pod, [node for node, chosen in zip(nodes, shown.tolist(), strict=True) if chosen], feasible, victims
            )

    async def ask(self, brief: Brief, written: object) -> ExtenderResults:
        """Raises ExtenderFailed if one that is not ignorable fails."""
        pod, nodes, clients = brief.pod, brief.nodes, self.concerned(brief.pod)
        extender_results = ExtenderResults(
            asked=frozenset(node.name for node in nodes)
            if any(client.config.filter_verb for client in clients)
            else None
        )
        victims = brief.victims
        for client in clients:
            try:
                if client.config.filter_verb and nodes:
                    rejected, hopeless = await client.filter(pod, written, nodes)
                    extender_results.rejected.update({node: (client.name, reason) for node, reason in rejected.items()})
                    extender_results = replace(extender_results, unresolvable=extender_results.unresolvable | hopeless)
                    nodes = [node for node in nodes if node.name not in rejected]
                if client.config.preempt_verb and victims:
                    agreed = await client.preempt(pod, written, victims)
                    victims = {node: pods for node, pods in victims.items() if node in agreed}
                    extender_results = replace(
                        extender_results, victims={node: tuple(agreed[node]) for node in victims}
                    )
            except ExtenderFailed as failure:
                if not client.config.ignorable:
                    raise
                extender_results = replace(
                    extender_results, notes=(*extender_results.notes, f"{failure}, and was passed over")
                )
        scorers = [client for client in clients if client.config.prioritize_verb] if brief.feasible and nodes else []
        answers = await asyncio.gather(
            *(scorer.prioritize(pod, written, nodes) for scorer in scorers), return_exceptions=True
        )
        for client, answer in zip(scorers, answers, strict=True):
            if isinstance(answer, BaseException):
                extender_results = replace(
                    extender_results, notes=(*extender_results.notes, f"{answer}, and gave no scores")
                )
            else:
                extender_results.scores[client.name] = answer
        return extender_results
