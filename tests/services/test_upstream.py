"""The gateway's calls to a service that dies, hangs or is only slow."""

import asyncio

import grpc
import pytest

from berth.gateway import upstream
from berth.gateway.access import Denied
from berth.model.errors import Unavailable
from berth.questions.calls import QuestionCalls
from berth.questions.catalogue import STATUS
from berth.rpc import transport
from berth.rpc.errors import StatusCodes
from berth.rpc.settings import Settings
from berth.v1.worker_pb2 import StatusRequest, StatusResponse
from tests.support.relay import Relay


def call(*attempts, can_repeat=True, on_response=lambda relay: None):
    """The responses of a worker that behaves at each attempt as given."""
    behaviours = iter(attempts)

    async def main():
        async def handle(request, context):
            await next(behaviours)(context, relay)

        server = transport.new_server([StatusCodes()])
        methods = {"Call": grpc.unary_stream_rpc_method_handler(handle)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Test", methods)])
        with Relay(server.add_insecure_port("127.0.0.1:0")) as relay:
            await server.start()
            try:
                async with transport.impatient_channel(f"127.0.0.1:{relay.port}", None) as channel, asyncio.timeout(30):
                    worker, responses = upstream.Upstream("worker", channel), []
                    async for response in worker.responses("/Test/Call", b"", can_repeat=can_repeat):
                        responses.append(response)
                        on_response(relay)
                    return responses
            finally:
                await server.stop(None)

    return asyncio.run(main())


async def answers(context, relay):
    await context.write(b"answer")


async def is_stuck(context, relay):
    await asyncio.Event().wait()


async def dies(context, relay):
    relay.hang_up()
    await is_stuck(context, relay)


def test_a_question_whose_worker_dies_is_asked_again_but_only_once():
    assert call(dies, answers) == [b"answer"]
    with pytest.raises(Denied, match=r"^the worker does not answer$"):
        call(dies, dies, answers)


def test_a_change_is_not_repeated():
    with pytest.raises(Denied, match="may have taken effect"):
        call(dies, answers, can_repeat=False)


def test_a_stream_that_has_begun_is_not_repeated():
    async def begins(context, relay):
        await context.write(b"part")
        await is_stuck(context, relay)

    with pytest.raises(Denied, match="in the middle of its answer"):
        call(begins, answers, on_response=Relay.hang_up)


def test_a_worker_that_fails_its_pings_is_given_up(monkeypatch):
    async def freezes(context, relay):
        relay.go_silent()
        await is_stuck(context, relay)

    monkeypatch.setattr(transport, "_PING_MS", 100)
    monkeypatch.setattr(transport, "_SILENCE_MS", 500)
    monkeypatch.setattr(upstream, "_ACKNOWLEDGE_SECONDS", 60)
    assert call(freezes, answers) == [b"answer"]


def test_only_the_acknowledgement_has_a_deadline(monkeypatch):
    async def slow_outcome(job):
        await asyncio.sleep(0.7)
        return b"OK\n"

    async def is_slow(context, relay):
        await QuestionCalls(Settings(), slow_outcome).ask(STATUS, StatusRequest(), StatusResponse, context)
        await answers(context, relay)

    monkeypatch.setattr(upstream, "_ACKNOWLEDGE_SECONDS", 0.5)
    assert call(is_stuck, is_slow) == [b"answer"]


def test_a_services_own_unavailable_is_passed_on():
    async def lacks_redis(context, relay):
        raise Unavailable("Redis does not answer")

    with pytest.raises(grpc.aio.AioRpcError) as raised:
        call(lacks_redis, answers)
    assert (raised.value.code(), raised.value.details()) == (grpc.StatusCode.UNAVAILABLE, "Redis does not answer")
