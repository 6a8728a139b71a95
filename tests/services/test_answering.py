"""When a worker forks for a question, and when it does not."""

import asyncio
import contextlib
import sys
from functools import partial

import pytest

from berth.model.config import Config
from berth.plugins.registry import build_engine
from berth.questions.calls import Job
from berth.questions.catalogue import NODE, SIMULATE
from berth.rpc.settings import Settings
from berth.store.engine_view import EngineView
from berth.store.link import RedisLink
from berth.store.store import Store
from berth.v1 import worker_pb2 as pb
from berth.worker.answering import Answering, rest_seconds
from tests.support.objects import node, pod
from tests.support.stores import open_mirror

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

COLD = b"from a new process"


@pytest.fixture(autouse=True)
def no_new_process(monkeypatch):
    monkeypatch.setattr("berth.worker.answering.in_a_new_process", lambda _: asyncio.sleep(0, COLD))
    monkeypatch.setattr("berth.worker.answering._CATCH_UP_SECONDS", 60)
    monkeypatch.setattr("os.nice", lambda _: 0)


@contextlib.asynccontextmanager
async def worker(redis):
    """With the node a. It follows the log only when it is told to."""
    async with open_mirror(redis) as mirror, contextlib.aclosing(Store(RedisLink(redis.url), "test")) as store:
        mirror.put(node("a"))
        await mirror.flush()
        view = EngineView(store, partial(build_engine, Config()))
        yield mirror, view, Answering(view).answer


def about_the_node(**subject):
    return Job(NODE, pb.NodeRequest(name="a", subject=subject), pb.NodeResponse, Settings(), None)


def pods_in(outcome):
    return [on_node.pod for on_node in pb.NodeResponse.FromString(outcome.removeprefix(b"OK\n")).pods]


def test_a_worker_that_is_behind_catches_up_first(redis):
    async def run():
        async with worker(redis) as (mirror, view, answer):
            await view.follower.step()
            mirror.put(pod("new", on="a"))
            await mirror.flush()
            asked = asyncio.create_task(answer(about_the_node()))
            await asyncio.sleep(0.05)
            await view.follower.step()
            return await asked

    assert pods_in(asyncio.run(run())) == ["default/new"]


def test_a_plan_that_is_on_trial_is_no_part_of_an_answer(redis):
    async def run():
        async with worker(redis) as (_, view, answer):
            await view.follower.step()
            async with view.follower.lock:  # as while a commit is in flight
                with view.engine.cluster.what_if():
                    view.engine.cluster.assume(pod("planned"), "a")
                    asked = asyncio.create_task(answer(about_the_node()))
                    await asyncio.sleep(0.05)
            return await asked

    assert pods_in(asyncio.run(run())) == []


def test_what_the_workers_engine_cannot_answer_goes_to_a_new_process(redis):
    simulation = Job(SIMULATE, pb.SimulateRequest(), pb.SimulateResponse, Settings(), None)
    others = about_the_node(isolated=True), about_the_node(objects={"manifests": "{}"}), simulation

    async def run():
        async with worker(redis) as (_, view, answer):
            while_loading = await answer(about_the_node())
            await view.follower.step()
            return {while_loading, *[await answer(job) for job in others]}

    assert asyncio.run(run()) == {COLD}


def test_only_a_busy_worker_rests_between_forks():
    assert rest_seconds(fork_seconds=0.01, since=0.05, pod_changes=500) == pytest.approx(0.95)
    assert rest_seconds(fork_seconds=0.01, since=0.05, pod_changes=5) == 0
    assert rest_seconds(fork_seconds=0.01, since=1.5, pod_changes=50_000) == 0
