"""The estimator is bound by all that binds the scheduler: Reserve, Permit, quotas, extenders and outages."""

import pytest

from berth import plugin as api
from berth.model.outage import Outage
from berth.model.pod import Allocation
from berth.model.selectors import HOSTNAME
from berth.plugins import catalogue
from tests.support.asking import ask, config_json, enabling, homes
from tests.support.commands import snapshot_json
from tests.support.objects import (
    apart,
    claim_json,
    claim_volumes,
    gang,
    group_json,
    node_json,
    pod_json,
    replicas_json,
    resource,
    spread,
    storage_class_json,
    workload_json,
)
from tests.support.web import serving


def wants_device(pod):
    return pod.labels.get("app") == "device"


def has_device_pod(cycle, node):
    return any(map(wants_device, cycle.cluster.pods_on(node)))


class ByReserve(api.Reserve):
    def reserve(self, cycle, node):
        if wants_device(cycle.pod) and has_device_pod(cycle, node):
            raise RuntimeError("the device is taken")
        return ()


class ByPermit(api.Permit):
    def permit(self, cycle, node):
        return "the device is taken" if wants_device(cycle.pod) and has_device_pod(cycle, node) else None


class ByAllocations(api.NodeFilter, api.Reserve):
    def filter(self, pod, node, cycle):
        return "the device is taken" if wants_device(pod) and (self.name, node.name) in cycle.cluster.holds else None

    def reserve(self, cycle, node):
        return [Allocation(self.name, node)] if wants_device(cycle.pod) else []


@pytest.fixture(params=[ByReserve, ByPermit, ByAllocations])
def one_device_a_node(request, monkeypatch):
    monkeypatch.setattr(catalogue, "_from_entry_point", lambda name: request.param)
    return enabling(request.param.__name__)


def member(name, **fields):
    return node_json(name, zone="a", labels={"pool": "a"}, **fields)


def added(answer):
    return {increase["group"]: increase["add"] for increase in answer["scaleUp"]}


def drains(objects, config=None, **question):
    answer = ask("estimate", [group_json("a"), *objects], config, scale_down=True, **question)
    return {drain["node"]: [move["to"] for move in drain["moves"]] for drain in answer["scaleDown"]}


def test_scale_down_leaves_each_device_pod_a_node_of_its_own(one_device_a_node):
    cluster = [*map(member, "xyz"), *replicas_json(3, "device", on=["x", "y", "z"])]
    assert len(drains(cluster)) == 2
    assert drains(cluster, one_device_a_node) == {}


def test_scale_down_passes_over_a_fuller_node_whose_device_is_taken(one_device_a_node):
    pods = [*replicas_json(2, "device", on=["x", "y"]), pod_json("large", 3, on="y"), pod_json("small", 1, on="z")]
    assert drains([*map(member, "xyz"), *pods], one_device_a_node) == {"x": ["z"]}


@pytest.mark.parametrize("rules", [{}, {"topologySpreadConstraints": [spread("device")]}, gang("g", 12)])
def test_a_scale_up_buys_the_cheapest_node_for_each_device_pod(one_device_a_node, rules):
    groups = [group_json("small", 2, price=1), group_json("large", 16, price=3)]
    answer = ask("estimate", [*groups, *replicas_json(12, "device", cpu=1, **rules)], one_device_a_node)
    assert (added(answer), len(set(homes(answer).values())), answer["unschedulable"]) == ({"small": 12}, 12, [])


def test_a_scale_up_uses_free_devices_and_stays_within_its_limits(one_device_a_node):
    cluster = [group_json("a", most=4), *map(member, "xy"), *replicas_json(6, "device", on=["x"] + [None] * 5)]
    answer = ask("estimate", cluster, one_device_a_node)
    assert sorted(homes(answer).values()) == ["a-new-0", "a-new-1", "y"]
    assert added(ask("estimate", cluster, one_device_a_node, limits={"cpu": 12})) == {"a": 1}


def test_nothing_is_bought_if_a_daemon_takes_the_device(one_device_a_node):
    objects = [group_json("a"), workload_json("DaemonSet", "device"), *replicas_json(2, "device")]
    assert added(ask("estimate", objects, one_device_a_node)) == {}


def queue(cpu):
    return resource("berth.dev/v1", "Queue", "team", spec={"namespaces": ["default"], "quota": {"cpu": cpu}})


def test_only_pods_within_their_quota_are_bought_for():
    objects = [group_json("small", 2, price=1), group_json("large", 16, price=3), *replicas_json(8, cpu=2)]
    assert added(ask("estimate", [*objects, queue(1)])) == {}
    answer = ask("estimate", [*objects, queue(2)])
    assert (added(answer), [pod["reason"] for pod in answer["unschedulable"]]) == ({"small": 1}, ["OverQuota"] * 7)


def test_a_node_stays_if_a_quota_would_hold_back_its_pods_replacement():
    cluster = [*map(member, "xy"), *replicas_json(2, cpu=1, on=["x", "y"])]
    assert (drains([*cluster, queue(2)]), drains([*cluster, queue(1)])) == ({"x": ["y"]}, {})


def test_a_node_stays_while_its_pods_need_a_kind_that_cannot_be_read():
    storage = [storage_class_json("c", "disk"), claim_json("data", "c")]
    pods = [*replicas_json(1, on=["x"], volumes=claim_volumes("data")), pod_json("bare", on="y")]
    cluster, outage = [*map(member, "xy"), *storage, *pods], Outage(name="csinodes", kind="AttachLimits", why="403")
    assert drains(cluster) == {"x": ["y"]}
    assert drains([*cluster, snapshot_json(outage)]) == {}


@pytest.mark.parametrize("guard", [pod_json("guard", on="x", affinity=apart("shunned", "pool")), None])
def test_pods_that_differ_only_in_labels_get_their_own_reasons(guard):
    guard = guard or workload_json("DaemonSet", "guard", pod_json("", affinity=apart("shunned", HOSTNAME)))
    pods = [pod_json(name, 3, labels={"app": name}) for name in ("shunned", "welcome")]
    answer = ask("estimate", [group_json("a", most=1), member("x", cpu=1), guard, *pods])
    assert {pod["pod"]: pod["groups"]["a"] for pod in answer["unschedulable"]} == {
        "default/shunned": "node(s) didn't satisfy existing pods anti-affinity rules",
        "default/welcome": "it would be above its maximum size of 1",
    }


def accepting(*names):
    return serving(lambda _, body: {"NodeNames": [name for name in body["NodeNames"] if name in names]})


def extender(url):
    return config_json(extenders=[{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}])


def test_scale_down_moves_pods_only_where_the_extenders_agree():
    cluster = [*map(member, "xyz"), *replicas_json(1, on=["x"]), pod_json("a", 3, on="y"), pod_json("b", on="z")]
    with accepting("z") as url:
        assert drains(cluster, extender(url)) == {"x": ["y"]}
        assert drains(cluster, extender(url), call_extenders=True) == {"x": ["z"]}
    with serving(lambda *_: 500) as url:
        assert drains(cluster, extender(url), call_extenders=True) == {}


def at(time):
    return {"metadata": {"creationTimestamp": f"2027-01-15T{time}:00Z"}}


@pytest.mark.parametrize(
    ("joined", "on_it", "bought"),
    [
        ("06:00", [], {"a": 1}),
        ("07:30", [], {"b": 1}),
        ("07:30", [pod_json("waited", on="x", **at("07:00"))], {"a": 1}),
        ("07:30", [pod_json("came-later", on="x", **at("07:40"))], {"b": 1}),
    ],
)
def test_a_group_whose_node_joined_in_vain_is_not_bought_from_again(joined, on_it, bought):
    objects = [
        group_json("a"),
        group_json("b", price=5),
        member("x", **at(joined)),
        *on_it,
        pod_json("p", **at("07:00")),
    ]
    with accepting() as url:
        assert added(ask("estimate", objects, extender(url), call_extenders=True)) == bought


def test_nothing_is_bought_for_a_pod_whose_extender_is_down():
    with serving(lambda *_: 500) as url:
        answer = ask("estimate", [group_json("a"), member("x"), pod_json("p")], extender(url), call_extenders=True)
    assert added(answer) == {}
    assert answer["unschedulable"][0]["groups"] == {"a": f"extender {url} failed: HTTP status 500"}
