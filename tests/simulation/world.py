"""One run, which follows from its seed.

A storm of faults blows over berth and a small cluster, and a troubled tenant may arrive. Then the faults stop, and
ordinary pods come and go. Then nothing changes any more, and all must come to rest. The log and the cluster are
checked at every change throughout.
"""

import asyncio
import contextlib
import itertools

from tests.simulation import calm
from tests.simulation.api_server import ApiServer
from tests.simulation.cluster_checks import ClusterChecks
from tests.simulation.controllers import Controllers
from tests.simulation.devices import PUBLISHED, ClaimController, ClaimServer, DeviceChecks
from tests.simulation.log_checks import LogChecks
from tests.simulation.loop import Loop
from tests.simulation.network import Network
from tests.simulation.redis_server import RedisServer
from tests.simulation.services import Services
from tests.simulation.storm import STORM_SECONDS, Storm
from tests.simulation.tenants import TENANTS
from tests.simulation.workloads import NODES, STORAGE, Workloads


class World:
    def __init__(self, seed, client, tenant=None):
        """Without a tenant, the seeds go through all of them with single binds, and then again with batches."""
        self.tenant = tenant or TENANTS[seed % len(TENANTS)]
        self.binds_in_batches = tenant is None and seed // len(TENANTS) % 2 == 1
        self.mixed_batches = 0  # those in which some binds failed, and some did not
        self.story = []
        self._serial = itertools.count()
        self.loop = Loop()
        self.network = Network(self.loop, seed)
        self.api = ApiServer(self.loop)
        self.redis = RedisServer(client, self.loop)
        self.claim_server = ClaimServer(self.api)
        self.device_checks = DeviceChecks(self)
        self.log_checks = LogChecks(self)
        self.cluster_checks = ClusterChecks(self)
        self.workloads, self.services = Workloads(self), Services(self)
        Controllers(self)
        ClaimController(self)

    def new_name(self, kind):
        return f"{kind}-{next(self._serial)}"

    def run(self, storm_only=False):
        """Raises BrokenPromise, or whatever has ended a service."""
        with contextlib.closing(self.redis), self.services.wired():
            try:
                self.loop.run(self._live(storm_only))
            except ExceptionGroup as errors:  # a check that runs within a request fails in that request's task
                raise errors.exceptions[0] from None
        return self

    async def _live(self, storm_only):
        self._set_up()
        await asyncio.gather(Storm(self).blow(), self._let_the_tenant_in())
        if not storm_only:
            await self._calm_down()

    async def _calm_down(self):
        self.network.stormy = False
        if self.network.random.random() < 0.5:  # a second worker could hide that the first is held up
            self.services.kill(self.services.of("worker")[0])
        await asyncio.sleep(calm.RECOVERY_SECONDS)
        await calm.check_bystanders(self)
        calm.check_reservations(self)
        await calm.check_rest(self)

    def _set_up(self):
        for obj in (*NODES, *STORAGE, *PUBLISHED):
            self.api.put(obj)
        for _ in range(5):
            self.workloads.create_pod()
        self.workloads.create_pods_with_volumes()
        self.workloads.create_pods_with_devices()
        self.workloads.create_gang()
        for role in ("watcher", "queue", "worker", "worker", "binder", "binder"):
            self.services.start(role)

    async def _let_the_tenant_in(self):
        await asyncio.sleep(self.network.random.uniform(0, 0.75) * STORM_SECONDS)
        self.story.append(self.tenant.__name__)
        await self.tenant(self)
