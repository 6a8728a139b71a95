"""Fences the pods that an earlier epoch may have been binding.

Most take one write. But an admission policy may refuse that write, or a webhook sit on it, and the epoch must not wait
for those. They are stored as `unfenced`, which makes the workers hold capacity wherever their binds could land, and the
watcher goes on trying. Any later version of such a pod ends that, whoever wrote it.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection

from berth.cluster.port import ObservedPod
from berth.cluster.work_queue import WorkQueue, workload_of
from berth.model.pod import Pod
from berth.store.leadership import first_to_end
from berth.telemetry.trouble import Trouble
from berth.watcher.mirror import Mirror

Fence = Callable[[Pod], Awaitable[ObservedPod | None]]

_AT_ONCE = 32
_PATIENCE_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 30.0


async def fence_promptly(pods: Collection[Pod], fence: Fence) -> dict[str, str]:
    """Try each pod once, for as long as an epoch can wait. Returns the version of each that is not fenced, by UID."""
    unfenced, untried = {pod.uid: pod for pod in pods}, len(pods)
    all_tried = asyncio.Event()

    async def try_once(uid: str) -> None:
        nonlocal untried
        if await fence(unfenced[uid]) is not None:
            del unfenced[uid]
        untried -= 1
        if not untried:
            all_tried.set()

    work = WorkQueue(try_once, _AT_ONCE)
    for pod in pods:
        work.add(pod.uid, pod.namespace, workload_of(pod))
    if pods:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await first_to_end(work.run(), all_tried.wait())
    return {uid: pod.version for uid, pod in unfenced.items()}


async def keep_fencing(mirror: Mirror, fence: Fence) -> None:
    """Go on with the mirror's unfenced pods, which the watch takes off that list. It never returns."""
    trouble = Trouble(stops_scheduling=False)

    async def try_again(uid: str) -> None:
        if uid in mirror.unfenced:
            await fence(mirror.known.pods[uid])

    async def remind() -> None:
        pause = 0.5
        while mirror.unfenced:
            for pod in map(mirror.known.pods.__getitem__, mirror.unfenced):
                if pod.uid not in work:
                    work.add(pod.uid, pod.namespace, workload_of(pod))
            due = asyncio.get_running_loop().time() + (pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
            while mirror.unfenced and asyncio.get_running_loop().time() < due:
                trouble.report("unfenced_pods", _complaint(mirror))
                await asyncio.sleep(0.5)

    work = WorkQueue(try_again, _AT_ONCE)
    try:
        await first_to_end(work.run(), remind())
    finally:
        trouble.clear()
    await asyncio.Future()


def _complaint(mirror: Mirror) -> str:
    example = mirror.known.pods[next(iter(mirror.unfenced))].key
    return (
        f"{len(mirror.unfenced)} pod(s), such as {example}, could not be fenced yet, so capacity is held for them "
        "on every node that has it: allow patches to their status, or delete them"
    )
