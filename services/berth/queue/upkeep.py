"""What the queue does as time passes: it ends backoffs and reservations, and notices when nobody takes its work."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable

from berth.model.controls import BINDS
from berth.model.reservation import Reservation
from berth.queue.core import QueueCore
from berth.store.follower import LogFollower
from berth.store.link import StoreDown
from berth.store.store import Actor, Proposal
from berth.telemetry.trouble import Trouble

_TICK_SECONDS = 0.1
_SWEEP_SECONDS = 0.25
_TURN_SECONDS = 0.5
_PATIENCE_SECONDS = 10.0


async def keep_time(core: QueueCore, follower: LogFollower) -> None:
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        core.tick()
        follower.signal()


async def end_lapsed_reservations(core: QueueCore, follower: LogFollower, actor: Actor) -> None:
    """Through the optimistic commit, since a worker may be renewing one. After a conflict it is our turn."""
    while True:
        await asyncio.sleep(_SWEEP_SECONDS)
        with contextlib.suppress(StoreDown):
            conflict = False
            while follower.current and ((lapsed := core.lapsed_reservations()) or conflict):
                replica, proposal = core.replica, Proposal(ends=lapsed)
                outcome = await follower.store.commit(actor, replica.epoch, replica.position, proposal, _TURN_SECONDS)
                follower.absorb(outcome.entries)
                conflict = not outcome.committed
                if not outcome.entries:
                    break


async def watch_the_others(core: QueueCore, follower: LogFollower, clock: Callable[[], float], *, shadow: bool) -> None:
    """A service that is not running cannot say so itself. A shadow's worker never asks for pods."""
    no_worker, no_binder = Trouble(stops_scheduling=True), Trouble(stops_scheduling=True)
    paused, gathering = Trouble(stops_scheduling=False), Trouble(stops_scheduling=False)
    worker_seen = binder_seen = clock()
    while True:
        await asyncio.sleep(1)
        now = clock()
        if core.replica.paused(BINDS):
            paused.report("paused", "binds are paused: `berth resume binds` ends that")
        else:
            paused.clear()
        reservations = core.replica.of(Reservation).values()
        if held := next((reservation for reservation in reservations if reservation.purpose == "gang"), None):
            gang = "/".join(held.pod.gang_key or ())
            gathering.report(
                "waiting_gang", f"nodes such as {held.node} are reserved for the gang {gang} as they free up"
            )
        else:
            gathering.clear()
        needs_worker = follower.current and core.has_work and not shadow
        worker_seen = max(worker_seen, core.leased_at) if needs_worker else now
        with contextlib.suppress(StoreDown):
            if not core.replica.assumptions or await follower.store.attend(Actor("", "binder"), 0):
                binder_seen = now
        for trouble, seen, cause, message in (
            (no_worker, worker_seen, "no_worker", "pods are ready to be tried, and no worker asks for them"),
            (no_binder, binder_seen, "no_binder", "pods are assumed, and no binder is running"),
        ):
            if now > seen + _PATIENCE_SECONDS and follower.current:
                trouble.report(cause, message)
            else:
                trouble.clear()
