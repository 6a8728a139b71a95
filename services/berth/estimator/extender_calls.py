"""Calls the extenders' filters for the estimator, whose planning is not asynchronous."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Self

from msgspec.structs import replace

from berth.estimator.extender_verdicts import Rejected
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
        self, extenders: Sequence[Extender], manifest_of: Callable[[Pod], Awaitable[object]], warnings: list[str]
    ) -> None:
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

    def ask(self, pods: Sequence[Pod], nodes_for: Callable[[Pod], list[Node]]) -> dict[str, ExtenderResults | Rejected]:
        answers: dict[str, ExtenderResults | Rejected] = {}
        unasked = filter(self.manage, pods)

        async def caller() -> None:
            for pod in unasked:
                answers[pod.uid] = await self._ask(pod, nodes_for(pod))

        async def callers() -> None:
            await asyncio.gather(*(caller() for _ in range(min(len(pods), _CALLS_AT_ONCE))))

        self._runner.run(callers())
        return answers

    async def _ask(self, pod: Pod, nodes: list[Node]) -> ExtenderResults | Rejected:
        if not nodes:
            return ExtenderResults(asked=frozenset())
        try:
            results = await self._extenders.ask(Brief(pod, nodes, True, {}), await self._manifest_of(pod))
        except ExtenderFailed as failure:
            self._warnings.append(str(failure))
            return Rejected("extenders", str(failure))
        self._warnings += results.notes
        return results
