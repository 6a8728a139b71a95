import pytest

from berth.estimator.catalog.prices import Prices, Rates
from berth.estimator.savings.answer import parse_headroom
from berth.estimator.savings.plan import Bounds
from berth.estimator.savings.planning import plan_savings
from berth.estimator.survey import survey
from berth.estimator.vetting import Vetting
from berth.model.errors import BadInput
from berth.model.selectors import HOSTNAME, ZONE
from berth.model.well_known import ARCH, OS
from tests.support.asking import NOW, ask, engine_with
from tests.support.commands import printed
from tests.support.device_objects import (
    DRIVER,
    class_json,
    gpu_node,
    gpus,
    partitioned,
    running_with,
    slice_json,
    template_json,
)
from tests.support.objects import (
    GPU,
    apart,
    budget_json,
    claim_json,
    claim_volumes,
    gang,
    group_json,
    local_volume_json,
    near,
    node_json,
    parse,
    pod_json,
    replicas_json,
    resource,
    spread,
    storage_class_json,
    taint,
)
from tests.support.savings import PINNED, Catalogue, Replay

CATALOGUE = Catalogue("ab", small=(2, 8, 0.12), large=(8, 32, 0.4), old=(8, 32, 0.7))


def nodes(instance_type, *names, **fields):
    """Each is in the zone of its first letter."""
    return [CATALOGUE.node(name, instance_type, name[0], **fields) for name in names]


def savings(objects, pool=None, **request):
    return ask("savings", [*CATALOGUE.objects(**(pool or {})), *objects], **request)


def added(answer):
    return sorted(node["instanceType"] or node["group"] for step in answer["steps"] for node in step["add"])


def removed(answer):
    return sorted(name for step in answer["steps"] for name in step["remove"])


def why(answer):
    return {kept["node"]: kept["why"] for kept in answer["kept"]}


def test_it_prices_today_consolidation_alone_and_other_types():
    objects = [*nodes("old", "a0", "a1", "a2"), *replicas_json(3, cpu="2500m", on=["a0", "a1", "a2"])]
    answer = savings(objects)
    assert answer["pricePerHour"] == {"now": 2.1, "consolidated": 0.7, "planned": 0.4, "lowerBound": 0.375}
    assert [(len(step["add"]), len(step["remove"])) for step in answer["steps"]] == [(1, 1), (0, 1), (0, 1)]
    Replay(CATALOGUE, objects).check(answer)


def test_a_node_is_not_replaced_by_its_like():
    answer = savings([*nodes("large", "a0", "a1"), *replicas_json(4, cpu=2, on=["a0", "a0", "a0", "a1"])])
    assert (added(answer), removed(answer), why(answer)) == ([], ["a1"], {"a0": "it takes 1 pod from nodes that go"})


def test_empty_nodes_go_first_and_need_no_move():
    objects = [*nodes("old", "a0"), *nodes("small", "a1"), *replicas_json(1, cpu=6, on=["a0"])]
    assert [step["remove"] for step in savings(objects)["steps"]] == [["a1"], ["a0"]]
    answer = savings(objects, max_moves=0)
    assert (removed(answer), why(answer)) == (["a1"], {"a0": "draining it takes 1 move, and --max-moves leaves 0"})


def test_few_moves_go_where_they_save_most():
    pods = [*replicas_json(3, on=["a0"] * 3), *replicas_json(1, "api", on=["a1"]), pod_json("bare", on="a2")]
    assert removed(savings([*nodes("old", "a0", "a1", "a2"), *pods], max_moves=3)) == ["a1"]


def test_a_step_drains_no_more_nodes_than_the_node_pool_allows():
    objects = [*nodes("small", "a0", "a1", "a2", "a3"), *replicas_json(4, cpu=2, on=["a0", "a1", "a2", "a3"])]
    assert [len(step["remove"]) for step in savings(objects, {"budget": "4"})["steps"]] == [4]
    assert not savings(objects, {"budget": "3"})["steps"]


def test_a_node_that_is_leaving_uses_the_budget_and_gets_no_pod():
    leaving = nodes("large", "a1", metadata={"deletionTimestamp": "2027-01-15T07:00:00Z"})
    objects = [*nodes("old", "a0"), *leaving, *replicas_json(1, on=["a0"])]
    assert "disruption budget" in why(savings(objects, {"budget": "1"}))["a0"]
    assert added(savings(objects, {"budget": "2"})) == ["small"]


def test_headroom_asks_for_a_larger_node():
    objects = [*nodes("old", "a0"), *replicas_json(1, cpu="1900m", on=["a0"])]
    assert [added(savings(objects, headroom=headroom)) for headroom in ("", "10%")] == [["small"], ["large"]]


def test_headroom_is_a_percentage_or_a_fraction():
    assert [parse_headroom(text) for text in ("", "20%", "20", "0.2", "0.5%")] == [0, 0.2, 0.2, 0.2, 0.005]


@pytest.mark.parametrize("text", ["100%", "-1", "lots", "nan", "%"])
def test_a_bad_headroom_is_refused(text):
    with pytest.raises(BadInput, match="such as 10%"):
        savings([], headroom=text)


def web(**fields):
    return replicas_json(1, on=["a0"], **fields)


@pytest.mark.parametrize(
    ("objects", "pool", "reason"),
    [
        (web(annotations=PINNED), {}, "default/web-0 has karpenter.sh/do-not-disrupt"),
        (nodes("old", "a0", metadata={"annotations": PINNED}), {}, "it has karpenter.sh/do-not-disrupt"),
        (nodes("old", "a0", taints=[taint("karpenter.sh/disrupted")]), {}, "it is being removed already"),
        (nodes("old", "a0", taints=[taint("karpenter.sh/disruption")]), {}, "it is being removed already"),
        ([pod_json("bare", on="a0")], {}, "default/bare has no controller"),
        (web(volumes=[{"name": "x", "emptyDir": {}}]), {}, "default/web-0 has local storage"),
        (web(**gang("g", 1)), {}, "default/web-0 is a member of the gang g"),
        ([*web(), budget_json("web", 0)], {}, "PodDisruptionBudget default/web allows no disruption"),
        (web(), {"budget": "0"}, "the disruption budget of NodePool general allows no node to go"),
        (web(), {"disruption": {"consolidationPolicy": "WhenEmpty"}}, "WhenEmpty, and default/web-0 runs there"),
        (web(), {"disruption": {"consolidateAfter": "Never"}}, "consolidateAfter: Never"),
        ([node_json("a0")], {}, "it is in no node group or NodePool"),
        ([node_json("a0", labels={"node-role.kubernetes.io/control-plane": ""})], {}, "it is a control-plane node"),
        (
            [
                *web(volumes=claim_volumes("data")),
                *nodes("small", "a1", metadata={"annotations": PINNED}),
                storage_class_json("local"),
                local_volume_json("disk", "local", "a0"),
                claim_json("data", "local", metadata={"annotations": {"pv.kubernetes.io/bind-completed": "yes"}})
                | {"spec": claim_json("data", "local")["spec"] | {"volumeName": "disk"}},
            ],
            {},
            "no other node takes default/web-0: 0/2 nodes are available",
        ),
    ],
)
def test_it_says_what_holds_a_node(objects, pool, reason):
    answer = savings([*nodes("old", "a0"), *objects], pool)
    assert not answer["steps"]
    assert reason in why(answer)["a0"]


def warned(answer, text):
    return any(text in warning for warning in answer["warnings"])


def test_a_pod_keeps_its_operating_system():
    objects = [node_json("a0", labels={OS: "linux"}), node_json("a1", labels={OS: "windows"}), *web()]
    answer = ask("savings", [*objects, pod_json("bare", on="a1")])
    assert "1 node(s) had another operating system" in why(answer)["a0"]
    groups = [group_json("dear", labels={OS: "linux"}), group_json("windows", price=0.1, labels={OS: "windows"})]
    member = node_json("a0", labels={OS: "linux", "pool": "dear"})
    cheap = group_json("linux", price=0.5, labels={OS: "linux"})
    assert added(ask("savings", [*groups, cheap, member, *web()])) == ["linux"]
    assert not ask("estimate", [*groups, member, objects[1], *web()], scale_down=True)["scaleDown"]


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        ({ARCH: "arm64"}, "1 pod(s), such as default/web-0, move to another architecture"),
        ({"karpenter.sh/capacity-type": "spot"}, "1 pod(s), such as default/web-0, move onto spot nodes"),
    ],
)
def test_it_warns_of_moves_to_another_kind_of_node(labels, warning):
    target = [node_json("a1", labels=labels), pod_json("bare", on="a1"), *web()]
    assert warned(ask("savings", [node_json("a0", labels={ARCH: "amd64"}), *target]), warning)
    assert not warned(ask("savings", [node_json("a0", labels=labels), *target]), warning)


@pytest.mark.parametrize("labels", [{"type": "virtual-kubelet"}, {"eks.amazonaws.com/compute-type": "fargate"}])
def test_a_virtual_node_is_not_priced_drained_or_filled(labels):
    answer = ask("savings", [node_json("a0"), node_json("v", 10_000, labels=labels), *web()], price="cpu=1,memory=0")
    assert (answer["pricePerHour"]["now"], answer["steps"]) == (4, [])
    assert "virtual" in why(answer)["v"]
    assert warned(answer, "leave out 1 virtual node(s)")


@pytest.mark.parametrize(("mode", "goes"), [("ReadWriteOnce", []), ("ReadWriteMany", ["a0"])])
def test_pods_that_share_a_disk_are_not_parted(mode, goes):
    claim = claim_json("data", "disks", metadata={"annotations": {"pv.kubernetes.io/bind-completed": "yes"}})
    claim["spec"] |= {"volumeName": "disk", "accessModes": [mode]}
    volume = resource("v1", "PersistentVolume", "disk", spec={"accessModes": [mode], "capacity": {"storage": "1Gi"}})
    pods = replicas_json(2, on=["a0", "a0"], volumes=claim_volumes("data"))
    answer = savings([*nodes("old", "a0"), claim, volume, *pods])
    assert removed(answer) == goes
    assert goes or why(answer)["a0"] == "default/web-0 and default/web-1 share the ReadWriteOnce claim default/data"


def test_a_pod_whose_queue_is_above_its_quota_is_not_evicted():
    queue = resource("berth.dev/v1", "Queue", "q", spec={"quota": {"cpu": "1"}, "namespaces": ["default"]})
    answer = savings([queue, *nodes("old", "a0", "a1"), *replicas_json(2, cpu=1, on=["a0", "a1"])])
    assert not answer["steps"]
    assert "quota" in why(answer)["a0"]


def test_an_empty_node_waits_for_the_budget_too():
    leaving = nodes("old", "a1", taints=[taint("karpenter.sh/disrupted")])
    assert [removed(savings([*nodes("old", "a0"), *leaving], {"budget": most})) for most in "12"] == [[], ["a0"]]
    only_empty = {"disruption": {"budgets": [{"nodes": "0", "reasons": ["Underutilized"]}]}}
    assert removed(savings([*nodes("old", "a0", "a1"), *web()], only_empty)) == ["a1"]


def test_scale_down_counts_a_leaving_node_against_the_budget_as_savings_does():
    objects = [*nodes("old", "a0", "a1"), *nodes("old", "a2", taints=[taint("karpenter.sh/disrupted")])]
    answers = (ask("estimate", [*CATALOGUE.objects(most), *objects], scale_down=True) for most in "123")
    assert [len(answer["scaleDown"]) for answer in answers] == [0, 1, 2]


def test_a_node_that_goes_makes_room_below_the_limit():
    objects = [*nodes("old", "a0", "a1"), *web(cpu=2)]
    assert savings(objects, {"limits": {"cpu": "16"}})["pricePerHour"] == savings(objects)["pricePerHour"]


def test_no_node_is_bought_for_a_pod_that_leaves_fewer_types_than_min_values():
    requirements = [{"key": "node.kubernetes.io/instance-type", "operator": "Exists", "minValues": 2}]
    pool = {"template": {"spec": {"requirements": requirements}}}
    only_small = {"node.kubernetes.io/instance-type": "small"}
    assert added(savings([*nodes("old", "a0"), *web()], pool)) == ["small"]
    assert added(savings([*nodes("old", "a0"), *web(nodeSelector=only_small)], pool)) == []


def test_it_warns_of_input_that_makes_its_figures_misleading():
    assert warned(savings(nodes("old", "a0")), "the input has no pod")
    outside = savings([node_json("a0"), *web()], price="cpu=0.25,memory=0")
    assert warned(outside, "1 node(s) for 730 a month, such as a0, stay because they are in no node group")
    assert warned(savings([*nodes("old", "a0"), *web()], limits={"cpus": "3"}), "the limit of cpus bounds nothing")
    assert not savings([*nodes("old", "a0"), *web()], limits={"cpu": "30"})["warnings"]


def test_an_empty_dir_in_memory_holds_no_node_unless_there_is_one_on_disk():
    in_memory, on_disk = {"name": "x", "emptyDir": {"medium": "Memory"}}, {"name": "y", "emptyDir": {}}
    assert removed(savings([*nodes("old", "a0"), *web(volumes=[in_memory])])) == ["a0"]
    assert removed(savings([*nodes("old", "a0"), *web(volumes=[on_disk, in_memory])])) == []


def test_an_ephemeral_volume_does_not_tie_its_pod_to_the_node():
    volumes = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim_json("", "disks")["spec"]}}}]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "web-0", "uid": "u", "controller": True}
    metadata = {"ownerReferences": [owner], "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claim = claim_json("web-0-tmp", "disks", metadata=metadata)
    claim["spec"]["volumeName"] = "disk"
    storage = [storage_class_json("disks", "csi.example.com"), claim, local_volume_json("disk", "disks", "a0")]
    assert added(savings([*nodes("old", "a0"), *web(volumes=volumes, metadata={"uid": "u"}), *storage])) == ["small"]


def test_pods_that_keep_apart_get_a_small_node_each():
    objects = [*nodes("old", "a0", "a1", "a2"), *replicas_json(3, on=["a0", "a1", "a2"], affinity=apart("web"))]
    assert added(savings(objects)) == ["small"] * 3


def test_pods_that_must_share_a_host_move_together():
    objects = [
        *nodes("old", "a0"),
        *web(cpu="1500m"),
        *replicas_json(1, "cache", cpu=2, on=["a0"], affinity=near("web")),
    ]
    answer = savings(objects)
    assert added(answer) == ["large"]
    Replay(CATALOGUE, objects).check(answer)


def test_a_pod_is_not_moved_away_from_one_that_needs_it():
    follower = replicas_json(1, "cache", on=["a1"], annotations=PINNED, affinity=near("web", ZONE), cpu=2)
    objects = [*nodes("small", "a0", "a1", "b0"), *web(), *follower, pod_json("bare", on="b0")]
    assert why(savings(objects))["a0"] == "draining it would break the pod affinity of default/cache-0"


def test_a_spread_keeps_its_zones():
    pods = replicas_json(4, on=["a0", "a1", "b0", "b1"], topologySpreadConstraints=[spread()])
    answer = savings([*nodes("old", "a0", "a1", "b0", "b1"), *pods])
    assert sorted(node["zone"] for step in answer["steps"] for node in step["add"]) == ["a", "b"]


def test_a_pending_pod_keeps_the_room_that_it_is_about_to_get():
    answer = savings([*nodes("old", "a0"), *replicas_json(2, cpu=6)])
    assert why(answer) == {"a0": "default/web-0 is pending, and is to run there"}
    assert any("1 pending pod(s), such as default/web-1" in warning for warning in answer["warnings"])


def test_a_new_node_must_fit_the_limits_beside_the_old_one():
    objects = [*nodes("old", "a0"), *web()]
    assert added(savings(objects, {"limits": {"cpu": "10"}})) == ["small"]
    for answer in savings(objects, {"limits": {"cpu": "9"}}), savings(objects, limits={"cpu": "9"}):
        assert not answer["steps"]
        assert any("is at its limit of cpu" in warning for warning in answer["warnings"])


def test_the_heaviest_node_pool_is_used_whatever_it_costs():
    requirements = [{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["large"]}]
    spec = {"weight": 10, "template": {"spec": {"requirements": requirements}}}
    heavy = resource("karpenter.sh/v1", "NodePool", "heavy", spec=spec)
    assert added(savings([heavy, *nodes("old", "a0"), *web()])) == ["large"]


def test_node_groups_keep_within_their_sizes():
    members = [node_json(name, zone="a", labels={"pool": "dear"}) for name in ("a0", "a1", "a2")]
    groups = [group_json("dear", price=1.0, minSize=1), group_json("cheap", price=0.5, most=1)]
    answer = ask("savings", [*groups, *members, *replicas_json(3, cpu=3, on=["a0", "a1", "a2"])])
    assert (added(answer), len(removed(answer))) == (["cheap"], 1)
    assert why(answer)["a0"] == "group dear has a minimum size of 1"


def test_a_gpu_node_goes_once_its_pods_need_no_gpu():
    members = [node_json(name, zone="a", labels={"pool": "gpu"}, extra={GPU: 1}) for name in ("a0", "a1")]
    groups = [group_json("gpu", price=3.0, extra={GPU: 1}), group_json("plain", price=0.2)]
    pods = [*web(cpu=3), *replicas_json(1, "train", cpu=3, on=["a1"], extra={GPU: 1})]
    answer = ask("savings", [*groups, *members, *pods])
    assert (added(answer), removed(answer)) == (["plain"], ["a0"])


def test_pods_with_devices_move_only_to_free_devices():
    objects = [class_json(), template_json("one"), group_json("gpu", price=3.0)]
    for name in ("a0", "a1", "a2", "a3", "a4"):
        objects += gpu_node(name, 2, zone="a", labels={"pool": "gpu"})
        objects += running_with(f"on-{name}", name, "gpu-0", owner="train")
    answer = ask("savings", objects)
    targets = [move["to"] for step in answer["steps"] for move in step["moves"]]
    assert (answer["pricePerHour"]["planned"], len(targets), len(set(targets))) == (9.0, 2, 2)


def test_pods_with_devices_get_as_many_cheaper_nodes_as_their_devices_need():
    objects = [class_json(), template_json("one"), group_json("eight", price=8.0), group_json("one", price=1.0)]
    objects += [
        *gpu_node("a0", 8, zone="a", labels={"pool": "eight"}),
        *gpu_node("a1", 1, zone="a", labels={"pool": "one"}),
    ]
    for number, (node, device) in enumerate([("a0", "gpu-0"), ("a0", "gpu-1"), ("a0", "gpu-2"), ("a1", "gpu-0")]):
        objects += running_with(f"train-{number}", node, device, owner="train")
    answer = ask("savings", objects)
    assert (added(answer), removed(answer)) == (["one"] * 3, ["a0"])
    assert answer["pricePerHour"] == {"now": 9, "consolidated": 8, "planned": 4, "lowerBound": 4}


def test_a_spread_over_hosts_gets_no_more_than_its_skew_on_a_new_node():
    pods = replicas_json(4, on=["a0", "a1"] * 2, topologySpreadConstraints=[spread(key=HOSTNAME)])
    answer = savings(objects := [*nodes("old", "a0", "a1"), *pods])
    assert added(answer) == ["small"] * 4
    Replay(CATALOGUE, objects).check(answer)


def test_the_text_has_the_prices_first_and_the_held_nodes_before_those_that_take_pods():
    pods = [*replicas_json(2, cpu=3, on=["a0", "a1"]), pod_json("bare", cpu=2, on="a2")]
    lines = printed([*CATALOGUE.objects(), *nodes("large", "a0", "a1"), *nodes("small", "a2"), *pods], "savings")
    assert lines[:2] == [
        "Now 0.920 an hour (672 a month); consolidated 0.520 (380); with other types 0.520 (380)",
        "1 step and 1 move save 292 a month (43%). No plan is below 0.420 an hour.",
    ]
    assert "default/bare has no controller" in lines[-2]
    assert "it takes 1 pod" in lines[-1]


def test_bare_nodes_are_priced_by_their_size():
    objects = [node_json("a0"), node_json("a1"), *replicas_json(2, on=["a0", "a1"])]
    prices = ask("savings", objects, price="cpu=0.25,memory=0")["pricePerHour"]
    assert (prices["now"], prices["planned"]) == (2.0, 1.0)


@pytest.mark.parametrize(
    "objects",
    [
        [node_json("a0", extra={GPU: 2})],
        [node_json("a0", extra={"gpu.intel.com/i915": 2})],
        gpu_node("a0", 2),
        gpu_node("a0", 2, extra={GPU: 2}),
        [node_json("a0"), slice_json("a0", **partitioned(2))],
        [*gpu_node("a0", 2), slice_json("a0", gpus(4), driver="nic.example.com")],
    ],
)
def test_each_gpu_is_priced_once_however_it_is_published(objects):
    assert ask("savings", objects, price="cpu=0,memory=0,gpu=3")["pricePerHour"]["now"] == 6


DEVICES = {"allocatable": {"cpu": 4, "memory": "8Gi"}, "resourceSlices": [{"driver": DRIVER, "devices": gpus(2)}]}


@pytest.mark.parametrize(
    "groups",
    [[], CATALOGUE.objects()[:1], [group_json("g", price=None, template=DEVICES)]],
    ids=["inferred", "node pool", "template"],
)
def test_a_new_node_is_priced_with_the_gpus_of_its_slices(groups):
    full = [*nodes("small", "a0"), slice_json("a0", gpus(2)), pod_json("bare", 2, on="a0")]
    answer = ask("estimate", [*groups, *full, pod_json("p", 1)], price="cpu=0,memory=0,gpu=3")
    assert answer["pricePerHour"] == 6


def test_an_empty_input_costs_nothing():
    assert set(ask("savings", [])["pricePerHour"].values()) == {0}


def test_planning_obeys_its_callers_bounds_and_leaves_the_cluster_as_it_was():
    objects = [*CATALOGUE.objects(), *nodes("old", "a0", "a1", "a2"), *replicas_json(3, on=["a0", "a1", "a2"])]
    engine = engine_with(*map(parse, objects))
    cluster, pools = engine.cluster, survey(engine, NOW, [], Vetting(), Rates())
    prices, before = {node.name: Prices(cluster).of(node) for node in cluster.nodes}, dict(cluster.residents)
    bounds = Bounds(add_nodes=False, keep={"a0": "it is new", "a1": "it is new"}, closed=frozenset({"a0"}))
    plan = plan_savings(engine, pools, prices, NOW, bounds)
    assert [(move.source, move.target) for step in plan.steps for move in step.moves] == [("a2", "a1")]
    assert (dict(cluster.residents), sorted(cluster.nodes.names)) == (before, ["a0", "a1", "a2"])
