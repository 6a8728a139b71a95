"""The work queue's limit against simulated API servers, in virtual time."""

import asyncio
import itertools
import random
import statistics

import pytest

from berth.cluster.replies import Reply
from berth.cluster.throttle import SPREAD_SECONDS
from berth.cluster.work_queue import WorkQueue
from tests.support.virtual_time import now, run

FEW = 16
WATCHES_CLOSE_AT = 64  # requests at the server


class Server:
    """It works on one request at a time. `travel(namespace)` gives the seconds that one takes to get there."""

    def __init__(self, travel, per_second=400, seats=1000, seed=0):
        self.travel, self.per_second, self.seats, self.chance = travel, per_second, seats, random.Random(seed)
        self.answers = []  # when, and for which namespace
        self.at_server = self.most_at_server = self.in_flight = self.turned_away = 0
        self._free_at = self._retry_at = 0

    def client(self, replicas=1, **backlogs):
        queue = WorkQueue(self.handle, FEW)
        queue.limit.replicas = replicas
        add(queue, **backlogs)
        return queue

    async def handle(self, key):
        met_overload = held_back = False
        while True:  # as ApiClient does it
            if now() < self._retry_at:
                held_back = True
                await asyncio.sleep(self._retry_at - now() + self.chance.uniform(0, SPREAD_SECONDS))
            if self.in_flight < self.seats:
                return (await self._serve(key[0]))._replace(met_overload=met_overload, held_back=held_back)
            self._retry_at, met_overload = now() + 1, True
            self.turned_away += 1

    async def _serve(self, namespace):
        began = now()
        self.in_flight += 1
        await asyncio.sleep(self.travel(namespace))
        self.at_server += 1
        self.most_at_server = max(self.most_at_server, self.at_server)
        self._free_at = max(self._free_at, now()) + self.chance.expovariate(self.per_second)
        await asyncio.sleep(self._free_at - now())
        self.at_server -= 1
        self.in_flight -= 1
        self.answers.append((now(), namespace))
        return Reply.of(201, b"", now() - began)

    def rate(self, start, end, namespace="a"):
        return sum(start <= at < end and name == namespace for at, name in self.answers) / (end - start)


def add(queue, **backlogs):
    for namespace, count in backlogs.items():
        for _ in range(count):
            queue.add((namespace, object()), namespace)


def work(seconds, *queues):
    run(asyncio.sleep(seconds), *(queue.run() for queue in queues))


@pytest.mark.parametrize(("distance", "seconds"), [(0.03, 0.3), (0.1, 0.6), (0.3, 4)])
def test_a_distant_server_is_soon_kept_busy_but_never_crowded(distance, seconds):
    peaks = []
    for seed in range(3):
        server = Server(lambda _: distance, seed=seed)
        work(seconds + 2, server.client(a=3000))
        assert server.rate(seconds, seconds + 2) > 360
        peaks.append(server.most_at_server)
    # A server that happens to stall also gets all that was on its way, which no limit can call back.
    assert statistics.median(peaks) < WATCHES_CLOSE_AT
    assert max(peaks) < WATCHES_CLOSE_AT + FEW


def test_answers_that_come_in_clumps_do_not_make_requests_go_in_clumps():
    starts = []

    async def handle(key):
        starts.append(began := now())
        await asyncio.sleep(0.1 + -(began + 0.1) % 0.02)  # the server answers every 20 ms
        return Reply.of(201, b"", now() - began)

    add(queue := WorkQueue(handle, FEW), a=3000)
    work(2, queue)
    gaps = [later - earlier for earlier, later in itertools.pairwise(starts) if earlier > 1]
    assert len(gaps) > 5 * FEW / 0.1  # five times what a fixed limit gives
    assert min(gaps) > 0.0003


def test_the_limit_has_a_ceiling():
    server = Server(lambda _: 0.4, per_second=100_000)
    work(7, queue := server.client(a=3000))
    assert queue.limit.value == 12 * FEW


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("distance", [0, 0.1])
def test_a_standing_queue_never_comes_to_pass_for_distance(distance, replicas):
    server = Server(lambda _: distance, per_second=200)
    work(30, *(server.client(replicas, a=7000 // replicas) for _ in range(replicas)))
    assert server.rate(1, 30) > 185
    assert server.most_at_server < (2 + replicas) * FEW


def test_a_quick_local_server_gets_just_the_few():
    server = Server(lambda _: 0, per_second=1000)
    work(2, server.client(a=2500))
    assert server.most_at_server == FEW


def test_jitter_is_not_taken_for_a_full_server():
    server = Server(lambda _: 0.1 + server.chance.expovariate(1 / 0.03))
    work(4, server.client(a=2000))
    assert server.rate(1, 4) > 300  # where a fixed limit gives 120


def test_the_limit_follows_a_server_that_moves_away():
    server = Server(lambda _: 0 if now() < 1 else 0.1)
    work(9, server.client(a=4000))
    assert server.rate(7, 9) > 360


@pytest.mark.parametrize("change", ["comes near", "slows down"])
def test_the_limit_falls_when_fewer_will_do(change):
    server = Server(lambda _: 0 if change == "comes near" and now() > 2 else 0.1)

    async def main():
        await asyncio.sleep(2)
        assert queue.limit.value > 3 * FEW
        server.per_second = 100 if change == "slows down" else 400
        await asyncio.sleep(6)

    queue = server.client(a=4000)
    run(main(), queue.run())
    assert server.in_flight < 2 * FEW


def test_a_lone_request_after_a_long_rest_leaves_the_limit_whole():
    async def main():
        await asyncio.sleep(60)
        add(queue, a=1)
        await asyncio.sleep(1)

    queue = Server(lambda _: 0.1).client(a=300)
    run(main(), queue.run())
    assert queue.limit.value == FEW


def test_a_server_that_stops_answering_gets_no_flood():
    server = Server(lambda _: 0.1 if now() < 2 else 1000)
    work(2.9, queue := server.client(a=2000))
    assert queue.limit.value == FEW
    assert server.in_flight < 7 * FEW


@pytest.mark.parametrize("webhook_seconds", [0.2, 0.6, 5, 1000])
def test_a_slow_webhook_does_not_hold_the_limit_down_for_others(webhook_seconds):
    server = Server(lambda namespace: 0.1 + webhook_seconds * (namespace == "slow"))
    work(5, server.client(a=2500, slow=2500))
    assert server.rate(3, 5) > FEW / 0.1  # more than a fixed limit gives to a namespace that is alone


@pytest.mark.parametrize("slow_pods", [300, 3000], ids=["after it", "beside it"])
@pytest.mark.parametrize("webhook_seconds", [0.2, 0.6, 5])
def test_a_slow_webhook_does_not_let_others_crowd_a_local_server(webhook_seconds, slow_pods):
    server = Server(lambda namespace: webhook_seconds * (namespace == "slow"))

    async def main():
        await asyncio.sleep(4.5)
        add(queue, a=400)
        await asyncio.sleep(2.5)

    queue = server.client(slow=slow_pods)
    run(main(), queue.run())
    waits = [at - 4.5 for at, namespace in server.answers if namespace == "a"]
    assert (len(waits), waits[0] < 0.6) == (400, True)
    assert server.most_at_server < WATCHES_CLOSE_AT


@pytest.mark.parametrize(("seats", "safe"), [(FEW, FEW), (20, FEW), (24, 18), (48, 36)])
def test_a_server_that_turns_requests_away_is_made_to_only_once(seats, safe):
    server = Server(lambda _: 0.15, seats=seats)
    work(12, server.client(a=3000))
    assert server.turned_away == 1
    assert server.rate(4, 12) > 0.9 * safe / 0.15


def test_the_level_of_a_429_outlasts_a_rest_and_is_outgrown_after_a_minute():
    async def limit_in_a_burst_at(time):
        await asyncio.sleep(time - now())
        add(queue, a=300)
        await asyncio.sleep(1)
        return queue.limit.value

    async def main():
        await asyncio.sleep(5)
        server.seats = 1000
        return [await limit_in_a_burst_at(time) for time in (50, 65, 90)]

    server = Server(lambda _: 0.15, seats=24)
    queue = server.client(a=300)
    cautious, probing, free = run(main(), queue.run())
    assert cautious == 18 < probing < 24 < 3 * FEW < free


@pytest.mark.parametrize("reply", [None, Reply.of(201, b""), Reply.of(409, b"", 0.1), Reply.of(504, b"", 0.1)])
def test_only_timed_successes_raise_the_limit(reply):
    async def handle(key):
        await asyncio.sleep(0.1)
        return reply

    add(queue := WorkQueue(handle, FEW), a=200)
    work(0.55, queue)
    assert len(queue) == 200 - 5 * FEW
