"""Puts an API server far away: a relay that delays every byte, those of TLS handshakes too."""

import asyncio
import contextlib
import threading
import time

import uvloop


async def _carry(source, sink, seconds):
    on_their_way = asyncio.Queue()

    async def take():
        with contextlib.suppress(OSError):
            while data := await source.read(2**18):
                on_their_way.put_nowait((time.monotonic() + seconds, data))
        on_their_way.put_nowait(None)

    async def deliver():
        with contextlib.closing(sink):
            while (part := await on_their_way.get()) and not sink.is_closing():
                due, data = part
                await asyncio.sleep(due - time.monotonic())
                if not sink.is_closing():
                    sink.write(data)

    await asyncio.gather(take(), deliver())


@contextlib.contextmanager
def far_away(cluster, round_trip):
    """Whoever reads the cluster's kubeconfig meanwhile goes through the relay."""

    async def connect(from_client, client):
        with contextlib.suppress(asyncio.CancelledError):  # which Python 3.11 would log as an error
            await asyncio.sleep(round_trip)  # TCP's own handshake
            from_server, server = await asyncio.open_connection(*cluster.url.removeprefix("https://").split(":"))
            await asyncio.gather(_carry(from_client, server, one_way), _carry(from_server, client, one_way))

    async def serve():
        async with listener:
            await asyncio.to_thread(done.wait)

    one_way, done, direct = round_trip / 2, threading.Event(), cluster.kubeconfig.read_text()
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        listener = runner.run(asyncio.start_server(connect, "127.0.0.1", 0, backlog=1024))
        relay_url = f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        cluster.kubeconfig.write_text(direct.replace(cluster.url, relay_url))
        (thread := threading.Thread(target=runner.run, args=[serve()])).start()
        try:
            yield
        finally:
            cluster.kubeconfig.write_text(direct)
            done.set()
            thread.join()
