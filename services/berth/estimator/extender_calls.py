"""Calls the extenders' filters for the estimator, whose planning is not asynchronous."""

from __future__ import annotations

import asyncio
import itertools
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Self

from msgspec.structs import replace

from berth.estimator.extender_verdicts import RuledOut
from berth.extenders.client import ExtenderFailed
from berth.extenders.extenders import Brief, Extenders
from berth.model.config import Extender
from berth.model.decision import ExtenderResults
from berth.model.node import Node
from berth.model.pod import Pod

_CALLS_AT_ONCE = 16


class ExtenderCalls:
    """One session for a whole estimate, so that an extender that is down trips its breaker and is left alone."""

    def __init__(
        self,
        extenders: Sequence[Extender],
        manifest_of: Callable[[Pod], Awaitable[object]],
        warnings: list[str],
        seconds: float = math.inf,
    ) -> None:
        """After `seconds` no further call begins."""
        self._deadline = time.monotonic() + seconds
        filters = [replace(extender, prioritize_verb="", preempt_verb="") for extender in extenders]
        self._extenders, self._manifest_of, self._warnings = Extenders(filters), manifest_of, warnings
        self._runner = asyncio.Runner()

    def __enter__(self) -> Self:
        self._runner.run(self._extenders.__aenter__())
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.run(self._extenders.__aexit__())
        self._runner.close()

    def manage(self, pod: Pod) -> bool:
        return bool(self._extenders.concerned(pod))

    def ask(self, pods: Sequence[Pod], nodes_for: Callable[[Pod], list[Node]]) -> dict[str, ExtenderResults | RuledOut]:
        answers: dict[str, ExtenderResults | RuledOut] = {}
        unasked = iter(_in_turns_by_namespace([pod for pod in pods if self.manage(pod)]))

        async def caller() -> None:
            for pod in unasked:
                answers[pod.uid] = await self._ask(pod, nodes_for(pod))

        async def callers() -> None:
            await asyncio.gather(*(caller() for _ in range(min(len(pods), _CALLS_AT_ONCE))))

        self._runner.run(callers())
        return answers

    async def _ask(self, pod: Pod, nodes: list[Node]) -> ExtenderResults | RuledOut:
        if not nodes:
            return ExtenderResults(asked=frozenset())
        if time.monotonic() > self._deadline:
            return RuledOut("extenders", "there was no time to ask the extenders")
        try:
            results = await self._extenders.ask(Brief(pod, nodes, True, {}), await self._manifest_of(pod))
        except ExtenderFailed as failure:
            self._warnings.append(str(failure))
            return RuledOut("extenders", str(failure))
        self._warnings += results.notes
        return results


def _in_turns_by_namespace(pods: Sequence[Pod]) -> list[Pod]:
    by_namespace: dict[str, list[Pod]] = {}
    for pod in pods:
        by_namespace.setdefault(pod.namespace, []).append(pod)
    return [pod for turn in itertools.zip_longest(*by_namespace.values()) for pod in turn if pod]
