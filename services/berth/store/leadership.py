"""For the services that run once: a lease in Redis, which also fences their writes."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any

from berth.store.link import StoreDown
from berth.store.store import Actor, EpochOver, Store, StoreFull

log = logging.getLogger(__name__)

LEASE_SECONDS = 2.0
_RENEW_SECONDS = 0.5
_HUNG_SECONDS = 60.0  # a leader whose event loop stands still for this long is no longer just busy
_RETRY_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 8.0

Work = Callable[[], Coroutine[Any, Any, None]]


async def while_leading(store: Store, actor: Actor, work: Work, check: Work | None = None) -> None:
    """Run `work` whenever this replica has the role, and start it over if the store fails it.

    `check` comes before each try for the role.
    """
    pause = _RETRY_SECONDS
    try:
        while True:
            full = False
            try:
                if check:
                    await check()
                if await store.lead(actor, LEASE_SECONDS):
                    await first_to_end(work(), _Renewal(store, actor).run())
            except EpochOver as error:
                log.warning("starting over: %s", error)
            except StoreDown as error:  # which the store has reported
                full = isinstance(error, StoreFull)
            # Starting over reads the whole cluster, which a Redis that stays too small would have us do without end.
            pause = min(4 * pause, _LONGEST_PAUSE_SECONDS) if full else _RETRY_SECONDS
            await asyncio.sleep(pause)
    except asyncio.CancelledError:
        with contextlib.suppress(StoreDown):
            await store.lead(actor, 0)  # so that a successor need not wait
        raise


class _Renewal:
    """Renews the lease from a thread, since reading a large cluster can hold up the event loop until it is over."""

    def __init__(self, store: Store, actor: Actor) -> None:
        self._store, self._actor = store, actor
        self._loop_seen = time.monotonic()
        self._over = threading.Event()

    async def run(self) -> None:
        """Raises EpochOver when another has the role."""
        thread = asyncio.ensure_future(asyncio.to_thread(lambda: asyncio.run(self._renew())))
        try:
            while not thread.done():
                self._loop_seen = time.monotonic()
                await asyncio.wait([thread], timeout=_RENEW_SECONDS)
        finally:
            self._over.set()
            await thread  # or a late renewal might undo the giving up of the lease
        raise EpochOver(f"another {self._actor.role} leads")

    async def _renew(self) -> None:
        async with contextlib.aclosing(self._store.twin()) as store:
            while not self._over.wait(_RENEW_SECONDS):
                if time.monotonic() < self._loop_seen + _HUNG_SECONDS:
                    with contextlib.suppress(StoreDown):  # which is for the work to meet
                        if not await store.lead(self._actor, LEASE_SECONDS):
                            return


async def first_to_end(*loops: Coroutine[Any, Any, object]) -> None:
    """Run the loops until one returns or raises, and cancel the others."""
    tasks = [asyncio.create_task(loop) for loop in loops]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
