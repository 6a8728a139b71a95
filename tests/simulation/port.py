"""berth's two ways to the simulated API server: the binders' cluster port, and the origin of the watcher's epochs."""

import asyncio

from berth.cluster.epoch_lease import Remembered
from berth.cluster.replies import Reply
from berth.model.resource_claims import ResourceClaim
from tests.simulation.api_server import Bind
from tests.support.binding import marked

_SLOW_WRITE_SECONDS = 20.0


class Port:
    binds_at_once = 4

    def __init__(self, world):
        self._world, self._api, self._network = world, world.api, world.network

    async def _write(self, namespace, apply, odds_of_failing=0.1):
        """`apply` makes the change, and returns the status."""
        chance = self._network.chance

        def serve():
            if namespace in self._api.refusing_namespaces:
                return Reply.of(403, b"a webhook denied the request")
            if chance(odds_of_failing):
                return Reply.of(403 if chance(0.3) else 500, b"no luck")
            status = apply()
            return Reply.of(500 if chance(0.1) else status, b"")  # a proxy's error has no body

        if namespace in self._api.slow_namespaces:
            await asyncio.sleep(_SLOW_WRITE_SECONDS)
        return await self._network.request(serve)

    async def bind(self, pod, node, version, summary, allocations=""):
        bind = Bind(pod.key, pod.uid, version, node)
        self._api.binds_sent.append(bind)
        self._world.log_checks.check_binds()
        if self._network.chance(0.1):  # it is held up on its way, and we stop waiting
            await asyncio.sleep(self._network.random.uniform(1, 3))
            return Reply.of(504, b"timed out")
        return await self._write(pod.namespace, lambda: self._api.land(bind), odds_of_failing=0.3)

    async def look(self, pod):
        seen = await self._network.request(lambda: self._api.observed(pod))
        return None if self._network.chance(0.1) else seen

    async def fence(self, pod):
        reply = await self._write(pod.namespace, lambda: self._api.touch(pod))
        seen = await self.look(pod)
        return seen if reply.ok or (seen and (seen.gone or seen.node)) else None

    async def report(self, pod, reason, message, nominated):
        status = {"condition": (reason, message), "nominated_node": nominated}
        return await self._write(pod.namespace, lambda: self._api.update(pod, **status))

    async def preempt(self, victim, by):
        def delete():
            if not victim.node_name and self._api.observed(victim).version not in ("", victim.version):
                return 409
            self._world.cluster_checks.before_preemption(victim, by)
            return self._api.terminate(victim, preempted=True)

        return await self._write(victim.namespace, delete)

    async def mark(self, member, mark):
        def annotate():
            current = self._api.current(member)
            return self._api.update(current, annotations=marked(current, mark)) if current else 404

        return await self._write(member.namespace, annotate)

    async def evict(self, pod, *, dry_run=False):
        return await self._write(pod.namespace, lambda: 200 if dry_run else self._api.terminate(pod))

    async def give_volume(self, claim, volume, node):
        if volume:
            return await self._write("", lambda: self._api.update(volume, claim=claim.key, claim_uid=claim.uid))
        return await self._write(claim.namespace, lambda: self._api.update(claim, selected_node=node))

    async def write_claim(self, write):
        server = self._world.claim_server
        server.sent.append(write)
        self._world.device_checks.check_writes()
        if self._network.chance(0.15):  # it is held up on its way, and we stop waiting
            await asyncio.sleep(self._network.random.uniform(0.3, 2))
            return Reply.of(504, b"timed out")
        return await self._write(write.claim.namespace, lambda: server.land(write))

    async def emit(self, event):
        return await self._write(event.pod.namespace, lambda: 201)


class BatchingPort(Port):
    """As standalone: each bind of a batch lands or fails by itself, and one lost answer hides what became of all."""

    async def bind_all(self, binds):
        replies = await asyncio.gather(*(self.bind(pod, node, version, "") for pod, node, version, _ in binds))
        self._world.mixed_batches += len({reply.ok for reply in replies}) > 1
        return [Reply.of(503, b"no answer")] * len(replies) if self._network.chance(0.2) else replies


class Origin:
    """One watcher's view of the API server."""

    def __init__(self, world):
        self._api, self._network, self._port = world.api, world.network, Port(world)
        self._cursor = 0
        self._late_claims, self._claims_due = [], 0.0

    async def remembered(self):
        return await self._network.request(lambda: Remembered(self._api.epoch))

    async def remember(self, epoch):
        await self._network.request(lambda: setattr(self._api, "epoch", epoch))

    async def bindable_pods(self):
        return await self._network.request(lambda: [pod for pod in self._api.pods.values() if pod.pending])

    async def fence(self, pod):
        return await self._port.fence(pod)

    async def list_everything(self, compact):
        def serve():
            tables = {kind.__name__: list(table.values()) for kind, table in self._api.tables.items()}
            return len(self._api.history), tables

        self._cursor, tables = await self._network.request(serve)
        return tables

    async def next_changes(self):
        """The watches. That of resource claims may fall behind the others for a while."""
        time = asyncio.get_running_loop().time
        if self._late_claims and self._cursor == len(self._api.history):
            await asyncio.sleep(0.05)
            changes = []
        else:
            changes = await self._changes_in_order()
        if self._network.chance(0.02):
            self._claims_due = time() + self._network.random.uniform(0.2, 2)
        self._late_claims += [change for change in changes if isinstance(change.obj, ResourceClaim)]
        changes = [change for change in changes if not isinstance(change.obj, ResourceClaim)]
        if time() >= self._claims_due:
            changes, self._late_claims = self._late_claims + changes, []
        return changes

    async def _changes_in_order(self):
        """Late, and a few at a time."""
        changes = (await self._api.changes_after(self._cursor))[: self._network.random.randint(1, 16)]
        await asyncio.sleep(self._network.delay())
        self._cursor += len(changes)
        return changes
