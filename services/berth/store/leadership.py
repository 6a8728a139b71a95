"""For the services that run once: a lease in Redis, which also fences their writes."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from berth.store.link import StoreDown
from berth.store.store import Actor, EpochOver, Store

log = logging.getLogger(__name__)

LEASE_SECONDS = 2.0
_RENEW_SECONDS = 0.5
_RETRY_SECONDS = 0.1

Work = Callable[[], Coroutine[Any, Any, None]]


async def while_leading(store: Store, actor: Actor, work: Work, check: Work | None = None) -> None:
    """Run `work` whenever this replica has the role, and start it over if the store fails it.

    `check` comes before each try for the role.
    """
    trouble = ""
    try:
        while True:
            try:
                if check:
                    await check()
                if await store.lead(actor, LEASE_SECONDS):
                    await first_to_end(work(), _renew(store, actor))
            except StoreDown as error:
                if trouble not in ("", str(error)) or isinstance(error, EpochOver):
                    log.warning("starting over: %s", error)
                trouble = str(error)
            await asyncio.sleep(_RETRY_SECONDS)
    except asyncio.CancelledError:
        with contextlib.suppress(StoreDown):
            await store.lead(actor, 0)  # so that a successor need not wait
        raise


async def _renew(store: Store, actor: Actor) -> None:
    while True:
        await asyncio.sleep(_RENEW_SECONDS)
        if not await store.lead(actor, LEASE_SECONDS):
            raise EpochOver(f"another {actor.role} leads")


async def first_to_end(*loops: Coroutine[Any, Any, object]) -> None:
    """Run the loops until one returns or raises, and cancel the others."""
    tasks = [asyncio.create_task(each) for each in loops]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
