"""`why` gives the cause that really holds a pod back, also when that is not its fit."""

import pytest

from berth.model.controls import Controls
from berth.model.selectors import ZONE
from tests.support.asking import ask
from tests.support.commands import printed, snapshot_json
from tests.support.objects import (
    gang,
    group_json,
    near,
    node_json,
    pod_json,
    replicas_json,
    resource,
    taint,
    workload_json,
)

NODE = node_json("a")
JUST_NOW, LONG_AGO = {"creationTimestamp": "2027-01-15T07:59:30Z"}, {"creationTimestamp": "2027-01-01T00:00:00Z"}
DELETED = {"deletionTimestamp": "2027-01-15T07:59:00Z"}


def causes(objects, pod="p", **request):
    return {cause["reason"]: cause["message"] for cause in ask("why", objects, pod=pod, **request)["causes"]}


def not_ready(node, key="node.kubernetes.io/not-ready"):
    node["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    node["spec"]["taints"] = [*node["spec"].get("taints", []), taint(key)]
    return node


def refused(message="0/1 nodes are available"):
    return {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}]}


def test_a_misspelt_scheduler_is_the_cause_though_the_pod_fits():
    answer = ask("why", [NODE, pod_json("p", schedulerName="bert")], pod="p")
    assert (answer["feasible"], answer["waiting"]["reason"]) == (1, "UnknownScheduler")
    assert answer["waiting"]["message"].endswith('(known: berth, default-scheduler); did you mean "berth"?')
    assert [cause["reason"] for cause in answer["causes"]] == ["UnknownScheduler"]


@pytest.mark.parametrize(
    ("evidence", "reason"),
    [
        (pod_json("other", on="a", schedulerName="volcano"), "OtherScheduler"),
        (pod_json("other", schedulerName="volcano", status=refused()), "OtherScheduler"),
        (pod_json("volcano-scheduler-5d9f-x", namespace="volcano-system", on="a"), "OtherScheduler"),
        (pod_json("other", schedulerName="volcano"), "UnknownScheduler"),
        (pod_json("volcano-admission-5d9f-x", on="a"), "UnknownScheduler"),
    ],
)
def test_another_scheduler_exists_if_the_pods_show_it(evidence, reason):
    assert list(causes([NODE, evidence, pod_json("p", schedulerName="volcano")])) == [reason]


def test_kube_schedulers_pod_is_not_a_running_berths_to_place():
    objects = [NODE, snapshot_json(Controls(paused=("binds",))), pod_json("p")]
    assert list(causes(objects, served=True)) == ["OtherScheduler"]
    assert list(causes([NODE, pod_json("p")])) == ["Schedulable"]


def test_every_cause_is_given_and_the_most_decisive_first():
    assert list(causes([NODE, pod_json("p", 9, schedulerName="nobody")])) == ["UnknownScheduler", "Unschedulable"]


@pytest.mark.parametrize(
    ("paused", "cpu", "expected"),
    [
        ("binds", 1, ["Paused"]),
        ("preemption", 3, ["Paused", "NeedsPreemption"]),
        ("preemption", 1, ["Schedulable"]),
        ("scaling", 9, ["Unschedulable", "Paused"]),
        ("evictions", 1, ["Schedulable"]),
    ],
)
def test_a_pause_is_a_cause_only_for_the_pods_that_it_holds_back(paused, cpu, expected):
    pods = [pod_json("low", 2, on="a"), pod_json("p", cpu, priority=5, schedulerName="berth")]
    found = causes([NODE, snapshot_json(Controls(paused=(paused,))), *pods])
    assert list(found) == expected
    assert f"berth resume {paused}" in found.get("Paused", f"berth resume {paused}")


def test_pods_ahead_in_the_queue_take_the_capacity():
    objects = [NODE, pod_json("p", 3), pod_json("urgent", 3, priority=9)]
    assert causes(objects) == {
        "BehindInQueue": "pods ahead of it in the queue, such as default/urgent, take what is free. "
        "Then: 0/1 nodes are available: 1 Insufficient cpu."
    }
    assert list(causes(objects, "urgent")) == ["Schedulable"]


@pytest.mark.parametrize("fields", [{"schedulerName": "nobody"}, {"metadata": DELETED}])
def test_a_pod_that_nobody_will_place_is_ahead_of_no_other(fields):
    assert list(causes([NODE, pod_json("p", 3), pod_json("urgent", 3, priority=9, **fields)])) == ["Schedulable"]


def test_a_long_queue_has_the_causes_of_a_short_one_and_warns_of_shared_victims(monkeypatch):
    pods = [pod_json("low", 2, on="a", priority=-1), pod_json("huge", 9), pod_json("urgent", 3, priority=9)]
    pods += [
        pod_json("near", affinity=near("db")),
        *replicas_json(1, "db"),
        *replicas_json(3, memory="7Gi", priority=-2),
    ]
    objects = [NODE, *pods]
    short = ask("why", objects)
    assert len({group["reason"] for group in short["pending"]}) == 5
    monkeypatch.setattr("berth.questions.forecast.MOST_PAIRS_PREEMPTING_IN_TURN", 0)
    long = ask("why", objects)
    assert [(group["reason"], group["pods"]) for group in long["pending"]] == [
        (group["reason"], group["pods"]) for group in short["pending"]
    ]
    assert (short["warnings"], len(long["warnings"])) == ([], 1)


def test_a_queues_quota_is_used_by_running_pods_or_by_those_ahead():
    queue = resource("berth.dev/v1", "Queue", "team", spec={"quota": {"cpu": 2}, "namespaces": ["default"]})
    assert list(causes([NODE, queue, pod_json("first", 2, on="a"), pod_json("p", 1)])) == ["OverQuota", "InLine"]
    assert "quota of 2" in causes([NODE, queue, pod_json("first", 2, priority=9), pod_json("p", 1)])["BehindInQueue"]


def test_kueues_gate_names_the_queue():
    pod = pod_json(
        "p", labels={"kueue.x-k8s.io/queue-name": "gpu"}, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]
    )
    assert causes([NODE, pod])["SchedulingGated"].startswith('Kueue has not admitted it from the queue "gpu"')


def test_a_pod_may_wait_for_another_pending_pod():
    assert list(causes([NODE, pod_json("p", affinity=near("db")), *replicas_json(1, "db")])) == ["WaitingForPods"]


def test_a_pod_that_nobody_has_tried_asks_after_its_scheduler():
    assert '"berth" running?' in causes([NODE, pod_json("p", schedulerName="berth", metadata=LONG_AGO)])["NotTried"]
    assert list(causes([NODE, pod_json("p", schedulerName="berth", metadata=JUST_NOW)])) == ["Schedulable"]
    assert causes([NODE, pod_json("p", metadata=LONG_AGO, status=refused("no"))])["Schedulable"].endswith("said: no")


def test_ordered_nodes_are_a_cause_only_for_the_pods_that_they_will_take():
    objects = [NODE, group_json("big", 8, status={"targetSize": 1}), *replicas_json(2, cpu=6), pod_json("p", 9)]
    assert causes(objects, "web-0")["NodesOnTheirWay"].endswith('in the pool "big" are ready (1 ordered)')
    assert list(causes(objects, "web-1")) == list(causes(objects, "p")) == ["Unschedulable"]


def test_daemonsets_take_their_share_of_every_ordered_node():
    objects = [
        NODE,
        group_json("big", 8, status={"targetSize": 2}),
        workload_json("DaemonSet", "agent", pod_json("", 3)),
    ]
    assert "NodesOnTheirWay" in causes([*objects, *replicas_json(2, cpu=5)], "web-1")
    assert "NodesOnTheirWay" not in causes([*objects, *replicas_json(2, cpu=6)], "web-1")


def test_a_group_that_failed_to_grow_has_nothing_on_its_way():
    group = group_json("big", 8, status={"targetSize": 1, "failure": "out of stock"})
    assert list(causes([NODE, group, pod_json("p", 6)])) == ["Unschedulable"]


def test_a_gang_waits_for_the_node_that_completes_it():
    members = [pod_json(name, 3, **gang("g", 2)) for name in "pq"]
    for name in "pq":
        assert "NodesOnTheirWay" in causes([NODE, group_json("more", status={"targetSize": 1}), *members], name)


@pytest.mark.parametrize(
    ("node", "reasons"),
    [
        (not_ready(node_json("b", 8, metadata=JUST_NOW)), ["NodesOnTheirWay", "Unschedulable"]),
        (
            node_json("b", 8, metadata=JUST_NOW, taints=[taint("node.cilium.io/agent-not-ready")]),
            ["NodesOnTheirWay", "Unschedulable"],
        ),
        (not_ready(node_json("b", 8, metadata=JUST_NOW, taints=[taint("gpu")])), ["Unschedulable"]),
        (not_ready(node_json("b", 8, metadata=LONG_AGO)), ["Unschedulable", "DeadNode"]),
        (
            not_ready(node_json("b", 8, metadata=JUST_NOW), "node.kubernetes.io/unreachable"),
            ["Unschedulable", "DeadNode"],
        ),
    ],
)
def test_a_node_that_is_starting_is_told_from_one_that_has_died(node, reasons):
    assert list(causes([NODE, node, pod_json("p", 6)])) == reasons


def test_a_pod_that_tolerates_everything_is_told_that_its_only_node_is_dead():
    pod = pod_json("p", tolerations=[{"operator": "Exists"}], nodeSelector={ZONE: "b"})
    assert causes([NODE, not_ready(node_json("b", zone="b")), pod]) == {
        "DeadNode": "it would be bound to b, which is not ready"
    }


def test_a_failed_pod_is_not_called_pending():
    state = {"name": "main", "state": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}
    for on, heading in ((None, "default/p has Failed"), ("a", "default/p has Failed on a")):
        objects = [NODE, pod_json("p", 9, on=on, status={"phase": "Failed", "containerStatuses": [state]})]
        assert printed(objects, "why", "p") == [
            heading,
            "Failed: it has ended (OOMKilled, exit code 137); it takes no capacity, and will not be scheduled again",
        ]
        assert ask("why", objects, pod="p")["remedies"] == []


def test_a_terminating_pod_says_so():
    assert printed([NODE, pod_json("p", 9, metadata=DELETED)], "why", "p") == [
        "default/p is terminating",
        "Terminating: it is being deleted, and no scheduler will place it",
    ]
    stuck = [not_ready(node_json("a"), "node.kubernetes.io/unreachable"), pod_json("p", on="a", metadata=DELETED)]
    assert list(causes(stuck)) == ["Terminating", "DeadNode"]


def test_a_pod_that_has_a_node_may_still_not_run():
    waiting = {"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
    status = {"phase": "Pending", "conditions": [], "containerStatuses": [waiting]}
    assert causes([NODE, pod_json("p", on="a", status=status)])["NotRunning"].endswith("reports ImagePullBackOff")
    assert list(causes([NODE, pod_json("p", on="typo")])) == ["NodeNotFound"]
    assert causes([NODE, pod_json("p", on="a")]) == {}


def test_a_nominated_pod_waits_for_its_victim():
    pods = [
        pod_json("low", 3, on="a", metadata=DELETED),
        pod_json("p", 3, priority=9, status={"nominatedNodeName": "a"}),
    ]
    assert causes([NODE, *pods])["Reserved"].endswith("still terminating, such as default/low")


def test_each_cause_and_remedy_is_printed_once():
    lines = printed([NODE, pod_json("p", 12, None, schedulerName="nobody")], "why", "p")
    assert sum("no known scheduler" in line for line in lines) == lines.count("8 less CPU fits 1 node") == 1
