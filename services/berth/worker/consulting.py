"""Pods that need an extender go their own way, each with its gang, so that they delay no one else."""

from __future__ import annotations

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from weakref import WeakValueDictionary

from berth.engine.framework.plugin import PluginFailed
from berth.engine.framework.timeslice import Notes, OutOfTime, subject_of
from berth.extenders.client import ExtenderFailed
from berth.extenders.extenders import Brief, Extenders
from berth.model.decision import ExtenderResults
from berth.model.pod import Pod
from berth.store.engine_view import EngineView
from berth.worker.planner import Planner, Result

_AT_ONCE = 64  # for each set of extenders, so that a slow one holds up only its own pods
_SLICE_SECONDS = 0.02  # short, since that many may be taking turns at the engine


class _Slots:
    """A semaphore at which namespaces take turns, since only one pod of each waits at it."""

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(_AT_ONCE)
        self._entrances: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def taken_by(self, pod: Pod) -> AsyncIterator[None]:
        async with self._entrances.setdefault(pod.namespace, asyncio.Lock()):
            await self._free.acquire()
        try:
            yield
        finally:
            self._free.release()


class Consulting:
    def __init__(
        self, view: EngineView, planner: Planner, extenders: Extenders, as_written: Callable[[Pod], Awaitable[object]]
    ) -> None:
        self._view, self._planner, self._extenders, self._as_written = view, planner, extenders, as_written
        self._under_way: set[Hashable] = set()  # subjects
        self._slots: defaultdict[object, _Slots] = defaultdict(_Slots)
        self._engine_turn = asyncio.Lock()  # so that the main loop waits for one of them, not for all

    def set_aside(self, uids: list[str]) -> tuple[list[str], list[list[Pod]]]:
        """The pods that need no extender, and the groups to call `decide` for."""
        waiting, groups = self._planner.pods_for(uids), []
        for pod in waiting:
            if subject_of(pod) not in self._under_way and self._extenders.concerned(pod):
                self._under_way.add(subject_of(pod))
                groups.append(self._planner.pods_for([pod.uid]))
        return [pod.uid for pod in waiting if subject_of(pod) not in self._under_way], groups

    async def decide(self, pods: list[Pod]) -> Result:
        """Raises StoreDown."""
        concerned = [pod for pod in pods if self._extenders.concerned(pod)]
        try:
            try:
                answers = await asyncio.gather(*map(self._extender_results, concerned))
            except (ExtenderFailed, PluginFailed) as failure:
                return await self._planner.give_up(pods, str(failure))
            extender_results = {pod.uid: answer for pod, answer in zip(concerned, answers, strict=True)}
            while True:
                async with self._engine_turn:
                    result = await self._planner.decide([pod.uid for pod in pods], extender_results, _SLICE_SECONDS)
                if not result.postponed:
                    return result
                await asyncio.sleep(0)
        finally:
            self._under_way.discard(subject_of(pods[0]))

    async def _extender_results(self, pod: Pod) -> ExtenderResults:
        notes: dict[Hashable, Notes] = {}
        while True:
            async with self._slots[tuple(self._extenders.concerned(pod))].taken_by(pod):
                with contextlib.suppress(OutOfTime):
                    brief = await self._brief(pod, notes)
                    return await self._extenders.ask(brief, await self._as_written(pod))

    async def _brief(self, pod: Pod, notes: dict[Hashable, Notes]) -> Brief:
        async with self._engine_turn:
            await asyncio.sleep(0)  # a lock that is free would not let anything else run
            async with self._view.follower.lock:
                search = self._planner.timeslice(_SLICE_SECONDS, notes).search(pod)
                return self._extenders.brief(self._view.engine, pod, self._view.clock(), search)
