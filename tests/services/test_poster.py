"""The connections that carry Bindings, against servers that answer in every way that HTTP allows, and some others."""

import asyncio
import contextlib
import socket
import ssl
from types import SimpleNamespace

import pytest
import uvloop
from aiohappyeyeballs import start_connection

from berth.cluster.poster import NeverSent, Poster
from tests.support.programs import certificate
from tests.support.web import serving

CREATED = b"HTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\nok"
CLOSE, SILENCE = "close", "silence"


@contextlib.asynccontextmanager
async def answering(*scripts, prefix=""):
    """Each script is the parts of one answer. Yields a poster, and each request with the number of its connection."""
    scripts, seen, writers = iter(scripts), [], []

    async def serve(reader, writer):
        writers.append(writer)
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
            while True:
                seen.append((writers.index(writer), await reader.readuntil(b"{}")))
                for part in next(scripts):
                    if part == CLOSE:
                        return
                    await (reader.read() if part == SILENCE else asyncio.sleep(0.002, writer.write(part)))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}{prefix}"
        with contextlib.closing(Poster(url, None, "", {"Authorization": "Bearer x"})) as poster:
            yield poster, seen


def post(poster, seconds=5):
    return poster.post("/pods", b"{}", {"Content-Type": "application/json"}, seconds)


def test_a_request_keeps_the_servers_path_and_the_connection():
    async def main():
        async with answering([CREATED], [CREATED], prefix="/clusters/a%7e") as (poster, seen):
            return [await post(poster), await post(poster)], seen

    answers, seen = uvloop.run(main())
    assert [answer[:3] for answer in answers] == [(201, b"ok", "")] * 2
    assert seen[0] == seen[1]
    start, host, *rest = seen[0][1].decode().split("\r\n")
    assert (start, host.rpartition(":")[0]) == ("POST /clusters/a%7e/pods HTTP/1.1", "Host: 127.0.0.1")
    assert rest == ["Authorization: Bearer x", "Content-Type: application/json", "Content-Length: 2", "", "{}"]


@pytest.mark.parametrize(
    ("handshake", "rest", "reused"), [(0, 10, True), (0, 40, False), (1, 40, True), (1, 50, False)]
)
def test_an_idle_connection_is_kept_longer_if_it_was_slow_to_open(monkeypatch, handshake, rest, reused):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)

    def connect(*args, **options):
        clock.now += handshake
        return start_connection(*args, **options)

    async def main():
        async with answering([CREATED], [CREATED]) as (poster, seen):
            await post(poster)
            clock.now += rest
            await post(poster)
            return [connection for connection, _ in seen]

    monkeypatch.setattr("berth.cluster.poster.time", clock)
    monkeypatch.setattr("berth.cluster.poster.start_connection", connect)
    assert uvloop.run(main()) == [0, 0 if reused else 1]


OTHER = b"HTTP/1.1 409 Conflict\r\nContent-Length: 0\r\n\r\n"
WHOLE = {
    "in pieces": ([CREATED[:5], CREATED[5:30], CREATED[30:-1], CREATED[-1:]], 0),
    "chunked": ([b"HTTP/1.1 201 Created\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n", b"1\r\nk\r\n0\r\n\r\n"], 0),
    "after a hint": ([b"HTTP/1.1 100 Continue\r\n\r\n", CREATED], 0),
    "without a length": ([b"HTTP/1.0 201 Created\r\n\r\no", b"k", CLOSE], 1),
    "and no more": ([b"HTTP/1.1 201 Created\r\nconnection: close\r\nContent-Length: 2\r\n\r\nok", SILENCE], 1),
    "then closed": ([CREATED, CLOSE], 1),
    "with another behind it": ([CREATED + OTHER[:20]], 1),
    "with another later": ([CREATED, OTHER], 1),
}


@pytest.mark.parametrize("name", WHOLE)
def test_an_answer_is_read_whole_and_never_given_to_the_next_request(name):
    script, next_connection = WHOLE[name]

    async def main():
        async with answering(script, [CREATED]) as (poster, seen):
            first = await post(poster)
            await asyncio.sleep(0.05)
            return first[:3], (await post(poster))[:3], seen[1][0]

    assert uvloop.run(main()) == ((201, b"ok", ""), (201, b"ok", ""), next_connection)


@pytest.mark.parametrize("script", [[CLOSE], [CREATED[:-1], CLOSE], [CREATED[:20], CLOSE], [b"SSH-2.0\r\n"], [SILENCE]])
def test_without_a_whole_answer_the_request_may_have_landed(script):
    async def main():
        async with answering(script, [CREATED]) as (poster, seen):
            with pytest.raises((ConnectionError, TimeoutError)):
                await post(poster, 0.2)
            return (await post(poster)).status, [connection for connection, _ in seen]

    assert uvloop.run(main()) == (201, [0, 1])


def test_a_cancelled_request_takes_its_connection_along():
    async def main():
        async with answering([SILENCE], [CREATED]) as (poster, seen):
            waiting = asyncio.create_task(post(poster))
            while not seen:  # noqa: ASYNC110 - the server gives no sign
                await asyncio.sleep(0.002)
            waiting.cancel()
            await asyncio.wait([waiting])
            return (await post(poster)).status, [connection for connection, _ in seen]

    assert uvloop.run(main()) == (201, [0, 1])


def test_nothing_is_sent_to_a_server_whose_certificate_does_not_do(tmp_path):
    certificates = certificate(tmp_path)
    trusting, seen = ssl.create_default_context(cafile=certificates / "tls.crt"), []

    async def status(url, tls, name=""):
        with contextlib.closing(Poster(url, tls, name, {})) as poster:
            return (await post(poster)).status

    with serving(lambda path, _: seen.append(path) or {}, certificates) as url:
        for tls, name in (ssl.create_default_context(), ""), (trusting, "other.example"):
            with pytest.raises(NeverSent, match="certificate"):
                uvloop.run(status(url, tls, name))
        assert not seen
        assert [uvloop.run(status(url, trusting, name)) for name in ("", "localhost.")] == [200, 200]


def test_a_silent_address_does_not_keep_the_next_from_being_tried():
    async def main(*addresses):
        async def resolve(*_, **__):
            return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", address) for address in addresses]

        asyncio.get_running_loop().getaddrinfo = resolve
        with contextlib.closing(Poster("http://api.invalid", None, "", {})) as poster:
            return (await post(poster)).status

    # With its backlog full, a listener drops what comes next.
    silent = socket.create_server(("127.0.0.1", 0), backlog=0)
    with silent, socket.create_connection(silent.getsockname()), serving(lambda *_: {}) as url:
        assert asyncio.run(main(silent.getsockname(), ("127.0.0.1", int(url.rpartition(":")[2])))) == 200
