"""The work queue, in virtual time."""

import asyncio
import random
from collections import Counter

import pytest

from berth.cluster.work_queue import SLOW_SECONDS, WorkQueue, workload_of
from tests.support.objects import pod
from tests.support.virtual_time import now, run

QUICK = 0.01


class Server:
    """A key is (tenant, workload, number, how long it takes)."""

    def __init__(self, at_once=16):
        self.queue = WorkQueue(self.handle, at_once)
        self.in_flight, self.most_in_flight, self.done_at = Counter(), Counter(), {}

    def add(self, tenant, count, seconds, workload=""):
        keys = [(tenant, workload, number, seconds) for number in range(count)]
        for key in keys:
            self.queue.add(key, tenant, workload)
        return keys

    async def handle(self, key):
        self.in_flight.update(["all", key[0]])
        for name in ("all", key[0]):
            self.most_in_flight[name] = max(self.most_in_flight[name], self.in_flight[name])
        await asyncio.sleep(key[-1])
        self.in_flight.subtract(["all", key[0]])
        self.done_at[key] = now()

    async def time_for(self, keys):
        began = now()
        while keys:
            await asyncio.sleep(QUICK)
            keys = [key for key in keys if key not in self.done_at]
        return now() - began


def test_quick_keys_go_in_order_and_sixteen_at_a_time():
    server = Server()
    keys = server.add("a", 320, QUICK)
    assert run(server.time_for(keys), server.queue.run()) == pytest.approx(20 * QUICK, abs=2 * QUICK)
    assert server.most_in_flight["all"] == 16
    assert sorted(server.done_at, key=lambda key: (round(server.done_at[key], 6), key)) == keys


@pytest.mark.parametrize("webhook_seconds", [0.2, 1, 5, 30])
@pytest.mark.parametrize(
    "slow",
    [[("a", "")], [(name, "") for name in "abcde"], [("ours", "other")], [("a", f"job-{n}") for n in range(300)]],
    ids=["a namespace", "five namespaces", "a workload beside ours", "many workloads"],
)
def test_a_slow_backlog_delays_no_one_else(slow, webhook_seconds):
    server = Server()

    async def main():
        for tenant, workload in slow:
            server.add(tenant, 3000 // len(slow), webhook_seconds, workload)
        waits = []
        for number in range(4):
            await asyncio.sleep(2)
            waits.append(await server.time_for(server.add("ours", 100, QUICK, f"burst-{number}")))
        return max(waits)

    assert run(main(), server.queue.run()) < 1


def test_a_slow_namespace_makes_good_progress():
    server = Server()
    assert run(server.time_for(server.add("a", 150, 5)), server.queue.run()) < 17


def test_slow_keys_are_bounded_for_each_tenant_and_in_all():
    server = Server()

    async def main():
        for number in range(1000):
            server.add("jobs", 1, 1000, f"job-{number}")
        await asyncio.sleep(10)
        for number in range(1000):
            server.add(f"tenant-{number}", 2, 1000)
        await asyncio.sleep(100)

    run(main(), server.queue.run())
    assert 128 <= server.most_in_flight["jobs"] <= 128 + 16
    assert 512 <= server.most_in_flight["all"] <= 512 + 16


def test_a_key_that_is_added_while_it_is_handled_is_handled_once_more():
    started = []

    async def handle(key):
        started.append(now())
        await asyncio.sleep(1)

    async def main():
        for _ in range(3):
            queue.add("key", "a")
            await asyncio.sleep(0.2)
        await asyncio.sleep(5)

    queue = WorkQueue(handle, 4)
    run(main(), queue.run())
    assert (started, len(queue)) == ([0, 1], 0)


def test_an_error_in_the_handler_ends_the_queue():
    async def handle(key):
        await asyncio.sleep(1)
        raise ValueError(key)

    queue = WorkQueue(handle, 2)
    for key in range(50):
        queue.add(key, "a")
    with pytest.raises(ExceptionGroup) as raised:
        run(queue.run())
    assert raised.group_contains(ValueError)


@pytest.mark.parametrize("seed", range(10))
def test_every_key_is_handled_and_nothing_is_left_behind(seed):
    chance, unhandled, running = random.Random(seed), set(), set()

    async def handle(key):
        assert key not in running
        unhandled.discard(key)
        running.add(key)
        await asyncio.sleep(chance.choice([0, QUICK, SLOW_SECONDS, 3]))
        running.remove(key)

    async def main():
        for _ in range(500):
            key = chance.randrange(200)
            unhandled.add(key)
            queue.add(key, f"tenant-{key % 7}", f"workload-{key % 3}")
            await asyncio.sleep(chance.choice([0, 0, 0.05]))
        await asyncio.sleep(1000)

    queue = WorkQueue(handle, 3, most_slow=chance.choice([1, 8, 64]))
    run(main(), queue.run())
    assert (unhandled, len(queue)) == (set(), 0)
    assert not any(queue.is_flowing(f"tenant-{number}") for number in range(7))


def test_a_workload_is_the_owner_or_the_stem_of_the_name():
    assert [workload_of(pod("web-1-x", owner="web")), workload_of(pod("batch-run-7"))] == ["web", "batch-run"]
