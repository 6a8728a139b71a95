"""The store on a Redis, and on a Valkey, that is demoted, full, loading or strict."""

import asyncio
import contextlib
import re
import time

import pytest

from berth.store.leadership import while_leading
from berth.store.link import RedisLink, StoreDown
from berth.store.replica import Replica
from berth.store.store import Actor, EpochOver, Store, StoreFull
from berth.telemetry.trouble import stopping_scheduling
from berth.watcher.mirror import Mirror
from tests.support.objects import node, pod
from tests.support.programs import Redis, eventually
from tests.support.relay import Relay
from tests.support.stores import WATCHER, begin, write

BULKY = {f"label-{i}": "v" * 60 for i in range(100)}


@pytest.fixture(params=["redis-server", "valkey-server"])
def start(request, tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda *flags: stack.enter_context(Redis(tmp_path, *flags, server=request.param))


def run(port, test, user=""):
    async def main():
        async with contextlib.aclosing(Store(RedisLink(f"redis://{user}127.0.0.1:{port}"), "test")) as store:
            await test(store)

    asyncio.run(main())


def causes():
    return [trouble.cause for trouble in stopping_scheduling() if trouble.message.startswith("Redis")]


def test_after_a_failover_behind_one_address_it_finds_the_new_primary(start):
    old = start("--repl-diskless-sync-delay", 0)
    new = start("--replicaof", "127.0.0.1", old.port)
    eventually(lambda: new.client.info()["master_link_status"] == "up")

    async def test(store):
        await begin(store, "e")
        await asyncio.gather(*(store.status() for _ in range(5)))  # so that several connections are open
        address.target = new.port
        old.client.execute_command("FAILOVER")
        eventually(lambda: (new.client.info()["role"], old.client.info()["role"]) == ("master", "slave"))
        with pytest.raises(StoreDown, match="replica"):
            await store.status()
        assert causes() == ["store_unavailable"]
        assert (await store.status())[:2] == ("e", False)
        await write(await begin(store, "next"), node("a"))
        assert causes() == []

    with Relay(old.port) as address:
        run(address.port, test)


def test_a_full_redis_gives_up_its_log_then_refuses_to_grow_but_not_to_shrink(start):
    server = start()
    server.client.config_set("maxmemory", server.client.info("memory")["used_memory"] + 2 * 2**20)

    async def test(store):
        mirror = await begin(store, "e")
        for number in range(600):  # twice the memory in all, but only in the log
            await write(mirror, pod("p", labels=BULKY | {"edit": str(number)}))

        async def fill():
            for number in range(600):
                await write(mirror, pod(f"p{number}", labels=BULKY))

        with pytest.raises(StoreFull):
            await fill()
        assert causes() == ["store_full"]
        mirror = Mirror(store, WATCHER, await Replica.load(store), time.time)
        mirror.replace_all("Pod", [])
        await mirror.flush()
        await write(mirror, node("a"))
        assert causes() == []

    run(server.port, test)


def test_it_waits_for_a_redis_that_is_loading(start):
    server = start("--key-load-delay", 10_000, "--loading-process-events-interval-bytes", 1024)
    server.client.mset({f"key{number}": f"{number:x}".join("abcdefgh" * 20) for number in range(80)})

    async def test(store):
        await begin(store, "e")
        server.client.save()
        server.kill()
        server.start()
        errors = []
        while True:
            try:
                assert (await store.status())[:2] == ("e", False)
                break
            except StoreDown as error:
                errors.append(str(error))
        assert any("loading" in error for error in errors)
        await write(await begin(store, "next"), node("a"))

    run(server.port, test)


def test_where_scripts_may_not_call_info_a_restart_is_still_noticed(start):
    server = start("--rename-command", "INFO", "OFNI")

    async def test(store):
        mirror = await begin(store, "e")
        await write(mirror, node("a"))
        server.client.save()
        server.kill()
        server.start()
        with contextlib.suppress(StoreDown):
            await store.status()  # on the old connection
        with pytest.raises(EpochOver):
            await write(mirror, node("b"))

    with Relay(server.port, lambda sent: re.sub(rb"(\*\d\r\n\$4\r\n)INFO\r\n", rb"\1OFNI\r\n", sent)) as address:
        run(address.port, test)


def test_the_documented_permissions_are_enough(start):
    server = start()
    rules = "on >secret ~berth:* +@read +@write +@scripting +@connection +info +time"
    server.client.execute_command("ACL", "SETUSER", "berth", *rules.split())

    async def test(store):
        await write(await begin(store, "e"), pod("p"))
        assert list((await Replica.load(store)).pods) == ["default/p"]

    run(server.port, test, "berth:secret@")


def test_a_leader_whose_event_loop_is_busy_keeps_its_lease(redis, monkeypatch):
    monkeypatch.setattr("berth.store.leadership.LEASE_SECONDS", 0.6)
    monkeypatch.setattr("berth.store.leadership._RENEW_SECONDS", 0.05)

    async def test(store):
        rivals = asyncio.Queue()

        async def work():
            await asyncio.sleep(0.01)
            time.sleep(1)  # noqa: ASYNC251 - as reading a large list does
            rivals.put_nowait(await store.lead(Actor("standby", "watcher"), 60))
            await asyncio.Future()

        leading = asyncio.create_task(while_leading(store, WATCHER, work))
        assert not await rivals.get()
        leading.cancel()
        await asyncio.wait([leading])
        assert await store.lead(Actor("standby", "watcher"), 60)

    run(redis.port, test)


def test_a_permission_that_is_taken_away_for_a_while_is_trouble_that_passes(start):
    redis = start()

    async def test(store):
        await store.status()
        redis.client.execute_command("ACL", "SETUSER", "default", "-@scripting")
        with pytest.raises(StoreDown, match="refused the user"):
            await store.status()
        assert [trouble.cause for trouble in stopping_scheduling()] == ["store_unavailable"]
        redis.client.execute_command("ACL", "SETUSER", "default", "+@all")
        await store.status()
        assert not stopping_scheduling()

    run(redis.port, test)
