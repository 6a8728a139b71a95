"""Gangs on the whole platform, with two workers."""

import pytest

from tests.support.device_objects import class_json, from_template, gpu_node, template_json
from tests.support.objects import gang, node_json, pod_json, replicas_json, resource
from tests.support.platform import Platform, bound, pods_of, refusal
from tests.support.programs import eventually


@pytest.fixture(scope="module")
def platform(tmp_path_factory):
    with Platform(tmp_path_factory.mktemp("gangs"), "--workers", 2) as running:
        running.client.apply([resource("scheduling.k8s.io/v1", "PriorityClass", "high", value=9)])
        yield running


def in_pool(pool, **fields):
    return {"nodeSelector": {"pool": pool}, "namespace": "default", **fields}


def home_of(client, name):
    return eventually(lambda: pods_of(client)[name].node_name)


def reasons(client, name):
    refusal(client, name)
    return [cause.reason for cause in client.why(f"default/{name}").causes]


def test_a_leader_and_its_workers_share_a_rack_and_a_failed_worker_gets_its_place_back(platform):
    client, levels = platform.client, [{"nodeLabel": "block"}, {"nodeLabel": "rack"}]
    sizes = {"p0": 8, "p1": 5, "q0": 3, "r0": 3}
    nodes = [node_json(name, cpu, labels={"pool": "x", "block": "A", "rack": name[0]}) for name, cpu in sizes.items()]
    fields = in_pool("x", **gang("job", 4))
    fields["annotations"]["kueue.x-k8s.io/podset-preferred-topology"] = "rack"
    *workers, replacement = replicas_json(4, "worker", cpu=4, **fields)
    client.apply([*nodes, resource("kueue.x-k8s.io/v1beta2", "Topology", "default", spec={"levels": levels})])
    client.apply([pod_json("leader", 1, **fields), *workers])
    homes = bound(client, 4)
    assert (homes["leader"], {home[0] for home in homes.values()}) == ("p1", {"p"})

    client.apply([pod_json("rival", 4, **in_pool("x"))])
    assert reasons(client, "rival") == ["Unschedulable"]
    workers[0]["spec"]["nodeName"], workers[0]["status"] = homes["worker-0"], {"phase": "Failed"}
    client.apply(workers[:1])
    eventually(lambda: "ReservedForGang" in reasons(client, "rival"))
    client.apply([replacement])
    assert home_of(client, "worker-3") == homes["worker-0"]
    assert platform.metric("berth_gang_places_kept_total") == 1
    eventually(lambda: platform.metric("berth_gang_wait_seconds_count") == 2)


def test_a_small_pod_backfills_until_the_gang_can_start(platform):
    client, high = platform.client, in_pool("y", priorityClassName="high")
    client.apply([node_json(name, labels={"pool": "y"}) for name in "ab"])
    client.apply(replicas_json(2, "old", cpu=4, on="ab", **high))
    since = {"creationTimestamp": "2020-01-01T00:00:00Z"}
    client.apply(replicas_json(2, "large", cpu=4, metadata=since, **gang("large", 2), **high))
    eventually(lambda: platform.metric("berth_gang_reserved_nodes") == 2)
    assert platform.metric("berth_pending_gangs") == 1

    client.delete("Pod", "default/old-1")
    client.apply([pod_json("small", **in_pool("y"))])
    assert home_of(client, "small") == "b"
    eventually(lambda: platform.metric("berth_backfilled_pods_total") == 1)
    client.delete("Pod", "default/old-0")
    assert {home_of(client, "large-0"), home_of(client, "large-1")} == {"a", "b"}
    assert "small" not in pods_of(client)


def test_a_failed_members_device_is_kept_for_its_replacement(platform):
    client, fields = platform.client, in_pool("z", **from_template("one"))
    client.apply([class_json(), template_json("one"), *gpu_node("z", 2, labels={"pool": "z"})])
    failed, running, replacement = replicas_json(3, "trainer", **gang("trainer", 2), **fields)
    client.apply([failed, running])
    failed["spec"]["nodeName"], failed["status"] = home_of(client, "trainer-0"), {"phase": "Failed"}
    home_of(client, "trainer-1")
    client.apply([pod_json("notebook", **fields), failed])
    eventually(lambda: "ReservedForGang" in reasons(client, "notebook"))
    client.apply([replacement])
    assert home_of(client, "trainer-2") == "z"
