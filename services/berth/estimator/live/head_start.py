"""No node is ordered for a pod that the rebalancer would make room for, until that has had its turn to plan."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Collection

from berth.estimator.live.planner import Planner, Snapshot


class HeadStart:
    def __init__(self, planner: Planner, plan_seconds: float) -> None:
        self._planner, self._seconds = planner, 2 * plan_seconds
        self._until: dict[str, float] = {}  # by the UID of each refused pod, which is judged once

    async def pods_that_wait(self, snapshot: Snapshot, promised: Collection[str]) -> set[str]:
        """Their UIDs. `promised` are the pods that a node is planned for already."""
        uids = {pod.uid for pod in snapshot.refused}
        new = uids.difference(self._until, promised)
        helped = await asyncio.to_thread(self._planner.helped_by_moves, snapshot, new) if new else set()
        now = time.monotonic()
        self._until = {uid: now + self._seconds if uid in helped else self._until.get(uid, now) for uid in uids}
        return {uid for uid, until in self._until.items() if now < until}
