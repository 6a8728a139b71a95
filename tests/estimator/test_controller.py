"""The live estimator and the watcher's part in a scale-up, on a real Redis."""

import asyncio
import time
from functools import partial
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from berth.cluster.replies import RequestOutcome
from berth.disruption.commands import Result
from berth.estimator.live import planner as live_planner
from berth.estimator.live import scale_up_controller as controller
from berth.estimator.live.resizer import Resizer
from berth.estimator.providers.provider import ProvidedGroup
from berth.model.config import parse_config
from berth.model.decision import ExtenderResults
from berth.model.reservation import Reservation
from berth.plugins.registry import build_engine
from berth.rpc.settings import Settings
from berth.store.engine_view import EngineView
from berth.store.store import Actor
from berth.telemetry import tracing
from berth.worker.planner import Planner
from tests.support.asking import config_json
from tests.support.objects import (
    GPU,
    claim_json,
    claim_volumes,
    group_json,
    node,
    parse,
    pod,
    replicas,
    resource,
    storage_class_json,
    taint,
)
from tests.support.stores import open_mirror, write
from tests.support.web import serving

GROUP = parse(group_json("a"))
ours = partial(pod, schedulerName="berth")


def member(name, age=0, **fields):
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - age))
    return node(name, zone="a", labels={"pool": "a"}, metadata={"creationTimestamp": created}, **fields)


def starting(name, **fields):
    return member(name, taints=[taint("node.kubernetes.io/not-ready")], **fields)


class Live:
    def __init__(self, mirror, config):
        self.mirror = mirror
        self.view, self.events = EngineView(mirror.store, partial(build_engine, config)), []
        self.settings = Settings(config=config)
        self.controller = self.new_controller()

    def new_controller(self, resizer=None):
        events, planner = SimpleNamespace(add=self.events.append), live_planner.Planner(self.settings, None)
        return controller.ScaleUpController(planner, self.view, Actor("estimator"), events, resizer)

    async def add(self, *objects):
        await write(self.mirror, *objects)
        await self.view.follower.step()

    async def refuse(self, *pods):
        """A worker tries the pods, and no node passes."""
        nowhere = {pod.uid: ExtenderResults(asked=frozenset()) for pod in pods}
        await Planner(self.view, "worker").decide(list(nowhere), nowhere, seconds=60)

    async def planned_nodes(self):
        assert await self.controller.round()
        return controller.PLANNED.labels("a")._value.get()

    @property
    def reserved(self):
        return {held.pod.name: held.node for held in self.view.replica.of(Reservation).values()}


@pytest.fixture
def run(redis):
    async def main(test, **fields):
        config = parse_config(config_json({"schedulerName": "berth"}, **fields))
        async with open_mirror(redis, config=config) as mirror:
            await test(Live(mirror, config))

    return lambda test, **fields: asyncio.run(main(test, **fields))


def test_a_node_that_joins_is_reserved_for_as_many_of_its_pods_as_it_really_takes(run):
    async def test(live):
        pods = replicas(2, cpu=2, extra={GPU: 1}, schedulerName="berth")
        await live.add(parse(group_json("a", extra={GPU: 2})), *pods)
        await live.refuse(*pods)
        assert await live.planned_nodes() == 1
        position = live.view.replica.position
        await live.add(starting("smaller-than-its-template", cpu=3))
        assert (live.reserved, live.view.replica.position) == ({"web-0": "smaller-than-its-template"}, position + 1)

    run(test)


def test_reservations_carry_their_allocations(run):
    async def test(live):
        first, second = (ours(name, 3, volumes=claim_volumes(name)) for name in ("first", "second"))
        storage = map(parse, [storage_class_json("c", "disk"), claim_json("first", "c"), claim_json("second", "c")])
        await live.add(GROUP, starting("here"), *storage, first, second)
        await live.refuse(first, second)
        assert await live.planned_nodes() == 1
        await live.add(starting("new"))
        reservations = live.view.replica.of(Reservation).values()
        assert {held.node: [allocation.key for allocation in held.allocations] for held in reservations} == {
            "here": ["default/first"],
            "new": [],  # the watcher cannot see which volumes others have taken meanwhile
        }

    run(test)


def test_capacity_that_is_taken_while_the_plan_is_made_is_not_reserved(run):
    async def test(live):
        pods = replicas(2, cpu=2, schedulerName="berth")
        await live.add(GROUP, starting("here"), *pods)
        await live.refuse(*pods)
        live.mirror.put(pod("theirs", 2, on="here"))
        await live.mirror.flush()  # which the estimator has yet to hear of
        await live.controller.round()
        assert live.reserved == {"web-0": "here"}

    run(test)


def test_pods_that_wait_for_a_starting_node_use_up_their_quota(run):
    async def test(live):
        queue = resource("berth.dev/v1", "Queue", "team", spec={"namespaces": ["default"], "quota": {"cpu": 4}})
        pods = replicas(3, cpu=4, schedulerName="berth")
        await live.add(GROUP, parse(queue), *pods)
        await live.refuse(*pods)
        assert await live.planned_nodes() == 1
        await live.add(starting("new"))
        assert await live.planned_nodes() == 0

    run(test)


def filtering(url):
    return [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}]


def test_a_pod_that_an_extender_rejects_everywhere_gets_one_node_and_no_second(run):
    shown = set()

    async def test(live):
        await live.add(GROUP, member("old", age=3600), picky := made_a_minute_ago("picky"))
        await live.refuse(picky)
        assert await live.planned_nodes() == 1
        await live.add(member("new"))
        assert live.reserved == {"picky": "new"}
        for _ in range(2):
            assert (await live.planned_nodes(), live.reserved) == (0, {})
            live.controller = live.new_controller()

    with serving(lambda _, body: shown.update(body["NodeNames"]) or {"NodeNames": []}) as url:
        run(test, extenders=filtering(url))
    assert shown == {"old", "new"}


def test_pods_that_an_extender_turns_away_from_their_new_node_get_another_at_once(run):
    async def test(live):
        first, second = map(made_a_minute_ago, ("first", "second"))
        await live.add(GROUP, first, second)
        await live.refuse(first, second)
        assert await live.planned_nodes() == 1
        await live.add(member("new"))
        await live.add(replace(first, node_name="new"))
        assert (await live.planned_nodes(), live.reserved) == (1, {})

    with serving(lambda *_: {"NodeNames": []}) as url:
        run(test, extenders=filtering(url))


def made_a_minute_ago(name):
    return replace(ours(name), created=time.time() - 60)


def test_a_pods_trace_shows_the_plan_once_and_the_order(run, monkeypatch):
    spans = []

    def emit(name, ids, times, attributes, root, error):
        spans.append((name, f"{ids[0]:032x}", attributes["berth.node_group"], error))

    async def groups(*_):
        return [ProvidedGroup(GROUP)]

    async def grow(*_):
        return Result(next(outcomes))

    outcomes, waiting = iter([RequestOutcome.DEFERRED, RequestOutcome.DONE]), ours("waiting")
    monkeypatch.setattr(tracing, "_exporter", SimpleNamespace(sampling_bound=2**64, emit=emit))

    async def test(live):
        provider = SimpleNamespace(groups=groups, grow=grow)
        resizer = Resizer(provider, live.view.follower, refresh_seconds=10, provision_seconds=900)
        live.controller = live.new_controller(resizer)
        await live.add(waiting)
        await resizer.refresh()
        await live.refuse(waiting)
        await live.controller.round()
        await live.controller.round()
        assert [event.reason for event in live.events] == ["ScaleUpPlanned", "TriggeredScaleUp"]

    run(test)
    trace = tracing.trace_id(waiting.uid)
    assert spans == [
        ("plan scale-up", trace, "a", ""),
        ("order nodes", trace, "a", "not resized"),
        ("order nodes", trace, "a", ""),
    ]


@pytest.mark.parametrize(("cpu", "expected"), [("3900m", [1, 0, 0]), ("1", [1, 1, 0])], ids=["a little", "by far"])
def test_buying_stops_when_new_nodes_are_smaller_than_the_template_says(run, cpu, expected):
    async def scenario(live):
        big = replace(ours("big", 4), created=time.time() - 7200)
        await live.add(GROUP, big)
        await live.refuse(big)
        planned = []
        for index in range(3):
            planned.append(await live.planned_nodes())
            await live.add(member(f"n{index}", 3600, cpu=cpu))
        assert planned == expected

    run(scenario)


def test_a_group_stays_ruled_out_when_other_pods_fill_the_node_that_an_extender_rejected(run):
    async def scenario(live):
        picky = replace(ours("picky", 3), created=time.time() - 60)
        await live.add(GROUP, picky)
        await live.refuse(picky)
        assert await live.planned_nodes() == 1
        await live.add(member("new"), replace(pod("later", 2, on="new"), created=time.time() + 5))
        assert await live.planned_nodes() == 0

    with serving(lambda *_: {"NodeNames": []}) as url:
        run(scenario, extenders=filtering(url))
