"""After waves of workloads, namespaces and nodes that never come back, no service holds more than it did."""

import asyncio
import json
import time
import weakref
from functools import partial

import pytest

from berth.cluster.standalone import Request
from berth.engine.state import finished, journal, pod_counts
from berth.gateway.live.overview import Overview
from berth.manifests.assembly import assemble
from berth.manifests.reader import IN_A_CALL, Reader
from berth.model.config import Config
from berth.model.selectors import HOSTNAME
from berth.plugins.registry import build_engine, build_profiles
from berth.queue import core
from berth.queue.core import QueueCore
from berth.store import engine_view
from berth.store.engine_view import EngineView
from berth.store.follower import LogFollower
from berth.watcher.registry import Registry
from berth.worker.planner import Planner
from tests.support.binding import DENIED, Rig
from tests.support.growth import grown, sizes
from tests.support.objects import (
    apart,
    container,
    gang,
    near,
    node,
    node_json,
    parse,
    replicas,
    replicas_json,
    resource,
    spread,
)
from tests.support.stores import open_mirror

WAVES = 18


@pytest.fixture(autouse=True)
def small_bounds(monkeypatch):
    """So that what is bounded reaches its bound within a few waves."""
    monkeypatch.setattr(finished, "REMEMBERED", 20)
    monkeypatch.setattr(journal, "_KEPT", 4)
    monkeypatch.setattr(pod_counts, "_FEWEST_TO_SWEEP", 8)
    monkeypatch.setattr(engine_view, "_FEWEST_FOR_A_TURNOVER", 19)
    monkeypatch.setattr(core, "_SPARE_TIMERS", 8)


def pods_of(wave):
    name = f"wave-{wave}"
    requests = {"cpu": f"{100 + wave}m"}
    main = container(requests=requests, image=f"app:{wave}", ports=[{"containerPort": 80, "hostPort": 1000 + wave}])
    rules = {
        "apart": {"affinity": apart(f"{name}-apart"), "containers": [main]},
        "near": {"affinity": near(f"{name}-apart", weight=1), "priority": wave},
        "spread": {"topologySpreadConstraints": [spread(f"{name}-spread", HOSTNAME)], "labels": {name: "own key"}},
        "gang": gang(name, 2),
        "hopeless": {"nodeSelector": {name: "nowhere"}, "priority": wave},
    }
    return [pod for app, rule in rules.items() for pod in replicas_json(2, f"{name}-{app}", namespace=name, **rule)]


class Cores:
    """The standalone services but the binder, which take turns."""

    def __init__(self, mirror):
        config, store = Config(), mirror.store
        self.mirror, self.registry = mirror, Registry(store, mirror.actor, config)
        self.queue = QueueCore(config, build_profiles(config, evaluating=False), time.time, lambda waiter: None)
        view = EngineView(store, partial(build_engine, config))
        self.planner = Planner(view, "worker")
        self.followers = view.follower, LogFollower(store, self.queue), LogFollower(store, Overview())

    async def catch_up(self):
        for follower in self.followers:
            await follower.step()

    async def come_and_go(self, objects):
        """Returns how many pods were bound."""
        await self.registry.apply(self.mirror, [json.dumps(objects).encode()])
        await self.catch_up()
        await self.planner.decide([pod.uid for pod, _ in self.queue.lease("worker", 100)], seconds=60)
        await self.catch_up()
        assumed = self.queue.replica.assumptions.values()
        binds = [Request("bind", assumption.uid, assumption.version, (assumption.node,)) for assumption in assumed]
        await self.registry.write(self.mirror, binds)
        await self.catch_up()
        await self.registry.delete(self.mirror, [(written["kind"], parse(written).key) for written in objects])
        await self.catch_up()
        return len(binds)


@pytest.mark.parametrize("new_nodes", [0, 2])
def test_the_watcher_queue_worker_and_gateway_hold_no_more(redis, new_nodes):
    async def history():
        async with open_mirror(redis) as mirror:
            cores, measured = Cores(mirror), []
            await cores.registry.apply(mirror, [json.dumps([node_json("a", 99), node_json("b", 99)]).encode()])
            for wave in range(WAVES):
                nodes = [node_json(f"node-{wave}-{number}", zone=f"zone-{wave}") for number in range(new_nodes)]
                namespace = resource("v1", "Namespace", f"wave-{wave}")
                assert await cores.come_and_go([namespace, *nodes, *pods_of(wave)]) == 8
                measured.append(sizes(*vars(cores).values()))
            return measured

    assert grown(asyncio.run(history())).keys() <= {"Overview._binds"}  # which has the last two minutes, by second


def test_the_binder_holds_no_more():
    rig, measured = Rig(lambda verb, pod: DENIED if verb == "bind" and "near" in pod.name else None), []

    async def waves():
        for wave in range(WAVES):
            pods = list(map(parse, pods_of(wave)))
            rig.assume(*pods[:8])
            for hopeless in pods[8:]:
                rig.refuse(hopeless, "no node matches")
            await asyncio.sleep(5)
            rig.delete(*pods)
            await asyncio.sleep(15)
            measured.append(sizes(rig.binder))

    rig.run(waves())
    assert len(rig.sent("bind")) >= 8 * WAVES
    assert grown(measured) == {}


def test_workloads_that_stay_keep_no_columns_for_nodes_as_they_were():
    engine, topologies = build_engine(Config()), weakref.WeakSet()
    for wave in range(5):
        engine.cluster.load([node(f"a-{wave}"), node(f"b-{wave}")])
        decisions = engine.plan(replicas(2, f"app-{wave}", affinity=apart(f"app-{wave}")), 0.0)
        assert len({decision.node for decision in decisions}) == 2
        topologies.add(engine.cluster.nodes.topology(HOSTNAME))
    assert len(topologies) == 1


def test_what_an_apply_has_read_is_freed_without_a_collection():
    reader = Reader()
    reader.read(json.dumps(pods_of(0)).encode(), IN_A_CALL)
    assert len(assemble(reader).pods) == 10
    still_there = weakref.ref(reader)
    del reader
    assert still_there() is None
