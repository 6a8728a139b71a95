"""When a worker forks for a question, and when it does not."""

import asyncio
import contextlib
import errno
import sys
from functools import partial
from unittest.mock import Mock

import pytest

from berth.model.config import Config
from berth.model.kinds import kind_name
from berth.plugins.node_volume_limits import Limits
from berth.plugins.registry import build_engine
from berth.questions.calls import Job
from berth.questions.catalogue import NODE, SIMULATE
from berth.rpc.settings import Settings
from berth.store.changes import key_of
from berth.store.engine_view import EngineView
from berth.store.link import RedisLink
from berth.store.store import Store
from berth.v1 import worker_pb2 as pb
from berth.worker.answering import Answering
from berth.worker.fork_pace import ForkPace
from tests.support.objects import claim_json, claim_volumes, local_volume_json, node, parse, pod, resource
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


def test_when_a_fork_fails_a_new_process_answers_and_the_log_says_why(redis, monkeypatch, caplog):
    async def run():
        async with worker(redis) as (_, view, answer):
            await view.follower.step()
            monkeypatch.setattr("os.fork", Mock(side_effect=OSError(errno.ENOMEM, "Cannot allocate memory")))
            return await answer(about_the_node())

    assert asyncio.run(run()) == COLD
    assert "Cannot allocate memory" in caplog.text


def test_a_quiet_worker_indexes_the_volumes_for_its_forks(monkeypatch):
    view, indexed = EngineView(None, partial(build_engine, Config())), []
    monkeypatch.setattr(Limits, "object_changed", lambda *_: indexed.append(view.engine))
    monkeypatch.setattr("berth.worker.fork_pace._MOST_CHANGES_WHEN_QUIET", 0)
    answering = Answering(view)
    view.reset(view.replica)
    claim = claim_json("data", "local")
    claim["spec"]["volumeName"] = "disk"
    limits = resource("storage.k8s.io/v1", "CSINode", "a", spec={"drivers": []})
    stored = map(parse, (claim, local_volume_json("disk", "local", "a"), limits))
    for obj in (node("a"), *stored, pod("db", on="a", volumes=claim_volumes("data"))):
        view.replica.set(kind_name(obj), key_of(obj), obj, view)
    for _ in range(2):
        answering.tidy()
    assert not indexed  # it has just been busy
    answering.tidy()
    assert indexed == [view.engine]
    assert [resident.name for resident in view.engine.cluster.pods_on("a")] == ["db"]


def waits(pace, pod_changes, questions):
    """Of a client that asks without a pause."""
    now = 100.0
    for _ in range(questions):
        yield (wait := pace.wait_seconds(now, pod_changes))
        pace.forked(now := now + wait, seconds=0.01)


def test_a_busy_worker_answers_a_few_questions_at_once_and_then_rests_between_forks():
    assert list(waits(ForkPace(), 5000, 5)) == pytest.approx([0, 0, 0, 1.5, 1.5])


def test_a_worker_rests_no_more_once_a_burst_is_over():
    pace = ForkPace()
    pace.tick(5000)
    assert any(waits(pace, 5000, 5))
    pace.tick(5000)
    assert not any(waits(pace, 5100, 5))


def test_however_many_ask_nobody_waits_for_more_than_one_rest():
    pace = ForkPace()
    for _ in range(20):
        pace.forked(100, seconds=0.01)
    assert pace.wait_seconds(100, 5000) == pytest.approx(1.5)
