"""The services' cores, each as a coroutine that the schedule steps by hand."""

import contextlib

from berth.binder.settling import Settlement
from berth.model.config import Config
from berth.model.kinds import kind_name
from berth.plugins.registry import build_engine, build_profiles
from berth.queue.core import KINDS, QueueCore
from berth.store.changes import key_of
from berth.store.engine_view import EngineView
from berth.store.follower import Follower
from berth.store.link import StoreDown
from berth.store.replica import Listener
from berth.store.store import Actor
from berth.watcher.epochs import resume_or_begin
from berth.worker.planner import Planner
from tests.simulation.outside import Origin, pause

_PROFILES = build_profiles(Config(), judging=False)


async def watcher(world, name):
    """Its lease is always over, so a new watcher takes the role at once, while this one may only be paused."""
    actor, origin, store = Actor(name, "watcher"), Origin(world.api), world.store
    while world.newest_watcher == name:
        with contextlib.suppress(StoreDown):
            await store.lead(actor, 0)
            mirror = await resume_or_begin(store, actor, origin, world.new_name("epoch"), world.clock)
            while (await store.status())[:2] == (mirror.known.epoch, True):
                events = world.api.history[origin.cursor : origin.cursor + world.random.randint(1, 8)]
                origin.cursor += len(events)
                for obj, deleted in events:
                    mirror.remove(kind_name(obj), key_of(obj)) if deleted else mirror.put(obj)
                await mirror.flush()


async def queue(world, name):
    world.queue = core = QueueCore(Config(), _PROFILES, world.clock, lambda _: None)
    follower = Follower(world.store, core, KINDS)
    while True:
        with contextlib.suppress(StoreDown):
            await follower.step()
        core.tick()


async def worker(world, name):
    view = EngineView(world.store, build_engine, world.clock)
    planner, uids = Planner(view, name), []
    while True:
        with contextlib.suppress(StoreDown):
            await view.follower.step()
        if not (core := world.queue):
            continue
        if not world.chance(0.1):  # or else the last lease comes again
            uids = [pod.uid for pod, _ in core.lease(name, world.random.randint(1, 3))]
        with contextlib.suppress(StoreDown):
            await planner.decide(uids)
        if world.chance(0.5):
            await pause()
            core.take_back(
                name, [uid for uid in uids if uid not in view.replica.assumptions and uid not in view.replica.refusals]
            )


async def binder(world, name):
    """Each takes up every assumption, as two binders do when each thinks the other dead."""
    follower, taken = Follower(world.store, Listener(), ()), set()

    async def settle(replica, pod, assumption):
        def wanted():
            current = follower.replica.assumptions.get(assumption.uid)
            return follower.replica is replica and current and current.token == assumption.token

        settlement = Settlement(pod, assumption, replica.epoch, world.api, world.store, wanted)
        with contextlib.suppress(StoreDown):
            await settlement.bind(lambda pod, current: world.api.bind(pod, current.node, current.version, ""))
        taken.discard(assumption.uid)

    while True:
        with contextlib.suppress(StoreDown):
            await follower.step()
        replica = follower.replica
        for uid in sorted(replica.assumptions.keys() - taken):
            taken.add(uid)
            world.spawn(name, settle(replica, replica.pods[uid], replica.assumptions[uid]))
        for uid, refusal in sorted(replica.refusals.items()):
            if replica.pods[uid].condition != (refusal.reason, refusal.message):
                await world.api.report(replica.pods[uid], refusal.reason, refusal.message, "")
