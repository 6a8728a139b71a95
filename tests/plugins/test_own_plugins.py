"""Plugins as a third party writes them."""

import numpy as np
import pytest
from msgspec.structs import replace

from berth import plugin as api
from berth.model.config import parse_config
from berth.plugins.node_number import NodeNumber
from berth.plugins.registry import build_engine
from berth.testing import Bench, node, pod
from tests.support import objects
from tests.support.asking import config_json, enabling, lookup_with, placed, plan

NODES = [node("n1"), node("n2", labels={"fast": "yes"}), node("nx")]


def test_node_number():
    bench = Bench(NodeNumber, NODES)
    assert bench.scores(pod("p2")) == {"n1": 0, "n2": 100, "nx": 0}
    assert bench.scores(pod("px")) == {"n1": 0, "n2": 0, "nx": 0}


class OneByOne(api.NodeFilter):
    def filter(self, pod, node, cycle):
        return None if "fast" in node.labels else "node(s) were slow"


class AllAtOnce(api.Filter):
    def filter(self, cycle):
        return api.Verdict.allow(cycle.nodes.topology("fast").labelled, "node(s) were slow")


class ByShape(api.ShapeFilter):
    def filter(self, shape, nodes):
        return api.Verdict.reject(nodes.where(lambda node: "fast" not in node.labels), "node(s) were slow")


class WithAnOddMask(api.Filter):
    def filter(self, cycle):
        return api.Verdict.allow(np.array([0, 9, 2, 9, 0], np.uint8).view(bool)[::2], "node(s) were slow")


@pytest.mark.parametrize("plugin", [OneByOne, AllAtOnce, ByShape, WithAnOddMask])
def test_each_way_to_filter(plugin):
    answer = Bench(plugin, NODES).explain(pod("p"))
    assert answer["feasible"] == ["n2"]
    assert answer["rejected"]["n1"] == {"plugin": plugin.__name__, "reasons": ["node(s) were slow"]}


def test_arguments_and_normalising():
    class Longest(api.Score, api.NormalizeScore):
        class Args(api.Args, frozen=True):
            top_score: int

        def score(self, cycle, feasible):
            return [1000 * len(node.labels) for node in cycle.nodes]

        def normalize(self, cycle, scores, feasible):
            return scores * self.args.top_score / scores[feasible].max()

    assert Bench(Longest, NODES, {"topScore": 50}).scores(pod("p")) == {"n1": 25, "n2": 50, "nx": 25}


def failing(point, method, result=None):
    def fail(self, *arguments):
        subject = arguments[0].pod if isinstance(arguments[0], api.Cycle) else arguments[0]
        return 1 / 0 if subject.name == "bad" else result

    return type("Flaky", (point,), {method: fail})


@pytest.mark.parametrize(
    "plugin",
    [
        failing(api.PreEnqueue, "pre_enqueue"),
        failing(api.PreFilter, "pre_filter"),
        failing(api.NodeFilter, "filter"),
        failing(api.PreScore, "pre_score"),
        failing(api.NodeScore, "score", 1),
        failing(api.Reserve, "reserve", ()),
        failing(api.Permit, "permit"),
    ],
)
def test_a_plugin_that_raises_fails_only_that_pod(plugin):
    answer = Bench(plugin, NODES).simulate([pod("bad"), pod("good")])
    assert [placement["pod"] for placement in answer["placements"]] == ["default/good"]
    assert answer["unschedulable"][0]["message"] == "plugin Flaky failed: ZeroDivisionError: division by zero"


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (failing(api.NodeScore, "score", 300), "between 0 and 100, not 300"),
        (failing(api.NodeFilter, "filter", True), "a reason or None, not bool"),
        (failing(api.Filter, "filter"), "must return a Verdict"),
        (failing(api.Reserve, "reserve", [api.Allocation("Flaky", 7)]), "is not an Allocation of strings"),
        (failing(api.Permit, "permit", "not today"), "Flaky: not today"),
        (failing(api.PreFilter, "pre_filter", "never"), "0/3 nodes are available: never."),
    ],
)
def test_what_a_plugin_returns_is_checked_and_told(plugin, message):
    assert message in Bench(plugin, NODES).simulate([pod("p")])["unschedulable"][0]["message"]


def test_a_pod_that_cannot_be_sorted_fails_alone():
    class Ranked(api.QueueSort):
        def sort_key(self, pod):
            return int(pod.labels["rank"])

    config = parse_config(
        config_json({"plugins": {"queueSort": {"enabled": [{"name": "Ranked"}], "disabled": [{"name": "*"}]}}})
    )
    engine = build_engine(config, lookup_with("Ranked", Ranked))
    engine.cluster.apply(objects.node("a"))
    decisions = plan(engine, [objects.pod("odd"), *(objects.pod(name, 4, labels={"rank": name}) for name in "21")])
    assert (placed(decisions), decisions["odd"].message) == ({"1": "a"}, "plugin Ranked failed: KeyError: 'rank'")


def test_holds_are_seen_by_the_next_pod():
    class Licence(api.PreFilter, api.Reserve):
        def pre_filter(self, cycle):
            return "no licence is free" if len(cycle.cluster.holds.get((self.name, "seat"), ())) >= 2 else None

        def reserve(self, cycle, node):
            return [api.Hold(self.name, "seat")]

    assert len(Bench(Licence, NODES).simulate([pod(f"p{i}") for i in range(5)])["placements"]) == 2


def engine_using(plugin):
    config = parse_config(enabling(plugin.__name__))
    engine = build_engine(config, lookup_with(plugin.__name__, plugin))
    engine.cluster.load([objects.node("a"), objects.node("b")])
    return engine


def test_a_refusal_by_a_shape_filters_pre_filter_is_not_given_to_the_next_pod():
    class Licensed(api.PreFilter, api.ShapeFilter):
        def pre_filter(self, cycle):
            return None if "licence" in cycle.pod.labels else "no licence"

        def filter(self, shape, nodes):
            return api.Verdict.everywhere()

    pods = [objects.pod("without"), objects.pod("with", labels={"licence": "yes"})]
    assert list(placed(plan(engine_using(Licensed), pods))) == ["with"]


class Devices(api.Reserve):
    def reserve(self, cycle, node):
        free = (key for key in (f"{node}/0", f"{node}/1") if (self.name, key) not in cycle.cluster.allocations)
        return [api.Allocation(self.name, next(free))]


def devices_given(engine):
    return {key: [owner.pod.name for owner in by.values()] for (_, key), by in engine.cluster.allocations.items()}


def test_adoption_leaves_recorded_allocations_and_other_schedulers_pods_alone():
    engine = engine_using(Devices)
    old, new = (objects.pod(name, on="a", schedulerName="berth") for name in ("old", "recorded"))
    engine.cluster.load_pods(
        [old, objects.pod("theirs", on="b"), replace(new, allocations=(api.Allocation("Devices", "a/0"),))]
    )
    assert devices_given(engine) == {"a/0": ["recorded"], "a/1": ["old"]}


def test_a_pod_that_is_bound_elsewhere_than_it_was_assumed_is_adopted_there():
    engine = engine_using(Devices)
    assert placed(plan(engine, [objects.pod("p", schedulerName="berth")])) == {"p": "a"}
    engine.cluster.apply(objects.pod("p", on="b", schedulerName="berth"))
    assert devices_given(engine) == {"b/0": ["p"]}


def test_a_failed_adoption_is_told():
    engine = engine_using(Devices)
    engine.cluster.load_pods(objects.replicas(3, on="aaa", schedulerName="berth"))
    assert "default/web-2 count without allocations: plugin Devices failed" in engine.adoption.failures["Devices"]
