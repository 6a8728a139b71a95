"""In place of gRPC: the stream on which a worker leases pods from the queue."""

import asyncio

import grpc

from tests.simulation.loop import current_process

_BROKEN = object()


class Switchboard:
    """It is the queue's gRPC server, and each worker's channel to it."""

    def __init__(self, network):
        self.network = network
        self.queue = None  # the process that listens
        self.lease = None  # its handler
        self.streams = []

    def add_generic_rpc_handlers(self, handlers):
        pass

    def add_registered_method_handlers(self, service, handlers):
        if "Lease" in handlers:
            self.queue, self.lease = current_process(), handlers["Lease"].stream_stream

    def unary_unary(self, method, **options):
        return None

    def stream_stream(self, method, **options):
        return lambda wait_for_ready: Stream(self)

    def hang_up(self, process):
        """The process has died."""
        for stream in [stream for stream in self.streams if process in (stream.worker, stream.queue)]:
            stream.cancel()


class Stream:
    def __init__(self, switchboard):
        self._switchboard, self._network = switchboard, switchboard.network
        self.worker, self.queue = current_process(), None
        self._requests, self._leases = asyncio.Queue(), asyncio.Queue()
        self._serving = None
        self._last_uids = []
        switchboard.streams.append(self)

    async def write(self, request):
        while self.queue is None:
            if self._switchboard.queue and self._switchboard.queue.alive:
                self.queue = self._switchboard.queue
                self._serving = self._network.loop.spawn(self._serve(self._switchboard.lease), self.queue)
            else:
                await asyncio.sleep(0.1)
        if self._network.chance(0.5):  # small batches make the workers collide
            request.most = min(request.most, self._network.random.randint(1, 3))
        self._network.send(self._requests.put_nowait, request)

    async def read(self):
        if (lease := await self._leases.get()) is _BROKEN:
            raise grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, grpc.aio.Metadata(), grpc.aio.Metadata())
        if self._network.chance(0.1):  # the last lease comes again
            lease.uids.extend(uid for uid in self._last_uids if uid not in lease.uids)
        if self._network.chance(0.1):  # the queue gives these pods to others, while this worker plans for them
            self.cancel()
        self._last_uids = list(lease.uids)
        return lease

    def cancel(self):
        if self in self._switchboard.streams:
            self._switchboard.streams.remove(self)
            self._leases.put_nowait(_BROKEN)
            if self._serving:
                self._serving.cancel()

    async def _serve(self, handler):
        async def requests():
            while True:
                yield await self._requests.get()

        async for lease in handler(requests(), None):
            self._network.send(self._leases.put_nowait, lease)
