"""The live estimator's loops with a real Redis and an externalgrpc provider. The API server is played here."""

import asyncio
import itertools
import math
import time
from functools import partial
from types import SimpleNamespace

import click
import grpc
import pytest
from msgspec.structs import replace

from berth.cli.platform_options import platform_options, settings_from
from berth.cluster.replies import Reply, RequestOutcome
from berth.disruption.commands import Remove
from berth.estimator.live.drains import Drains
from berth.estimator.live.head_start import HeadStart
from berth.estimator.live.nodes import LiveNodes
from berth.estimator.live.planner import Planner
from berth.estimator.live.resizer import Resizer
from berth.estimator.live.scale_down_controller import SAVED, ScaleDownController
from berth.estimator.live.scale_up_controller import ScaleUpController
from berth.estimator.providers import externalgrpc_pb2 as pb
from berth.estimator.providers.external_grpc import ExternalGrpc
from berth.model.controls import Controls
from berth.model.draining import OWNER_ANNOTATION, Mark, mark_of
from berth.model.errors import BadInput
from berth.model.node import Node
from berth.model.reservation import Reservation, replacement_name
from berth.plugins.registry import build_engine
from berth.rpc.settings import Settings
from berth.rpc.transport import provider_channel
from berth.store.engine_view import EngineView
from berth.store.leadership import first_to_end
from berth.store.store import Actor
from berth.worker.planner import Planner as Worker
from tests.support.cloud import CREATING, DELETING, OUT_OF_STOCK, Cloud, Group
from tests.support.fragments import MAKE_ROOM
from tests.support.objects import group_json, node_json, parse, pod, replicas
from tests.support.platform import written
from tests.support.stores import open_mirror, write

OK = Reply.of(200, b"")
ours = partial(replicas, schedulerName="berth")


class Bench:
    def __init__(self, mirror, cloud, channel, settings):
        self.cloud, self.settings, self.evicted, self.reasons = cloud, settings, [], []
        self.mirror = mirror
        self.view, self._numbers = EngineView(mirror.store, partial(build_engine, settings.config)), itertools.count()
        loop, actor = asyncio.get_running_loop(), Actor("estimator")
        cloud.join = lambda node: loop.call_soon_threadsafe(self.mirror.put, replace(parse(node), created=time.time()))
        cloud.leave = lambda name: loop.call_soon_threadsafe(self.mirror.remove, "Node", name)
        self.provider, planner = ExternalGrpc(channel), Planner(settings, None)
        timing = {"refresh_seconds": 0, "provision_seconds": settings.provision_seconds}
        self.resizer = Resizer(self.provider, self.view.follower, **timing) if settings.provider else None
        events = SimpleNamespace(add=lambda event: self.reasons.append(event.reason))
        self.drains = Drains(settings, self.view, actor, self, self, events, self.resizer)
        self.shrinking = ScaleDownController(settings, planner, self.view, actor, self.drains, self.resizer)
        head_start = HeadStart(planner, settings.plan_seconds) if settings.evict else None
        self.growing = ScaleUpController(planner, self.view, actor, events, self.resizer, head_start=head_start)
        self.unwatched = {}  # by node: pods that the store has not heard of

    async def pods_on(self, name):
        return self.unwatched.pop(name, {})

    async def change_mark(self, name, old, new):
        marked = {"taints": (new.taint,), "annotations": {OWNER_ANNOTATION: "default"}} if new else {"taints": ()}
        if node := self.mirror.known.of(Node).get(name):
            self.mirror.put(replace(node, **marked))
        return OK

    async def emit(self, name, reason, note, warning):
        self.reasons.append(reason)

    async def evict(self, pod, dry_run):
        target = self.view.replica.of(Reservation)[replacement_name(pod)].node
        self.evicted.append(pod.name)
        self.mirror.remove("Pod", pod.uid)
        self.mirror.remove("Reservation", replacement_name(pod))
        self.mirror.put(replace(pod, uid=f"new-{next(self._numbers)}", node_name=target))
        return OK

    async def remove(self, name):
        return await LiveNodes(self.view, self, self.resizer).perform(Remove(name))

    async def add(self, *objects):
        await asyncio.sleep(0)
        await write(self.mirror, *objects)
        await self.view.follower.step()

    async def refuse(self, *pods):
        await self.add(*pods)
        await Worker(self.view, "worker").decide([pod.uid for pod in pods], {}, seconds=60)

    async def grow(self, rounds):
        for _ in range(rounds):
            await self.resizer.refresh()
            await self.growing.round()
            await self.add()

    async def shrink(self, until):
        async def watch():
            while not until():
                await self.add()
                if self.resizer:
                    await self.resizer.refresh()
                await asyncio.sleep(0.01)

        async with asyncio.timeout(30):
            await first_to_end(watch(), self.drains.run(), self.shrinking.run())

    async def shrink_in_vain(self):
        """For long enough that a step would have begun."""
        plan, plans = self.shrinking._plan, []

        async def noted():
            plans.append(time.time())
            return await plan()

        self.shrinking._plan = noted
        await self.shrink(lambda: len(plans) > 3 and plans[-2] > plans[1] + 2 * self.settings.scale_down_after_seconds)
        assert "ScaleDown" not in self.reasons

    @property
    def marks(self):
        return {name: mark_of(node) for name, node in self.view.replica.of(Node).items()}


@pytest.fixture
def run(redis, monkeypatch):
    for module in ("disruption.executor", "estimator.live.drains"):
        monkeypatch.setattr(f"berth.{module}._LOOK_SECONDS", 0.01)

    async def main(test, groups, cloud_class=Cloud, **settings):
        defaults = {"provider": "externalgrpc", "plan_seconds": 0.01, "scale_down_after_seconds": 0.05}
        settings = Settings(**defaults | settings)
        with cloud_class(groups) as cloud:
            async with (
                open_mirror(redis, config=settings.config) as mirror,
                provider_channel(cloud.address, None) as channel,
            ):
                await test(Bench(mirror, cloud, channel, settings))

    return lambda *arguments, **settings: asyncio.run(main(*arguments, **settings))


@pytest.mark.parametrize(
    ("failing", "cancellation"),
    [
        ({"refusal": grpc.StatusCode.RESOURCE_EXHAUSTED}, []),
        ({"refusal": grpc.StatusCode.UNAVAILABLE}, []),
        ({"new": OUT_OF_STOCK}, [("delete", "cheap", 2)]),
        ({"new": CREATING}, [("delete", "cheap", 2)]),
        ({"new": None}, [("decrease", "cheap", -2)]),
    ],
)
def test_a_group_that_fails_backs_off_and_the_next_cheapest_is_used(run, failing, cancellation):
    async def test(bench):
        await bench.refuse(*ours(2, cpu=3))
        await bench.grow(5)
        assert bench.cloud.calls == [("increase", "cheap", 2), *cancellation, ("increase", "next", 2)]
        assert bench.cloud.groups["cheap"].target_size == 0

    run(test, {"dear": Group(price=3), "cheap": Group(**failing), "next": Group(price=2)}, provision_seconds=0)


def test_nodes_on_their_way_are_not_ordered_again_and_a_pause_stops_orders(run):
    async def test(bench):
        await bench.add(Controls(paused=("scaling",)))
        await bench.refuse(*ours(2, cpu=3))
        await bench.grow(1)
        assert bench.cloud.calls == []
        await bench.add(Controls())
        await bench.grow(1)
        outdated = bench.resizer.views["slow"]
        assert (await bench.resizer.order(outdated, 2)).outcome is RequestOutcome.DEFERRED
        await bench.grow(2)
        assert bench.cloud.calls == [("increase", "slow", 2)]

    run(test, {"slow": Group(new=CREATING)})


def test_a_node_group_describes_the_providers_and_one_that_it_lacks_is_not_planned_with(run, tmp_path):
    async def test(bench):
        await bench.refuse(*ours(1, cpu=3))
        await bench.grow(1)
        assert bench.cloud.calls == [("increase", "b", 1)]

    groups = written(tmp_path / "groups.json", [group_json("b", price=0.5), group_json("elsewhere", price=0.1)])
    run(test, {"a": Group(price=1), "b": Group(price=2)}, node_groups=groups)


def test_a_machine_that_is_being_deleted_is_neither_deleted_again_nor_given_back_nor_counted_on(run):
    async def test(bench):
        bench.cloud.add("a")
        await bench.add()
        group, node = bench.cloud.groups["a"], bench.view.replica.of(Node)["a-0"]
        await bench.resizer.refresh()
        assert (await bench.resizer.withdraw(node)).ok
        group.instances["cloud://a-0"], group.target_size, group.new = DELETING, 0, CREATING
        assert (await bench.remove(node.name)).ok
        assert not (await bench.resizer.withdraw(node)).ok
        await bench.add(replace(node, cordoned=True))
        await bench.refuse(*ours(1, cpu=3))
        await bench.grow(3)
        assert bench.cloud.calls == [("increase", "a", 1)]

    run(test, {"a": Group()})


def test_the_provider_is_not_asked_in_a_pause_or_while_the_api_server_has_a_pod_on_the_node(run):
    async def test(bench):
        bench.cloud.add("a")
        await bench.add(Controls(paused=("scaling",)))
        assert "paused" in (await bench.remove("a-0")).why
        await bench.add(Controls())
        bench.unwatched["a-0"] = {"uid": "default/late"}
        assert ((await bench.remove("a-0")).why, bench.cloud.calls) == ("default/late is on it", [])
        assert (await bench.remove("a-0")).ok

    run(test, {"a": Group()})


@pytest.mark.parametrize(
    ("has_the_strategy", "paused", "waits"), [(True, (), True), (False, (), False), (True, ("evictions",), False)]
)
def test_the_rebalancer_gets_a_head_start_for_a_pod_that_moves_would_help(
    run, tmp_path, monkeypatch, has_the_strategy, paused, waits
):
    async def test(bench):
        bench.cloud.add("a", 2)
        await bench.add(Controls(paused=paused), *ours(2, cpu=2, on=["a-0", "a-1"]))
        await bench.refuse(pod("big", 3, schedulerName="berth"))
        await bench.grow(2)
        assert bench.cloud.calls == ([] if waits else [("increase", "a", 1)])
        monkeypatch.setattr("berth.estimator.live.head_start.time", SimpleNamespace(monotonic=lambda: math.inf))
        await bench.grow(1)
        assert bench.cloud.calls == [("increase", "a", 1)]

    policy = written(tmp_path / "policy.json", MAKE_ROOM if has_the_strategy else MAKE_ROOM | {"profiles": []})
    run(test, {"a": Group()}, policy=policy, evict=True, plan_seconds=600)


class Sparse(Cloud):
    """An older provider that knows no prices, has a template only for `old`, and cannot read `broken`."""

    def NodeGroupTemplateNodeInfo(self, request, context):
        if request.id != "old":
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "")
        return pb.NodeGroupTemplateNodeInfoResponse(
            node_info=super().NodeGroupTemplateNodeInfo(request, context).node_bytes
        )

    def PricingNodePrice(self, request, context):
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "")

    def NodeGroupNodes(self, request, context):
        if request.id == "broken":
            context.abort(grpc.StatusCode.INTERNAL, "throttled")
        return super().NodeGroupNodes(request, context)


def test_a_provider_may_lack_the_optional_calls_fail_for_one_group_or_be_down(run):
    async def test(bench):
        bench.cloud.add("plain")
        bench.cloud.add("broken")
        await bench.refuse(*ours(3, cpu=7))
        await bench.grow(1)
        assert bench.cloud.calls == [("increase", "plain", 2)], "its member is its template"
        assert bench.resizer.views["old"].provided.template.allocatable["cpu"] == 4000
        unknown = bench.view.replica.of(Node)["broken-1"]
        assert (await bench.resizer.withdraw(unknown)).outcome is RequestOutcome.DEFERRED
        bench.cloud.__exit__()
        await bench.resizer.refresh()
        assert not bench.resizer.may_resize

    run(test, {"old": Group(), "plain": Group(cpu=8), "broken": Group()}, cloud_class=Sparse)


async def two_half_empty_nodes_and_an_empty_one(bench):
    bench.cloud.add("big", 3)
    await bench.add(*ours(2, cpu=1, on=["big-0", "big-1"]))


BIG_AND_SMALL = {"big": {"cpu": 16, "price": 4}, "small": {"cpu": 4, "price": 1}}


@pytest.mark.parametrize(
    ("mode", "sizes", "evictions"), [("empty", [2, 0], 0), ("consolidate", [1, 0], 1), ("replace", [0, 1], 2)]
)
def test_each_mode_goes_as_far_as_it_says(run, mode, sizes, evictions):
    groups = {name: Group(**fields) for name, fields in BIG_AND_SMALL.items()}

    async def test(bench):
        await two_half_empty_nodes_and_an_empty_one(bench)
        await bench.shrink(lambda: [sum(name.startswith(group) for name in bench.marks) for group in groups] == sizes)
        bench.reasons.clear()
        await bench.shrink_in_vain()
        assert (len(bench.evicted), any(bench.marks.values())) == (evictions, False)

    run(test, groups, scale_down=mode)


@pytest.mark.parametrize(("price", "saving"), [(0.95, 0), (0.8, 0.2)])
def test_a_node_is_replaced_only_by_one_that_is_clearly_cheaper(run, price, saving):
    async def test(bench):
        bench.cloud.add("old")
        await bench.add(*ours(1, cpu=1, on=["old-0"]))
        before = SAVED._value.get()
        await (bench.shrink(lambda: SAVED._value.get() > before) if saving else bench.shrink_in_vain())
        assert SAVED._value.get() - before == pytest.approx(saving)

    run(test, {"old": Group(price=1), "new": Group(price=price)}, scale_down="replace")


def test_a_successor_leaves_alone_a_workload_that_was_moved_in_vain(run):
    async def test(bench):
        bench.cloud.add("big", 2)
        await bench.add(*(pods := ours(2, cpu=1, on=["big-0", "big-1"])))
        earlier = ScaleDownController(bench.settings, None, bench.view, Actor("estimator"), None, None)
        for _ in range(3):
            attempt = earlier._cooldowns.begin([], pods, pods, time.time())
            earlier._cooldowns.end(attempt, time.time(), "it did not get ready", has_disrupted=True)
        await earlier._kept_nodes()
        await bench.shrink_in_vain()

    run(test, {"big": Group(cpu=16)}, scale_down="consolidate")


@pytest.mark.parametrize(("mode", "paused"), [("plan", ()), ("consolidate", ("scaling",))])
def test_nothing_is_touched_in_a_pause_or_for_a_plan_alone(run, mode, paused):
    async def test(bench):
        await two_half_empty_nodes_and_an_empty_one(bench)
        await bench.add(Controls(paused=paused))
        await bench.shrink_in_vain()

    run(test, {"big": Group(cpu=16)}, scale_down=mode)


def test_without_a_provider_it_only_drains_and_takes_its_taint_off_when_it_stops(run):
    async def test(bench):
        await two_half_empty_nodes_and_an_empty_one(bench)
        await bench.shrink(lambda: bench.evicted and not bench.drains.under_way)
        assert (sorted(bench.marks.values(), key=bool), bench.cloud.calls) == ([None, None, Mark.DRAINING], [])
        assert bench.marks["big-2"] is None
        await bench.add()
        assert not any(bench.marks.values())

    run(test, {"big": Group(cpu=16)}, provider="", scale_down="consolidate")


def test_it_finishes_a_removal_and_undoes_a_drain_that_it_finds_but_not_another_berths(run):
    async def test(bench):
        bench.cloud.add("a", 3)
        await bench.add()
        for name, mark in (("a-0", Mark.REMOVING), ("a-1", Mark.DRAINING), ("a-2", Mark.DRAINING)):
            await bench.change_mark(name, None, mark)
        await bench.add(replace(bench.mirror.known.of(Node)["a-2"], annotations={OWNER_ANNOTATION: "another"}))
        await bench.shrink(lambda: bench.marks == {"a-1": None, "a-2": Mark.DRAINING})
        assert bench.cloud.calls == [("delete", "a", 1)]

    run(test, {"a": Group()}, scale_down="plan")


def test_nodes_that_were_bought_in_vain_are_not_removed_only_to_be_bought_again(run):
    async def test(bench):
        await bench.refuse(replace(pod("big", 4, schedulerName="berth"), created=time.time() - 60))
        await bench.resizer.refresh()
        join = bench.cloud.join
        smaller = node_json("", cpu=3)["status"]
        bench.cloud.join = lambda node: join(node | {"status": smaller})
        await bench.grow(4)
        bought = list(bench.cloud.calls)
        assert bought
        await bench.shrink(lambda: bench.shrinking._cooldowns.kept(bench.marks, [], time.time()))
        await bench.grow(2)
        assert [call for call in bench.cloud.calls if call[0] == "increase"] == bought

    run(test, {"a": Group()}, scale_down="empty")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--scale-down consolidate", "--scale-down needs a cluster"),
        ("--in-cluster --shadow --scale-down plan", "cannot go with --shadow"),
        ("--in-cluster --scale-down replace", "--scale-down replace needs a --provider"),
        ("--in-cluster --provider externalgrpc", "needs --provider-address"),
        ("--in-cluster --provider cluster-api --provider-address a:1", "are for --provider externalgrpc"),
    ],
)
def test_flags_that_do_not_go_together_are_named(flags, complaint):
    check = click.command()(platform_options(lambda **given: settings_from(given, evaluating=False)))
    with pytest.raises(BadInput, match=complaint):
        check.main(flags.split(), standalone_mode=False)
