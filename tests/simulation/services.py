"""berth's processes. The queue, the workers and the binders run from their real entry points."""

import asyncio
import contextlib
import logging
from unittest import mock

from berth.binder import service as binder_service
from berth.engine.framework.evaluation import Evaluation
from berth.model.kinds import kind_name
from berth.queue import service as queue_service
from berth.rpc.settings import Settings
from berth.store import opening
from berth.store.changes import key_of
from berth.store.engine_view import EngineView
from berth.store.leadership import LEASE_SECONDS, first_to_end
from berth.store.link import StoreDown
from berth.store.store import Actor, Store
from berth.telemetry import trouble
from berth.watcher.epochs import resume_or_begin, until_epoch_ends
from berth.watcher.fencing import keep_fencing
from berth.worker import service as worker_service
from tests.simulation.checks import check_engine
from tests.simulation.loop import Process, current_process
from tests.simulation.port import BatchingPort, Origin, Port
from tests.simulation.redis_server import CLUSTER, Link
from tests.simulation.streams import Switchboard
from tests.simulation.workloads import planning_seconds

_SETTINGS = Settings(cluster_name=CLUSTER)
_ENTRY_POINTS = {"queue": queue_service.run, "worker": worker_service.run, "binder": binder_service.run}


def _never(*_):
    return False


class Runtime:
    """What a service runs in, without sockets or signals."""

    settings = _SETTINGS

    def __init__(self, identity, switchboard):
        self.identity, self.server = identity, switchboard

    def channel(self, peer):
        return self.server

    async def start(self):
        pass

    async def set_ready(self, ready):
        pass

    async def until_stopped(self, *loops):
        await first_to_end(*loops)


class Services:
    def __init__(self, world):
        self._world = world
        self.switchboard = Switchboard(world.network)
        self.processes = []

    def start(self, role):
        process = Process(self._world.new_name(role))
        if role == "watcher":
            work = self._watcher(Actor(process.name, "watcher"))
        else:
            work = _ENTRY_POINTS[role](Runtime(process.name, self.switchboard))
        process.task = self._world.loop.spawn(work, process)
        self.processes.append(process)

    def kill(self, process):
        self.processes.remove(process)
        process.kill(self._world.loop.time())
        self.switchboard.hang_up(process)

    def of(self, role):
        return [process for process in self.processes if process.role == role]

    def new_store(self):
        return Store(self._new_link(), CLUSTER)

    def _new_link(self, *_):
        return Link(self._world.redis, self._world.network)

    @contextlib.contextmanager
    def wired(self):
        """While this lasts, the services' ways to the outside lead into the simulation."""
        world, evaluate = self._world, Evaluation.__init__

        def open_cluster(*_):
            return contextlib.nullcontext(BatchingPort(world) if world.binds_in_batches else Port(world))

        def checked_view(store, new_engine):
            view = EngineView(store, new_engine, world.loop.time)
            current_process().after_each_step = lambda: check_engine(view)
            return view

        def evaluate_and_take_time(evaluation, cycle, *arguments, **options):
            world.loop.compute(planning_seconds(cycle.pod))
            evaluate(evaluation, cycle, *arguments, **options)

        with (
            mock.patch.object(opening, "RedisLink", self._new_link),
            mock.patch.object(binder_service, "open_cluster", open_cluster),
            mock.patch.object(worker_service, "EngineView", checked_view),
            mock.patch.object(Evaluation, "__init__", evaluate_and_take_time),
            mock.patch.object(logging.Logger, "isEnabledFor", _never),
            mock.patch.dict(trouble._present),
        ):
            yield

    async def _watcher(self, actor):
        """The real one speaks HTTP and renews its lease from a thread. Its epochs and its mirror are these."""
        store = self.new_store()

        async def renew():
            while await store.lead(actor, LEASE_SECONDS):  # noqa: ASYNC110
                await asyncio.sleep(0.5)

        while True:
            with contextlib.suppress(StoreDown):
                if await store.lead(actor, LEASE_SECONDS):
                    await first_to_end(self._lead(store, actor), renew())
            await asyncio.sleep(0.3)

    async def _lead(self, store, actor):
        world = self._world
        origin = Origin(world)
        mirror = await resume_or_begin(store, actor, origin, world.new_name("epoch"), world.loop.time)

        async def follow():
            while True:
                for change in await origin.next_changes():
                    if change.deleted:
                        mirror.remove(kind_name(change.obj), key_of(change.obj))
                    else:
                        mirror.put(change.obj)
                await mirror.flush()

        await first_to_end(follow(), until_epoch_ends(mirror), keep_fencing(mirror, origin.fence))
