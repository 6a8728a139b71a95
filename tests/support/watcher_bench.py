"""A watcher in the test's own process."""

import asyncio
import contextlib
import time
from dataclasses import replace

from berth.cluster.client import connect
from berth.store.leadership import while_leading
from berth.store.link import StoreDown
from berth.store.replica import Replica
from berth.store.store import Actor
from berth.watcher.kubernetes import KubernetesWatcher
from tests.support.programs import eventually
from tests.support.quick_watcher import QUICK


class Bench:
    """A watcher in this process, which reaches the API server through a relay and a proxy."""

    def __init__(self, proxy, relay, store, settings):
        self.proxy, self.faults, self.relay, self.store, self._settings = proxy, proxy.faults, relay, store, settings
        self.kubeconfig = settings.kubeconfig

    @contextlib.asynccontextmanager
    async def watching(self, **timing):
        async with connect(self.kubeconfig) as api:
            actor = Actor("test", "watcher")
            watcher = KubernetesWatcher(api, self.store, actor, self._settings, replace(QUICK, **timing))
            task = asyncio.create_task(while_leading(self.store, actor, watcher.run))
            try:
                yield
            finally:
                task.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await task

    async def stored(self):
        """The tables, once the store is open."""
        async with asyncio.timeout(20):
            while True:
                with contextlib.suppress(StoreDown):
                    return (await Replica.load(self.store)).tables
                await asyncio.sleep(0.03)

    async def until(self, kind, *keys):
        """Wait until the store has just these objects of the kind, and return all its tables."""
        give_up = time.monotonic() + 20
        while sorted((tables := await self.stored())[kind]) != sorted(keys):
            assert time.monotonic() < give_up, f"the store has {tables[kind]}"
            await asyncio.sleep(0.03)
        return tables


async def soon(look):
    return await asyncio.to_thread(eventually, look, 20)
