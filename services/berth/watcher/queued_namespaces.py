"""Keeps in the Lease which namespaces are in a queue.

Only the Queues say that. If Redis is lost while they cannot be read, this is how berth still knows whose pods must
wait, rather than run past a quota.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable

from berth.cluster.epoch_lease import EpochLease
from berth.cluster.replies import ApiError
from berth.model.outage import EVERY_NAMESPACE, Outage
from berth.model.queues import DEFAULT_QUEUE, FairQueue
from berth.store.replica import Replica
from berth.telemetry.trouble import Trouble


def queued_namespaces(queues: Iterable[FairQueue]) -> tuple[str, ...]:
    namespaces: set[str] = set()
    for queue in queues:
        if queue.name == DEFAULT_QUEUE and (queue.quota or queue.parent):
            return (EVERY_NAMESPACE,)
        if queue.name != DEFAULT_QUEUE:
            namespaces.update(queue.namespaces)
    return tuple(sorted(namespaces))


async def keep_in_lease(lease: EpochLease, known: Replica, written: tuple[str, ...], every_seconds: float) -> None:
    trouble = Trouble(stops_scheduling=False)
    try:
        while True:
            out = any(outage.kind == "FairQueue" for outage in known.of(Outage).values())
            namespaces = written if out else queued_namespaces(known.of(FairQueue).values())
            try:
                if namespaces != written:
                    await lease.set_queued_namespaces(namespaces)
                    written = namespaces
                trouble.clear()
            except ApiError as error:
                trouble.report("lease", f"which namespaces are in a queue would not outlast Redis: {error}")
            await asyncio.sleep(every_seconds)
    finally:
        trouble.clear()
