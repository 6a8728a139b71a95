"""The verdict: what is a finding, what leaves it open, and how it is shown."""

import json

import pytest

from tests.support.asking import config_json
from tests.support.checking import check, findings, nodes, resized, revised, running, snapshot_of, verdict
from tests.support.commands import run_here, snapshot_json
from tests.support.objects import pod_json, resource, workload_json
from tests.support.platform import written

TEMPLATE = workload_json("Job", "j")["spec"]["template"]


def job(**spec):
    return workload_json("Job", "j", pod_json("", **spec))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ([], "the change is empty"),
        ([resource("example.com/v1", "Fleet", "f", spec={"ships": [{"hull": TEMPLATE}]})], "Fleet f describes pods"),
        ([resource("example.com/v1", "Db", "d", spec={"resources": {"limits": {"cpu": 1}}})], "Db d describes pods"),
        ([resource("helm.toolkit.fluxcd.io/v2", "HelmRelease", "h")], "HelmRelease h"),
        ([resource("v1", "ReplicationController", "r", spec={"template": TEMPLATE})], "ReplicationController r"),
        ([resource("example.com/v1", "Search", "s", spec={"nodeSets": [{"count": 3}]})], "Search s describes pods"),
        ([pod_json("p", nodeName="a")], "default/p names its node"),
        ([job(priorityClassName="gold")], 'PriorityClass "gold" is not in the input'),
        ([job(quantumLink=True)], "quantumLink is unknown"),
        ([pod_json("p", quantumLink=True)], "quantumLink is unknown"),
        ([job(schedulingGates=[{"name": "queue"}])], "Job/default/j: waiting for scheduling gates"),
        ([job(nodeName="a")], "its pods name their node"),
        ([workload_json("Deployment", "d", pod_json("", schedulerName="bearth"))], 'the scheduler "bearth"'),
        (
            [resource("autoscaling/v2", "HorizontalPodAutoscaler", "h", spec={"scaleTargetRef": {"name": "x"}})],
            "scales Deployment x",
        ),
    ],
)
def test_what_is_not_understood_is_named_and_does_not_pass(change, named):
    answer = check(nodes("a"), change)
    assert answer["verdict"] == "unknown"
    assert named in answer["notUnderstood"][0]
    assert set(answer["notUnderstood"]) <= set(answer["warnings"])


def test_objects_that_make_no_pod_pass():
    schema = {"properties": {"containers": {"type": "array"}}}
    change = [
        resource("v1", "ConfigMap", "c", data={"containers": "3"}),
        resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "x", spec=schema),
        resource("example.com/v1", "Backup", "b", spec={"resources": {"requests": {"storage": "1Gi"}}}),
    ]
    assert verdict(nodes("a"), change) == "pass"


def test_a_strange_object_of_the_cluster_leaves_the_verdict_alone():
    assert verdict([*nodes("a"), resource("example.com/v1", "Fleet", "f", spec=TEMPLATE)], [job()]) == "pass"


def test_a_failure_outweighs_what_is_not_understood():
    assert verdict(nodes("a"), [job(cpu=9), resource("example.com/v1", "Fleet", "f", spec=TEMPLATE)]) == "fail"


def test_a_paused_rollout_an_unlisted_kind_and_an_unasked_extender_leave_it_open():
    web, pod = running("Deployment", "web", "a")
    assert verdict([*nodes("a"), web, pod], [revised(web, paused=True)]) == "unknown"
    outage = snapshot_json() | {"outages": [{"name": "resourcequotas", "kind": "ResourceQuota", "why": "403"}]}
    assert verdict([*nodes("a"), outage], [job()]) == "unknown"
    extender = config_json(extenders=[{"urlPrefix": "http://127.0.0.1:1", "filterVerb": "filter"}])
    assert verdict(nodes("a"), [job()], config=extender) == "unknown"


def test_a_snapshot_with_the_pods_and_not_the_workload_cannot_tell_a_rollout():
    web, pod = running("Deployment", "web", "a", pod_json("", 3))
    cluster = snapshot_of([*nodes("a"), pod])
    assert (verdict(cluster, [web]), verdict(cluster, [revised(web)])) == ("unknown", "fail")


@pytest.mark.parametrize("cluster_as", [list, snapshot_of])
def test_what_was_stuck_before_is_a_finding_only_if_the_change_adds_to_it(cluster_as):
    big, *pods = running("Deployment", "big", [None], pod_json("", 9))
    cluster = cluster_as([*nodes("a"), big, *pods, workload_json("Deployment", "podless", pod_json("", 9))])
    assert verdict(cluster, [job(), big]) == "pass"
    assert findings(cluster, [resized(big, 2)]) == {"Deployment/default/big": "pods-unschedulable"}


def test_a_victims_replacement_must_run():
    cluster = [*nodes("a"), *running("Deployment", "web", "a", pod_json("", 3))]
    change = [resource("scheduling.k8s.io/v1", "PriorityClass", "gold", value=9), job(cpu=3, priorityClassName="gold")]
    (finding,) = check(cluster, change)["findings"]
    assert finding["message"].startswith("default/web-0 is preempted by default/j-0, and its replacement finds no node")


@pytest.mark.parametrize(
    ("change", "flags", "status"),
    [([job()], [], 0), ([job(cpu=9)], ["--allow-unknown"], 1), ([], [], 1), ([], ["--allow-unknown"], 0)],
)
def test_the_exit_status(tmp_path, change, flags, status):
    files = "-f", written(tmp_path / "cluster", nodes("a")), "-f", written(tmp_path / "change", change)
    assert run_here("check", *files, *flags).exit_code == status


def test_one_empty_file_among_the_changes_is_noticed(tmp_path):
    files = "-f", written(tmp_path / "cluster", nodes("a")), "-f", written(tmp_path / "change", [job()]), "-f", "-"
    answer = json.loads(run_here("check", *files, "-o", "json", input="# nothing\n").stdout)
    assert answer["notUnderstood"] == ["standard input is empty"]


def test_in_markdown_a_name_stays_text(tmp_path):
    strange = resource("example.com/v1", "Fleet", "`@all`\n\n# <b>", spec=TEMPLATE)
    files = "-f", written(tmp_path / "cluster", nodes("a")), "-f", written(tmp_path / "change", [strange])
    lines = run_here("check", *files, "-o", "markdown").stdout.splitlines()
    assert (len(lines), lines[2]) == (5, "**Not understood**")
    assert lines[4].startswith("- `` Fleet `@all`")
    assert lines[4].endswith("its kind makes ``")


def test_files_in_the_wrong_order_do_not_pass():
    assert check([job()], nodes("a"))["notUnderstood"] == [
        "the cluster has no node: it comes first, and the change after it"
    ]


def test_a_forgotten_namespace_gets_a_hint():
    answer = check(
        [*nodes("a"), workload_json("Deployment", "web", namespace="shop")], [workload_json("Deployment", "web")]
    )
    assert answer["warnings"] == [
        "Deployment/default/web is taken to be new. If it is to replace Deployment/shop/web, give -n shop"
    ]


def test_a_victim_without_a_controller_is_lost():
    change = [resource("scheduling.k8s.io/v1", "PriorityClass", "gold", value=9), job(cpu=3, priorityClassName="gold")]
    assert findings([*nodes("a"), pod_json("bare", 3, on="a")], change) == {"Pod/default/bare": "pod-lost"}


def test_a_preemption_that_was_due_anyway_is_no_finding():
    cluster = [*nodes("a"), *running("Deployment", "web", "a", pod_json("", 3)), pod_json("urgent", 3, priority=9)]
    assert verdict(cluster, [resource("v1", "ConfigMap", "settings")]) == "pass"


def test_an_earlier_version_may_delete_a_pending_pod_of_the_input():
    db, *pods = running("StatefulSet", "db", [None, None, None], pod_json("", 9))
    assert verdict([*nodes("a"), resized(db, 2), pods[2]], [revised(db, cpu=1, replicas=1)]) == "fail"
