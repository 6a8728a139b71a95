"""Finished pods that count, telemetry, real load and berth's own pool."""

import pytest
from msgspec.structs import replace

from berth.model.config import Config
from berth.model.selectors import HOSTNAME
from berth.plugins.registry import build_engine
from tests.support.asking import NOW, ask, config_json, engine_with, feasible, placed, plan
from tests.support.objects import (
    apart,
    metric_json,
    node,
    node_json,
    parse,
    pod,
    pod_json,
    spread,
    telemetry_policy_json,
)

INIT = {"labels": {"app": "init"}}
COUNTS = {"annotations": {"berth.dev/count-finished": "10m"}}
OPTED_IN = {"labels": {"telemetry-policy": "cool"}, "extra": {"telemetry/scheduling": 1}}


@pytest.mark.parametrize(
    "rule", [{"affinity": apart("init")}, {"topologySpreadConstraints": [spread("init", HOSTNAME)]}]
)
@pytest.mark.parametrize("deleted", [False, True])
def test_a_pod_that_has_ended_counts_for_a_while_and_takes_no_room(rule, deleted):
    engine = engine_with(node("a"), node("b"), first := pod("first", 4, on="a", **INIT))
    if deleted:
        engine.cluster.remove_pod(first.uid, NOW)
    else:
        engine.cluster.apply(replace(first, phase="Succeeded"), NOW)
    second = pod("second", 4, **INIT, **COUNTS, **rule)
    assert feasible(engine, second, NOW + 599) == ["b"]
    assert feasible(engine, second, NOW + 601) == feasible(engine, pod("plain", 4, **INIT, **rule)) == ["a", "b"]


def test_explain_points_out_the_finished_pods_that_would_have_mattered():
    done = pod_json("done", on="a", status={"phase": "Succeeded"}, **INIT)
    objects = [node_json("a"), done, pod_json("next", affinity=apart("init", weight=100))]
    assert ask("explain", objects)["pods"][0]["finishedPods"] == ["default/done"]


def with_metric(sampled=None, **strategies):
    metric = metric_json("heat", {"a": 90, "b": 40, "c": 10}, sampled)
    return engine_with(*map(node, "abcd"), parse(metric), parse(telemetry_policy_json("cool", **strategies)))


def test_dontschedule_filters_but_not_on_a_missing_or_stale_value():
    rule = {"dontschedule": ("heat", "GreaterThan", 50)}
    assert feasible(with_metric(**rule), pod("p", **OPTED_IN)) == ["b", "c", "d"]
    assert feasible(with_metric(**rule), pod("p")) == ["a", "b", "c", "d"]
    assert feasible(with_metric("2027-01-15T07:00:00Z", **rule), pod("p", **OPTED_IN)) == ["a", "b", "c", "d"]


@pytest.mark.parametrize(("operator", "home"), [("LessThan", "c"), ("GreaterThan", "a")])
def test_scheduleonmetric_scores(operator, home):
    assert placed(plan(with_metric(scheduleonmetric=("heat", operator, 0)), [pod("p", **OPTED_IN)])) == {"p": home}


def test_the_marker_resource_is_waived_only_under_a_policy():
    assert feasible(engine_with(node("a")), pod("p", **OPTED_IN)) == []


def test_load_aware_follows_real_use_and_allows_for_pods_placed_since():
    scorers = {"plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "LoadAware"}]}}}
    use = [
        metric_json("node_cpu_usage", {"busy": 2.5, "idle": 0}),
        metric_json("node_memory_usage", {"busy": 0, "idle": 0}),
    ]
    engine = engine_with(
        node("busy", 8), node("idle", 8), pod("dozing", 3, on="idle"), *map(parse, use), config=config_json(scorers)
    )
    assert list(placed(plan(engine, [pod(f"p{i}", 1) for i in range(4)])).values()) == ["idle", "idle", "idle", "busy"]


def test_load_aware_sees_a_pod_warm_up_under_metrics_that_have_no_time():
    use = [parse(metric_json(name, {"a": 0})) for name in ("node_cpu_usage", "node_memory_usage")]
    config = config_json({"plugins": {"score": {"enabled": [{"name": "LoadAware"}]}}})
    engine = engine_with(node("a"), replace(pod("new", 2, "8Gi", on="a"), started=NOW), *use, config=config)
    scores = [engine.evaluate(pod("p", 0, 0), now).scores()["LoadAware"].item() for now in (NOW, NOW + 61, NOW)]
    assert scores == [50, 100, 50]


def test_a_pool_confines_berth_but_the_other_nodes_still_count():
    engine = build_engine(Config().confined_to("pool=ours"))
    ours = [node(f"ours-{zone}", zone=zone, labels={"pool": "ours"}) for zone in "ab"]
    engine.cluster.load([*ours, node("theirs", zone="a"), pod("x", labels={"app": "x"}, on="theirs")])
    assert feasible(engine, pod("p", affinity=apart("x", "topology.kubernetes.io/zone"))) == ["ours-b"]
