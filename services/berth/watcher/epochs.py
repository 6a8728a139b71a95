"""How an epoch begins.

When Redis is not what it was, binds may be on their way that it has forgotten. So, while the store stays closed, every
pod that we might have been binding is fenced. Each such bind has then landed or never will, and a list taken afterwards
shows all the capacity that is taken. `fencing` says what becomes of a pod that cannot be fenced.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

from prometheus_client import Counter

from berth.cluster.epoch_lease import Remembered
from berth.cluster.port import ObservedPod
from berth.model.config import Config
from berth.model.controls import Controls
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.store.replica import Replica
from berth.store.store import Actor, EpochOver, Store, StoreFull
from berth.watcher.feed import Compact
from berth.watcher.fencing import fence_promptly
from berth.watcher.mirror import Mirror
from berth.watcher.spans import PodSpans

log = logging.getLogger(__name__)

EPOCHS = Counter("berth_epochs", "Times that the store was built anew.")


class Origin(Protocol):
    """The cluster, as far as an epoch needs it."""

    async def remembered(self) -> Remembered: ...

    async def remember(self, epoch: str) -> None: ...

    async def bindable_pods(self) -> list[Pod]:
        """The pending pods that are ours, and have no gate."""

    async def fence(self, pod: Pod) -> ObservedPod | None: ...

    async def list_everything(self, compact: Compact) -> dict[str, Iterable[Object]]:
        """By kind. Each object may go through `compact` as it is read."""


async def resume_or_begin(
    store: Store,
    actor: Actor,
    origin: Origin,
    new_epoch: str,
    clock: Callable[[], float],
    spans: PodSpans | None = None,
    config: Config | None = None,
    *,
    keeps_conditions: bool = False,
) -> Mirror:
    """A mirror that has brought the store up to date with the cluster, in an open epoch."""
    mirror_of = partial(Mirror, store, actor, clock=clock, config=config, keeps_conditions=keeps_conditions)
    status, remembered = await store.status(), await origin.remembered()
    if status.open and status.epoch == remembered.epoch:
        # If the changes do not fit beside what is stale, what is true may still fit by itself.
        with contextlib.suppress(StoreFull):
            known = await Replica.load(store)
            unfenced = {uid: pod.version for uid, pod in known.pods.items() if pod.unfenced}
            return await _up_to_date(mirror_of(known, unfenced=unfenced), origin, remembered, spans)
    await store.begin_epoch(actor, new_epoch, keep_objects=False)
    EPOCHS.inc()
    log.info("a new epoch begins", extra={"epoch": new_epoch, "fencing": bool(remembered.epoch)})
    unfenced = await fence_promptly(await origin.bindable_pods(), origin.fence) if remembered.epoch else {}
    await origin.remember(new_epoch)
    mirror = await _up_to_date(mirror_of(Replica(new_epoch), unfenced=unfenced), origin, remembered, spans)
    await store.set_open(actor, new_epoch, True)
    return mirror


async def _up_to_date(mirror: Mirror, origin: Origin, remembered: Remembered, spans: PodSpans | None) -> Mirror:
    mirror.spans = spans
    mirror.put(Controls(paused=remembered.paused))
    for kind, objects in (await origin.list_everything(mirror.compact)).items():
        mirror.replace_all(kind, objects)
    for uid in mirror.unfenced.keys() - mirror.known.pods.keys():
        del mirror.unfenced[uid]  # it has gone since it was tried
    await mirror.flush()
    return mirror


async def until_epoch_ends(mirror: Mirror) -> None:
    while await mirror.stands():  # noqa: ASYNC110 - Redis gives no notice that it has been emptied
        await asyncio.sleep(0.25)
    raise EpochOver("Redis is not the instance that it was, or a write was lost")
