"""The Lua scripts, on a real Redis."""

import asyncio
import time
from itertools import islice

import pytest
from msgspec.structs import replace

from berth.model.decision import ClusterEvent, ExtenderResults
from berth.model.errors import BadInput
from berth.plugins.registry import build_engine
from berth.store.changes import Assumed, Refused
from berth.store.engine_view import EngineView
from berth.store.link import RedisLink, StoreDown
from berth.store.replica import Listener, Replica
from berth.store.store import Actor, EpochOver, Proposal, Store, read_scripts
from berth.watcher.mirror import Mirror
from berth.worker.planner import Planner
from tests.support.objects import (
    apart,
    claim_json,
    claim_volumes,
    gang,
    local_volume_json,
    node,
    parse,
    pod,
    replicas,
    storage_class_json,
)
from tests.support.stores import write

WATCHER, WORKER = Actor("w1", "watcher"), Actor("worker")
P = pod("p", schedulerName="berth")
ASSUMED = Assumed(P.uid, "a", "1", "t", 0)
WITH_A_SHORT_LOG = {name: text.replace("16 * 1024 * 1024", "4096") for name, text in read_scripts().items()}


@pytest.fixture
def run(redis):
    """Runs `test(store, mirror)` in an open epoch that has the node `a` and the pod P."""

    def run(test, scripts=None):
        async def main():
            store = Store(RedisLink(redis.url), "test", scripts)
            try:
                await store.lead(WATCHER, 0)
                await store.begin_epoch(WATCHER, "e", keep_objects=False)
                mirror = Mirror(store, WATCHER, Replica("e"), time.time)
                await write(mirror, node("a"), P)
                await store.set_open(WATCHER, "e", True)
                await test(store, mirror)
            finally:
                await store.link.close()

        asyncio.run(main())

    return run


async def commit(store, seen, *assumptions):
    return (await store.commit(WORKER, "e", seen, Proposal(assumptions=assumptions))).committed


@pytest.mark.parametrize(
    ("change", "conflicts"),
    [
        (node("b"), True),
        (pod("theirs", on="a"), True),
        (replace(P, labels={"x": "y"}), True),
        (pod("new"), False),
        (replace(P, version="2"), False),
    ],
)
def test_only_what_affects_fit_is_a_conflict(run, change, conflicts):
    async def test(store, mirror):
        await write(mirror, change)
        assert await commit(store, 0, ASSUMED) is not conflicts

    run(test)


@pytest.mark.parametrize(("home", "conflicts"), [("a", False), ("elsewhere", True)])
def test_a_bind_ends_the_assumption_wherever_it_went(run, home, conflicts):
    async def test(store, mirror):
        await commit(store, 0, ASSUMED)
        assert not await commit(store, 1, replace(ASSUMED, token="again"))
        await write(mirror, replace(P, node_name=home), other := pod("other"))
        assert (await Replica.load(store)).assumptions == {}
        assert await commit(store, 1, replace(ASSUMED, uid=other.uid)) is not conflicts

    run(test)


def test_thousands_of_pods_are_assumed_together_or_not_at_all(run):
    async def test(store, mirror):
        pods = [replace(P, name=f"p{number}", uid=str(number)) for number in range(4500)]
        assumptions = [replace(ASSUMED, uid=pod.uid) for pod in pods]
        await write(mirror, *pods)
        assert not await commit(store, 0, *assumptions, replace(ASSUMED, uid="of no pod"))
        assert await commit(store, 0, *assumptions)
        assert len((await Replica.load(store)).assumptions) == 4500

    run(test)


def test_pods_that_are_written_together_each_meet_their_own_end(run):
    async def test(store, mirror):
        pods = confirmed, elsewhere, refused = [pod(name) for name in ("confirmed", "elsewhere", "refused")]
        await write(mirror, *pods)
        assumptions = [replace(ASSUMED, uid=pod.uid) for pod in (confirmed, elsewhere, P)]
        refusals = [Refused(pod.uid, "", "") for pod in (confirmed, refused)]
        await store.commit(WORKER, "e", 0, Proposal(assumptions=assumptions, refusals=refusals))
        assert list((await Replica.load(store)).refusals) == [refused.uid]
        await write(mirror, *(replace(pod, node_name=node) for pod, node in zip(pods, "aba", strict=True)))
        replica = await Replica.load(store)
        assert (list(replica.assumptions), replica.refusals) == ([P.uid], {})
        assert [bool(await store.decision(pod.uid)) for pod in pods] == [True, False, False]
        assert (await store.entries_after(2))[0].wake == ClusterEvent.ARRIVALS | ClusterEvent.DEPARTURES

    run(test)


def test_only_the_current_ticket_moves_an_assumption_on(run):
    async def test(store, mirror):
        await commit(store, 0, ASSUMED)
        newer, refusal = await store.rearm("e", ASSUMED, "2"), Refused(P.uid, "", "")
        assert (await store.rearm("e", ASSUMED, "3"), await store.release("e", ASSUMED, refusal)) == (None, False)
        assert (await store.release("e", newer, refusal), await store.release("e", newer, refusal)) == (True, False)
        assert (await Replica.load(store)).waits(P.uid)

    run(test)


def test_a_replaced_leader_and_an_ended_epoch_are_fenced(run):
    async def test(store, mirror):
        successor = Actor("w2", "watcher")
        assert await store.lead(successor, 60)
        assert not await store.lead(WATCHER, 60)
        with pytest.raises(EpochOver, match="another watcher leads"):
            await write(mirror, node("b"))
        await store.begin_epoch(successor, "next", keep_objects=True)
        await store.set_open(successor, "next", True)
        with pytest.raises(EpochOver):
            await commit(store, 0, ASSUMED)

    run(test)


def test_the_log_is_bounded_and_a_reader_that_fell_behind_knows(run, redis):
    async def test(store, mirror):
        behind = await Replica.load(store)
        for index in range(100):
            await write(mirror, node("a", index))
        assert redis.client.xlen("berth:{test}:log") < 20
        with pytest.raises(EpochOver):
            behind.absorb(await store.entries_after(behind.position), Listener())

    run(test, WITH_A_SHORT_LOG)


def test_a_mirror_whose_write_was_cut_short_says_so(run):
    async def test(store, mirror):
        cut = asyncio.create_task(write(mirror, node("b")))
        await asyncio.sleep(0)
        cut.cancel()
        await asyncio.wait([cut])
        assert not await mirror.stands()
        with pytest.raises(EpochOver):
            await write(mirror, node("b"))

    run(test)


def test_a_gangs_gated_member_is_left_alone_and_one_without_advice_is_not_placed(run):
    async def test(store, mirror):
        members = replicas(2, schedulerName="berth", **gang("g", 2))
        await write(
            mirror, *members, pod("gated", schedulerName="berth", schedulingGates=[{"name": "x"}], **gang("g", 2))
        )
        await (view := EngineView(store, build_engine)).follower.step()
        await Planner(view, "worker", lambda _: True).decide([members[0].uid], {members[0].uid: ExtenderResults()})
        assert (view.replica.assumptions, sorted(view.replica.refusals)) == ({}, ["default/web-0", "default/web-1"])

    run(test)


def test_one_kind_of_berth_never_takes_over_the_store_of_another(run):
    async def test(store, mirror):
        await store.claim("standalone")
        with pytest.raises(BadInput, match="state of a standalone berth"):
            await store.claim("Kubernetes")

    run(test)


def test_a_newer_layout_and_an_evicting_redis_are_refused(run, redis):
    async def test(store, mirror):
        redis.client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
        try:
            with pytest.raises(BadInput, match="noeviction"):
                await Store(store.link, "test").begin_epoch(WATCHER, "next", keep_objects=False)
            with pytest.raises(StoreDown, match="noeviction"):  # a berth that is running waits for it to be mended
                await store.begin_epoch(WATCHER, "next", keep_objects=False)
            await store.status()
        finally:
            redis.client.config_set("maxmemory", "0", "maxmemory-policy", "noeviction")
        redis.client.hset("berth:{test}:meta", "layout", 2)
        with pytest.raises(BadInput, match="layout 2, which a newer berth wrote"):
            await store.status()

    run(test)


@pytest.mark.parametrize(
    "rivals",
    [
        [pod(name, 3, schedulerName="berth") for name in "xy"],
        [pod("x", labels={"app": "x"}, schedulerName="berth"), pod("y", affinity=apart("x"), schedulerName="berth")],
        [pod(name, volumes=claim_volumes(name), schedulerName="berth") for name in "xy"],
    ],
    ids=["room", "a rule", "a volume"],
)
def test_two_workers_that_saw_the_same_state_do_not_both_get_it(run, rivals):
    async def test(store, mirror):
        storage = [
            storage_class_json("local"),
            local_volume_json("v", "local", "a"),
            *(claim_json(name, "local") for name in "xy"),
        ]
        await write(mirror, *rivals, *map(parse, storage))
        views = [EngineView(store, build_engine) for _ in rivals]
        for view in views:
            await view.follower.step()
        results = [
            await Planner(view, rival.name).decide([rival.uid]) for view, rival in zip(views, rivals, strict=True)
        ]
        replica = await Replica.load(store)
        assert (list(replica.assumptions), list(replica.refusals)) == (["default/x"], ["default/y"])
        assert (results[1].conflicts, results[1].replanned) == (1, 1)

    run(test)


def test_the_log_is_longer_in_a_cluster_with_more_pods(run):
    async def test(store, mirror):
        await write(mirror, *(pod(f"p{index}") for index in range(200)))
        behind = await Replica.load(store)
        for index in range(50):
            await write(mirror, node("a", index))
        behind.absorb(await store.entries_after(behind.position), Listener())
        assert behind.tables["Node"] == {"a": node("a", 49)}

    run(test, WITH_A_SHORT_LOG)


def test_a_load_ends_though_more_is_logged_meanwhile_than_the_log_keeps(run):
    async def test(store, mirror):
        scan, sizes = store.scan, iter(range(1, 101))

        async def long_scan(table):
            async for rows in scan(table):
                for _ in range(20 if table == "objects:Node" else 1):
                    yield rows
                    for size in islice(sizes, 5 if table == "objects:Node" else 0):
                        await write(mirror, node("a", size))

        await write(mirror, node("a"))
        store.scan = long_scan
        assert (await Replica.load(store)).tables["Node"] == {"a": node("a", 100)}

    run(test, WITH_A_SHORT_LOG)


def test_a_list_holds_no_second_copy_of_what_is_known(run):
    async def test(store, mirror):
        await write(mirror, pod("p", on="a", metadata={"resourceVersion": "1"}))
        assert mirror.compact(pod("p", on="a", metadata={"resourceVersion": "2"})) is mirror.known.pods["default/p"]
        assert mirror.compact(pod("p", "2", on="a")) == pod("p", "2", on="a")

    run(test)
