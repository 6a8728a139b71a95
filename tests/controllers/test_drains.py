"""Drains, node upgrades and outages."""

import pytest

from berth.model.errors import BadInput
from berth.model.selectors import HOSTNAME, ZONE
from tests.support.asking import homes
from tests.support.checking import (
    about,
    check,
    findings,
    nodes,
    resized,
    revised,
    running,
    snapshot_of,
    unready,
    verdict,
)
from tests.support.objects import (
    budget_json,
    claim_json,
    claim_volumes,
    local_volume_json,
    node_json,
    pod_json,
    resource,
    storage_class_json,
    taint,
    toleration,
    workload_json,
)

HALF = pod_json("", 2)


@pytest.mark.parametrize("cluster_as", [list, snapshot_of])
@pytest.mark.parametrize(("spare", "expected"), [(2, "pods-unschedulable"), (4, None)])
def test_each_eviction_waits_for_the_last_replacement(cluster_as, spare, expected):
    cluster = [*nodes("a"), node_json("spare", spare), *running("Deployment", "web", "aa", HALF), budget_json("web")]
    assert findings(cluster_as(cluster), drain=("a",)).get("Deployment/default/web") == expected


def test_a_stuck_drain_names_the_budget_and_the_replacement_that_it_waits_for():
    cluster = [*nodes("a"), *running("Deployment", "web", "aa", HALF), budget_json("web")]
    finding = check(cluster, drain=("pool=main",))["findings"][0]
    assert (finding["kind"], finding["object"], finding["pods"]) == ("drain-stuck", "Node/a", ["default/web-1"])
    assert finding["message"] == (
        "default/web-1 cannot be evicted: PodDisruptionBudget default/web allows no disruption (1 healthy, 1 needed). "
        "The replacement of default/web-0 finds no node: 0/1 nodes are available: 1 node(s) were unschedulable."
    )


@pytest.mark.parametrize("cluster_as", [list, snapshot_of])
def test_a_scale_up_in_the_same_change_frees_the_budget(cluster_as):
    web, *pods = running("Deployment", "web", "a")
    cluster = cluster_as([*nodes("ab"), web, *pods, budget_json("web", minAvailable=1)])
    assert (verdict(cluster, drain=("a",)), verdict(cluster, [resized(web, 2)], drain=("a",))) == ("fail", "pass")


def test_a_status_that_counts_more_pods_than_the_input_has_is_believed():
    budget = budget_json("web", minAvailable=5) | {"status": {"disruptionsAllowed": 1, "currentHealthy": 6}}
    assert verdict([*nodes("ab"), *running("Deployment", "web", "aa"), budget], drain=("a",)) == "pass"


def test_an_ordered_stateful_set_does_not_replace_a_pod_above_an_unready_one():
    db, first, second = running("StatefulSet", "db", "ab")
    answer = check([*nodes("abc"), db, unready(first), second], drain=("b",))
    assert "it waits for default/db-0 to be ready" in answer["findings"][0]["message"]


def test_a_pod_without_a_controller_fails_a_drain_and_not_an_outage():
    cluster = [*nodes("ab"), pod_json("bare", 4, on="a"), pod_json("other", 4, on="b")]
    assert findings(cluster, drain=("a",)) == {"Pod/default/bare": "pod-lost"}
    outage = check(cluster, lose=(f"{HOSTNAME}=a",))
    assert outage["verdict"] == "pass"
    assert outage["warnings"] == ["default/bare has no controller, so nothing would make it again"]


def test_an_ephemeral_volume_is_made_anew_but_a_claimed_one_holds_its_pod():
    def cluster(volumes):
        claim = claim_json("web-0-data", "local", metadata={"annotations": {"pv.kubernetes.io/bind-completed": "yes"}})
        claim["metadata"]["ownerReferences"] = [{"kind": "Pod", "uid": "default/web-0", "controller": True}]
        claim["spec"]["volumeName"] = "a"
        disks = [storage_class_json("local"), *(local_volume_json(host, "local", host) for host in "ab"), claim]
        return [*nodes("ab"), *disks, *running("Deployment", "web", "a", pod_json("", volumes=volumes))[1:]]

    ephemeral = [{"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": claim_json("", "local")["spec"]}}}]
    assert verdict(cluster(ephemeral), drain=("a",)) == "pass"
    assert verdict(cluster(claim_volumes("web-0-data")), drain=("a",)) == "fail"


def test_an_upgrade_stalls_at_the_first_node_that_a_budget_holds():
    cluster = [*nodes("abc"), *running("Deployment", "web", "b"), budget_json("web", minAvailable=1)]
    (finding,) = check(cluster, roll="pool=main")["findings"]
    assert finding["object"] == "Node/b"
    assert finding["message"].startswith("the upgrade stalls here, after 1 of 3 nodes.")


def test_without_a_budget_the_pods_wait_for_the_node_that_comes_back_with_its_daemons():
    cluster = [*nodes("ab"), *running("Deployment", "web", "ab", pod_json("", 3)), *running("DaemonSet", "agent", "ab")]
    assert homes(about("simulate", cluster, roll="pool=main")) == {"web-0": "a-new", "web-1": "b-new"}
    assert len(about("simulate", [*cluster, pod_json("extra", 1)], roll="pool")["unschedulable"]) == 1


def test_a_surge_node_joins_in_the_zone_of_the_node_that_is_next():
    pods = [
        *running("Deployment", "east", "aa", pod_json("", 2, nodeSelector={ZONE: "east"})),
        *running("Deployment", "west", "bb", pod_json("", 2, nodeSelector={ZONE: "west"})),
    ]
    cluster = [*nodes("a", zone="east"), *nodes("b", zone="west"), *pods, budget_json("east"), budget_json("west")]
    assert [verdict(cluster, roll="pool=main", surge=surge) for surge in (0, 1)] == ["fail", "pass"]


def test_a_pod_that_comes_back_to_the_cordoned_node_goes_with_it():
    template = pod_json("", 4, tolerations=[toleration("node.kubernetes.io/unschedulable")])
    cluster = [*nodes("a"), *running("Deployment", "web", "a", template)]
    assert homes(about("simulate", cluster, roll="pool=main")) == {"web-0": "a-new"}


def test_lose_each_names_the_outage_and_its_pods():
    pinned = running("Deployment", "web", "a", pod_json("", nodeSelector={ZONE: "east"}))
    answer = check([*nodes("a", zone="east"), *nodes("b", zone="west"), *pinned], lose_each=ZONE)
    assert [(finding["lose"], finding["pods"]) for finding in answer["findings"]] == [
        (f"{ZONE}=east", ["default/web-0"])
    ]


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ({"roll": "pool=other"}, '--roll: no node matches the selector "pool=other"'),
        ({"roll": "pool=="}, "--roll: no node matches"),
        ({"drain": ("pool in (",)}, "--drain: .* is not a label selector"),
        ({"drain": ("z",)}, '--drain: there is no node "z"'),
        ({"surge": 1}, "--surge: .* --roll, which is not given"),
    ],
)
def test_a_flag_that_selects_nothing_is_an_error(flags, error):
    with pytest.raises(BadInput, match=error):
        check(nodes("a"), **flags)


@pytest.mark.parametrize("surge", [0, 1])
def test_a_successor_gets_the_daemon_sets_of_the_change_before_any_other_pod(surge):
    cluster = [*nodes("a"), *running("Deployment", "web", "a", pod_json("", 3))]
    small, large = (workload_json("DaemonSet", "agent", pod_json("", cpu)) for cpu in (1, 2))
    flags = {"roll": "pool=main", "surge": surge}
    assert homes(about("simulate", cluster, [small], **flags)) == {"agent-a-new": "a-new", "web-0": "a-new"}
    assert findings(cluster, [large], **flags) == {"Deployment/default/web": "pods-unschedulable"}


def test_a_successor_keeps_a_label_that_only_happens_to_equal_the_nodes_name():
    cluster = [*nodes("a", zone="a"), *running("Deployment", "web", "a", pod_json("", nodeSelector={ZONE: "a"}))]
    assert verdict(cluster, roll="pool=main") == "pass"


def test_a_lost_node_needs_no_pod_of_a_daemon_set():
    agent, *pods = running("DaemonSet", "agent", "ab", pod_json("", tolerations=[{"operator": "Exists"}]))
    assert verdict([*nodes("ab"), agent, *pods], [revised(agent)], lose_each=HOSTNAME) == "pass"


def test_a_node_in_the_change_keeps_its_status_and_its_taints_and_labels_take_effect():
    def edited(**fields):
        return [resource("v1", "Node", "a", **fields)]

    agent = workload_json("DaemonSet", "agent", pod_json("", 4, nodeSelector={"agent": "yes"}))
    cluster = [*nodes("a"), agent, *running("Deployment", "web", "a")]
    assert verdict(cluster, [*edited(labels={"team": "x"}), workload_json("Job", "j")]) == "pass"
    assert list(findings(cluster, edited(labels={"agent": "yes"}))) == ["DaemonSet/default/agent"]
    assert list(findings(cluster, edited(spec={"taints": [taint("x", effect="NoExecute")]}))) == [
        "Deployment/default/web"
    ]
