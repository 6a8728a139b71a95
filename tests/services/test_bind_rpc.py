"""BinderService.Bind over real gRPC and Redis. This binder has no share, so only the call can make it bind."""

import asyncio

import grpc
import pytest
from msgspec.structs import replace

from berth.binder.binder import Binder
from berth.binder.service import Servicer
from berth.model.config import Config
from berth.model.controls import BINDS
from berth.rpc.errors import StatusCodes
from berth.store.changes import Assumed
from berth.store.leadership import first_to_end
from berth.store.replica import Replica
from berth.store.store import Actor, Proposal
from berth.v1.binder_pb2 import BindRequest
from berth.v1.binder_pb2_grpc import BinderServiceStub, add_BinderServiceServicer_to_server
from tests.support.binding import DENIED, Rig
from tests.support.objects import node, pod
from tests.support.stores import open_mirror

ASSUMED, WAITING = (replace(pod(name), version="1") for name in ("assumed", "waiting"))


@pytest.fixture
def serve(redis):
    """Runs `test(bind, mirror)` just after ASSUMED is committed. Returns the writes, and who is still assumed."""

    def serve(test, webhook=lambda verb, pod: None, shadow=False):
        cluster = Rig(webhook)
        cluster.put(ASSUMED, WAITING)

        async def commit_and_test(stub, mirror):
            async def bind(uid=ASSUMED.uid, seconds=30):
                try:
                    return (await stub.Bind(BindRequest(uid=uid), timeout=seconds)).outcome
                except grpc.aio.AioRpcError as error:
                    return f"{error.code().name}: {error.details()}"

            for obj in (node("a"), ASSUMED, WAITING):
                mirror.put(obj)
            await mirror.flush()
            proposal = Proposal(assumptions=[Assumed(ASSUMED.uid, "a", "1", "token", 0)])
            await mirror.store.commit(Actor("worker"), "epoch", (await mirror.store.status()).position, proposal)
            await test(bind, mirror)

        async def main():
            async with open_mirror(redis) as mirror:
                mirror.store.sleep = lambda _: asyncio.sleep(0)
                binder, server = Binder(mirror.store, "binder"), grpc.aio.server(interceptors=[StatusCodes()])
                binder.connect(Config(), cluster, None)
                add_BinderServiceServicer_to_server(Servicer(binder, shadow=shadow), server)
                address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
                await server.start()
                try:
                    async with grpc.aio.insecure_channel(address) as channel:
                        work = commit_and_test(BinderServiceStub(channel), mirror)
                        await first_to_end(work, binder.follower.run(), *binder.loops())
                finally:
                    await server.stop(0)
                return list((await Replica.load(mirror.store)).assumptions)

        still_assumed = asyncio.run(main())
        return [write.verb for write in cluster.writes if write.verb != "emit"], still_assumed

    return serve


def test_callers_share_one_bind_which_outlasts_a_caller_that_leaves(serve):
    async def test(bind, _):
        impatient, *patient = await asyncio.gather(bind(seconds=0.2), bind(), bind())
        assert impatient.startswith("DEADLINE_EXCEEDED")
        assert patient == ["bound", "bound"]

    # The assumption lasts until the watcher has seen the bind.
    assert serve(test, lambda verb, _: 0.8 if verb == "bind" else None) == (["bind"], [ASSUMED.uid])


def test_a_refused_bind_is_fenced_and_released(serve):
    async def test(bind, _):
        assert await bind() == "released"
        assert await bind() == "NOT_FOUND: no pod with this UID is assumed"

    assert serve(test, lambda verb, _: DENIED if verb == "bind" else None) == (["bind", "fence"], [])


def test_a_pod_that_cannot_be_fenced_stays_assumed(serve):
    async def test(bind, _):
        assert await bind() == "UNAVAILABLE: the pod can be neither bound nor written to; it stays assumed"

    assert serve(test, lambda *_: DENIED)[1] == [ASSUMED.uid]


def test_nothing_is_sent_for_a_pod_that_is_not_assumed_or_while_binds_are_paused(serve):
    async def test(bind, mirror):
        for uid in (WAITING.uid, "", "unknown", "\0é" * 50_000):
            assert await bind(uid) == "NOT_FOUND: no pod with this UID is assumed"
        await mirror.set_paused((BINDS,))
        assert await bind() == "UNAVAILABLE: binds are paused"

    assert serve(test) == ([], [ASSUMED.uid])


def test_nothing_is_sent_in_shadow_mode(serve):
    async def test(bind, _):
        assert await bind() == "NOT_FOUND: in shadow mode no pod is assumed"

    assert serve(test, shadow=True) == ([], [ASSUMED.uid])
