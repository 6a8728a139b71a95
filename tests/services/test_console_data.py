"""What the gateway keeps for the console."""

import asyncio
import random
import time

import pytest

from berth.gateway.live.freshness import TimedFollower
from berth.gateway.live.overview import KINDS, Overview
from berth.store.changes import key_of
from berth.store.heartbeat import Heartbeat, write_heartbeat
from berth.store.replica import Replica
from tests.support.asking import ask
from tests.support.device_objects import allocated, gpus, partitioned, resource_claim_json, slice_json
from tests.support.objects import (
    GPU,
    group_json,
    machine_deployment_json,
    machine_json,
    node_json,
    parse,
    pod_json,
    replicas_json,
)
from tests.support.stores import open_mirror


def overview_of(*objects):
    overview = Overview()
    overview.reset(Replica(kinds=KINDS))
    for written in objects:
        change(overview, written)
    return overview


def change(overview, written, *, delete=False):
    obj = parse(written)
    overview.replica.set(type(obj).__name__, key_of(obj), None if delete else obj, overview)


def any_object(chance):
    node, name = chance.choice("abc"), chance.choice("xyz")
    phase = {"phase": chance.choice(["Running", "Succeeded"])}
    return chance.choice(
        [
            node_json(node, labels={"pool": name}, extra={GPU: chance.randrange(3)}),
            group_json(name),
            machine_json(node, cluster=chance.choice(["here", "tenant"])),
            machine_deployment_json(cluster=chance.choice(["here", "tenant"])),
            pod_json(name, chance.randrange(1, 4), on=node, extra={GPU: 1}, status=phase),
            pod_json(name),
            slice_json(node, gpus(chance.randrange(4)), generation=chance.randrange(2)),
            slice_json(node, **partitioned(2)),
            allocated(resource_claim_json(name), node, chance.choice(["gpu-0", "gpu-1-a"])),
        ]
    )


def test_following_changes_gives_what_reading_afresh_does():
    chance, followed, fresh = random.Random(0), overview_of(), Overview()
    for _ in range(600):
        change(followed, any_object(chance), delete=chance.random() < 0.25)
        fresh.reset(followed.replica)
        assert (followed.nodes(), followed.figures()["pending"]) == (fresh.nodes(), fresh.figures()["pending"])


def test_a_node_has_its_group_both_its_states_and_a_partitioned_gpu_once():
    node = node_json("a", labels={"pool": "large"}, unschedulable=True)
    node["status"]["conditions"][0]["status"] = "False"
    halves = allocated(resource_claim_json("halves"), "a", "gpu-0-a", "gpu-0-b")
    (row,) = overview_of(node, group_json("large"), slice_json("a", **partitioned(2)), halves).nodes()
    assert (row.pool, row.states, row.gpus) == ("large", ["not ready", "cordoned"], (1, 2))


@pytest.mark.parametrize(("cluster", "pool"), [("here", "md"), ("tenant", "by-label")])
def test_a_node_is_in_the_pool_that_status_names(cluster, pool):
    objects = machine_deployment_json(cluster=cluster), machine_json("a", 4, "here", labels={"agentpool": "by-label"})
    assert [row.pool for row in overview_of(*objects).nodes()] == [pool]
    assert [found["pool"] for found in ask("status", objects)["pools"]] == [pool]


def test_pending_pods_that_are_left_out_are_counted_and_can_be_found():
    overview = overview_of(*replicas_json(5), pod_json("held", schedulingGates=[{"name": "approval"}]))
    listed = overview.pending(most_reasons=1, most_pods=2)
    assert (listed.count, [(reason.count, len(reason.pods)) for reason in listed.reasons]) == (6, [(5, 2)])
    assert overview.pending(most_reasons=1, most_pods=2, search="GATES held").reasons[0].pods == ["default/held"]


def test_a_watcher_that_stops_is_noticed_and_one_whose_clock_is_wrong_is_not(redis, monkeypatch):
    monkeypatch.setattr("berth.gateway.live.freshness.INTERVAL_SECONDS", 0)

    async def scenario():
        async with open_mirror(redis) as mirror:
            follower, long_ago = TimedFollower(mirror.store, Overview()), time.time() - 600
            await write_heartbeat(mirror.store, Heartbeat(long_ago))
            await follower.step()
            assert follower.staleness() == (pytest.approx(600, abs=60), "no watcher is following the API server")
            await write_heartbeat(mirror.store, Heartbeat(long_ago + 1))
            await follower.step()
            assert follower.staleness() is None

    asyncio.run(scenario())
