"""What the two hand-written clients gain over the libraries: this process's CPU time for each request.

The servers are real, and in other processes. The two clients take turns, and each figure is the median of its rounds.
"""

import asyncio
import contextlib
import json
import statistics
import time

import aiohttp
import uvloop
from redis.asyncio import Redis as RedisPy

from berth.cluster.kubeconfig import from_kubeconfig
from berth.cluster.poster import Poster
from berth.store.link import RedisLink
from tests.support.control_plane import ControlPlane
from tests.support.programs import Redis

ROUNDS = 5
EVENTS = "/api/v1/namespaces/default/events"
EVENT = {"metadata": {"generateName": "p."}, "involvedObject": {"kind": "Pod", "namespace": "default", "name": "p"}}
EVENT |= {"reason": "Scheduled", "type": "Normal", "message": "Successfully assigned default/p to node-1"}


async def cpu_microseconds(request, count, in_flight):
    async def one_after_another():
        for _ in range(count // in_flight):
            await request()

    started = time.process_time()
    await asyncio.gather(*(one_after_another() for _ in range(in_flight)))
    return 1e6 * (time.process_time() - started) / (count // in_flight * in_flight)


async def compare(ours, library, count, in_flight):
    for request in (ours, library):
        await cpu_microseconds(request, 4 * in_flight, in_flight)  # opens the connections
    rounds = [[await cpu_microseconds(request, count, in_flight) for request in (ours, library)] for _ in range(ROUNDS)]
    ours_us, library_us = map(statistics.median, zip(*rounds, strict=True))
    figures = {"in_flight": in_flight, "ours_us": round(ours_us), "library_us": round(library_us)}
    return figures | {"ratio": round(library_us / ours_us, 1)}


def poster(folder):
    """Events are posted over TLS to a kube-apiserver, with the same headers and the same time limit."""

    async def measure(credentials, in_flight):
        tls, body = credentials.tls(), json.dumps(EVENT).encode()
        headers = {"Authorization": credentials.authorization, "Content-Type": "application/json"}
        headers |= {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": "berth"}
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=headers,
            timeout=aiohttp.ClientTimeout(total=30),
        )

        async def through_poster():
            assert (await ours.post(EVENTS, body, {}, 30)).status == 201

        async def through_aiohttp():
            async with session.post(credentials.server + EVENTS, data=body) as response:
                await response.read()
                assert response.status == 201

        async with session:
            with contextlib.closing(Poster(credentials.server, tls, "", headers)) as ours:
                return await compare(through_poster, through_aiohttp, 640, in_flight)

    with ControlPlane(folder) as cluster:
        for in_flight in (1, 32):
            yield {"library": "aiohttp", **uvloop.run(measure(from_kubeconfig(cluster.kubeconfig), in_flight))}


def link(folder):
    """A script is called, as the store does it: with the few arguments of one change, and with those of a batch."""

    async def measure(url, script, arguments, in_flight):
        command = ("EVALSHA", script, 1, "key", *[b"x" * 64] * arguments)
        ours, library = RedisLink(url), RedisPy.from_url(url, protocol=2, socket_timeout=5)

        async def through_link():
            assert await ours.call(*command) == arguments

        async def through_redis_py():
            assert await library.execute_command(*command) == arguments

        try:
            return await compare(through_link, through_redis_py, 3200, in_flight)
        finally:
            await ours.close()
            await library.aclose()

    with Redis(folder) as redis:
        script = redis.client.script_load("return #ARGV")
        for arguments, in_flight in ((8, 1), (8, 16), (256, 1)):
            figures = uvloop.run(measure(redis.url, script, arguments, in_flight))
            yield {"library": "redis-py", "arguments": arguments, **figures}
