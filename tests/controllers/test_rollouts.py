"""What each kind of workload does with a change."""

import copy
import re

import pytest

from tests.support.asking import homes
from tests.support.checking import (
    about,
    check,
    findings,
    nodes,
    pace,
    resized,
    revised,
    running,
    snapshot_of,
    unready,
    verdict,
)
from tests.support.objects import (
    claim_json,
    claim_volumes,
    container,
    local_volume_json,
    node_json,
    pod_json,
    resource,
    storage_class_json,
    taint,
    toleration,
    workload_json,
)

FULL = pod_json("", 4)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [({}, "fail"), (pace(1, 0), "fail"), (pace(0, 1), "pass"), (pace(1, 1), "pass"), ({"type": "Recreate"}, "pass")],
)
def test_on_full_nodes_a_rollout_needs_a_pod_that_may_be_unavailable(strategy, expected):
    web, *pods = running("Deployment", "web", "abc", FULL, strategy=strategy)
    assert verdict([*nodes("abc"), web, *pods], [revised(web)]) == expected


def test_a_stuck_rollout_says_how_far_it_gets_and_which_pod_stops_it():
    web, *pods = running("Deployment", "web", "abc", pod_json("", 3), strategy=pace(0, 1))
    (finding,) = check([*nodes("ab", 3), node_json("c", 4), web, *pods], [revised(web, cpu=4)])["findings"]
    assert (finding["kind"], finding["object"], len(finding["pods"])) == ("rollout-stuck", "Deployment/default/web", 2)
    assert finding["message"] == (
        "the rollout stops at 1 new pods and 1 old ones. "
        "default/web-4 finds no node: 0/3 nodes are available: 3 Insufficient cpu."
    )


def test_a_new_size_takes_effect_first_so_old_pods_take_the_place_of_the_surge():
    web, *pods = running("Deployment", "web", "a", pod_json("", 2), strategy=pace(1, 0))
    cluster = [*nodes("a"), web, *pods]
    assert verdict(cluster, [revised(web, cpu=1)]) == "pass"
    assert verdict(cluster, [revised(web, cpu=1, replicas=2)]) == "fail"


def test_an_unready_old_pod_goes_without_making_anything_worse():
    web, *pods = running("Deployment", "web", "ab", FULL, strategy=pace(0, 1))
    assert verdict([*nodes("ab"), web, pods[0], unready(pods[1])], [revised(web)]) == "pass"


@pytest.mark.parametrize("cluster_as", [list, snapshot_of])
def test_any_edit_of_the_template_is_a_rollout_and_the_same_manifest_is_none(cluster_as):
    web, *pods = running("Deployment", "web", "a", FULL)
    cluster, with_argument = cluster_as([*nodes("a"), web, *pods]), copy.deepcopy(web)
    with_argument["spec"]["template"]["spec"]["containers"][0]["args"] = ["--verbose"]
    assert (verdict(cluster, [web]), verdict(cluster, [with_argument])) == ("pass", "fail")


def test_a_snapshot_keeps_no_value_of_a_template():
    template = pod_json("", annotations={"example.com/token": "hunter2"})
    template["spec"]["containers"][0] |= {"args": ["hunter2"], "env": [{"name": "A", "value": "hunter2"}]}
    job = {"jobTemplate": {"spec": workload_json("Job", "j", template)["spec"]}}
    workloads = [workload_json(kind, kind.lower(), template) for kind in ("Deployment", "StatefulSet", "DaemonSet")]
    workloads.append(resource("batch/v1", "CronJob", "nightly", spec=job))
    for workload in workloads:
        record = {"kubectl.kubernetes.io/last-applied-configuration": str(workload).replace("'", '"')}
        workload["metadata"]["annotations"] = record
    saved = snapshot_of(workloads)
    assert (saved.count(b"last-applied"), saved.count(b"hunter2")) == (4, 0)


def test_an_omitted_size_stays():
    web, *pods = running("Deployment", "web", "ab", FULL, strategy={"type": "Recreate"})
    change = revised(web)
    del change["spec"]["replicas"]
    assert check([*nodes("ab"), web, *pods], [change])["workloads"] == [
        {"object": "Deployment/default/web", "change": "rollout", "pods": 2}
    ]


def test_a_workload_that_was_written_without_its_pods_gets_them_before_the_change():
    web = workload_json("Deployment", "web", FULL, replicas=2)
    assert (verdict([*nodes("ab"), web], [revised(web)]), verdict([*nodes("abc"), web], [revised(web)])) == (
        "fail",
        "pass",
    )


def test_new_pods_get_the_sidecar_that_the_running_ones_have():
    web, pod = running("Deployment", "web", "a", pod_json("", 1))
    pod["spec"]["containers"].append(container("proxy", {"cpu": "1500m"}))
    answer = check([*nodes("a"), web, pod], [revised(web)])
    assert answer["verdict"] == "fail"
    assert "containers that its template lacks" in answer["warnings"][0]


def test_a_terminating_pod_goes_unless_its_node_is_not_ready():
    leaving = pod_json("leaving", 4, on="a", metadata={"deletionTimestamp": "2027-01-15T07:59:00Z"})
    dead = node_json("a")
    dead["status"]["conditions"][0]["status"] = "Unknown"
    change = [workload_json("Deployment", "web", FULL)]
    assert (verdict([*nodes("a"), leaving], change), verdict([dead, leaving], change)) == ("pass", "fail")


def test_a_stateful_set_is_updated_from_the_highest_ordinal_down_to_its_partition():
    db, *pods = running("StatefulSet", "db", "abc", pod_json("", 3))
    cluster = [*nodes("ab"), node_json("c", 8), db, *pods]
    kept = revised(db, cpu=6, updateStrategy={"rollingUpdate": {"partition": 2}})
    assert homes(about("simulate", cluster, [kept])) == {"db-2": "c"}
    stuck = about("simulate", cluster, [revised(db, cpu=6)])["unschedulable"]
    assert [(entry["pod"], entry["reason"]) for entry in stuck] == [
        ("default/db-1", "Unschedulable"),
        ("default/db-0", "RolloutStuck"),
    ]


@pytest.mark.parametrize(("policy", "expected"), [("OrderedReady", "fail"), ("Parallel", "pass")])
def test_an_ordered_stateful_set_waits_for_an_unready_pod_for_ever(policy, expected):
    db, first, second = running("StatefulSet", "db", "ab", podManagementPolicy=policy)
    assert verdict([*nodes("ab"), db, unready(first), second], [revised(db)]) == expected


def test_on_delete_gives_the_new_template_only_to_new_ordinals():
    db, *pods = running("StatefulSet", "db", "a", ordinals={"start": 0}, updateStrategy={"type": "OnDelete"})
    cluster = [*nodes("a"), db, *pods]
    assert (verdict(cluster, [revised(db, cpu=9)]), verdict(cluster, [revised(db, cpu=9, replicas=2)])) == (
        "pass",
        "fail",
    )


def test_each_ordinal_needs_a_volume_of_its_own():
    claims = [{"metadata": {"name": "data"}, "spec": claim_json("", "local")["spec"]}]
    db = workload_json("StatefulSet", "db", volumeClaimTemplates=claims, ordinals={"start": 5})
    cluster = [*nodes("abc"), storage_class_json("local"), *(local_volume_json(host, "local", host) for host in "ab")]
    assert sorted(homes(about("simulate", cluster, [resized(db, 2)]))) == ["db-5", "db-6"]
    assert check(cluster, [resized(db, 3)])["findings"][0]["pods"] == ["default/db-7"]
    assert about("capacity", [*cluster, resized(db, 1)], pod="statefulset/db")["replicas"] == 1


@pytest.mark.parametrize(("storage_class", "expected"), [(None, "pass"), ("disk", "pass"), ("typo", "fail")])
def test_a_new_claim_is_provisioned_if_its_class_exists(storage_class, expected):
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    disk = storage_class_json("disk", "disk.example.com", volumeBindingMode="Immediate", metadata=default)
    change = [claim_json("data", storage_class), workload_json("Job", "j", pod_json("", volumes=claim_volumes("data")))]
    assert verdict(snapshot_of([*nodes("a"), disk]), change) == expected


def test_a_claim_that_is_applied_again_stays_on_its_volume():
    bound = claim_json("data", "local", metadata={"annotations": {"pv.kubernetes.io/bind-completed": "yes"}})
    bound["spec"]["volumeName"] = "disk"
    cluster = [node_json("a", 1), node_json("b", 8), bound, local_volume_json("disk", "local", "a")]
    user = workload_json("Deployment", "web", pod_json("", 2, volumes=claim_volumes("data")))
    assert (
        "PersistentVolume's node affinity"
        in check(cluster, [claim_json("data", "local"), user])["findings"][0]["message"]
    )


def test_a_new_daemon_set_must_fit_every_node_that_it_tolerates():
    cluster = [*nodes("a"), node_json("full", 1, taints=[taint("gpu")])]
    picky, tolerant = (
        workload_json("DaemonSet", "agent", pod_json("", 2, tolerations=tolerations))
        for tolerations in ([], [toleration("gpu")])
    )
    assert verdict(cluster, [picky]) == "pass"
    assert check(cluster, [tolerant])["findings"][0]["pods"] == ["default/agent-full"]


@pytest.mark.parametrize(("steps", "expected"), [(pace(0, 1), "pass"), (pace(1, 0), "fail")])
def test_a_daemon_sets_surge_pod_must_fit_beside_the_old_one(steps, expected):
    agent, *pods = running("DaemonSet", "agent", "ab", pod_json("", 3), updateStrategy=steps)
    assert verdict([*nodes("ab"), agent, *pods], [revised(agent)]) == expected


def cron_job(name, cpu, **spec):
    job = workload_json("Job", name, pod_json("", cpu))["spec"]
    return resource("batch/v1", "CronJob", name, spec={"schedule": "@daily", "jobTemplate": {"spec": job}, **spec})


def test_each_cron_job_runs_alone():
    assert verdict(nodes("a"), [cron_job("one", 3), cron_job("two", 3), cron_job("off", 9, suspend=True)]) == "pass"
    assert findings(nodes("a"), [cron_job("one", 3), cron_job("big", 5)]) == {
        "CronJob/default/big": "pods-unschedulable"
    }


def test_a_jobs_template_cannot_be_changed_but_a_hook_is_made_anew():
    job = workload_json("Job", "migrate", FULL) | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}
    hook = revised(workload_json("Job", "migrate", FULL))
    assert findings([*nodes("a"), job], [hook]) == {"Job/default/migrate": "apply-refused"}
    hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-upgrade"}
    assert homes(about("simulate", [*nodes("a"), job], [hook])) == {"migrate-0": "a"}


def test_a_selector_cannot_be_changed():
    web, *pods = running("Deployment", "web", "a", pod_json("", labels={"tier": "front"}))
    change = revised(web, selector={"matchLabels": {"app": "web", "tier": "front"}})
    assert findings([*nodes("a"), web, *pods], [change]) == {"Deployment/default/web": "apply-refused"}


def autoscaler(least, most):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": least, "maxReplicas": most}
    return resource("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec)


@pytest.mark.parametrize("cluster_as", [list, snapshot_of])
def test_an_autoscaler_alone_scales_a_running_workload_and_its_maximum_only_warns(cluster_as):
    cluster = cluster_as([*nodes("a"), *running("Deployment", "web", "aa")])
    assert verdict(cluster, [autoscaler(5, 5)]) == "fail"
    answer = check(cluster, [autoscaler(3, 9)])
    assert answer["verdict"] == "pass"
    assert answer["warnings"] == [
        "HorizontalPodAutoscaler/default/web may scale Deployment/default/web to 9, but 4 fit: "
        "0/1 nodes are available: 1 Insufficient cpu."
    ]


def test_a_scaled_objects_minimum_counts():
    spec = {"scaleTargetRef": {"name": "web"}, "minReplicaCount": 5}
    scaled = resource("keda.sh/v1alpha1", "ScaledObject", "web", spec=spec)
    assert verdict([*nodes("a"), *running("Deployment", "web", "aa")], [scaled]) == "fail"


@pytest.mark.parametrize(("most", "warnings"), [(4, []), (5, ["to 5, but 4 fit"]), (9, ["to 9, but 4 fit"])])
def test_a_workload_that_is_scaled_to_zero_needs_room_for_its_whole_maximum(most, warnings):
    spec = {"scaleTargetRef": {"name": "web"}, "minReplicaCount": 0, "maxReplicaCount": most}
    scaled = resource("keda.sh/v1alpha1", "ScaledObject", "web", spec=spec)
    answer = check([*nodes("a"), *running("Deployment", "web", "")], [scaled])
    assert re.findall(r"to \d+, but \d+ fit", " ".join(answer["warnings"])) == warnings


def hook(name, cpu, steps, kind="Job"):
    made = workload_json("Job", name, pod_json("", cpu)) if kind == "Job" else pod_json(name, cpu)
    made["metadata"]["annotations"] = {"helm.sh/hook": steps}
    return made


def test_hooks_run_alone_before_or_after_the_release_and_tests_not_at_all():
    web = workload_json("Deployment", "web", pod_json("", 3))
    idle = [hook("test", 9, "test", "Pod"), hook("cleanup", 9, "pre-delete")]
    assert (
        verdict(nodes("a"), [*idle, hook("one", 4, "pre-install"), hook("two", 4, "pre-install, test"), web]) == "pass"
    )
    assert findings(nodes("a"), [hook("after", 2, "post-upgrade"), web]) == {"Job/default/after": "pods-unschedulable"}


def test_a_hook_before_the_release_cannot_use_what_the_release_frees():
    web, *pods = running("Deployment", "web", "aa", pod_json("", 2))
    change = [hook("migrate", 2, "pre-upgrade"), resized(web, 1)]
    assert findings([*nodes("a"), web, *pods], change) == {"Job/default/migrate": "pods-unschedulable"}


def with_a_disk(**driver):
    claim = claim_json("data", "disk", metadata={"annotations": {"pv.kubernetes.io/bind-completed": "yes"}})
    claim["spec"]["volumeName"] = "disk"
    spec = {"accessModes": ["ReadWriteOnce"], "csi": {"driver": "disk.example.com", "volumeHandle": "1"}}
    driver = resource("storage.k8s.io/v1", "CSIDriver", "disk.example.com", spec=driver)
    return [*nodes("ab"), claim, resource("v1", "PersistentVolume", "disk", spec=spec), driver]


def test_a_surge_pod_on_another_node_cannot_attach_a_read_write_once_volume():
    web, pod = running("Deployment", "web", "a", pod_json("", 3, volumes=claim_volumes("data")))
    (finding,) = check([*with_a_disk(), web, pod], [revised(web)])["findings"]
    assert finding["kind"] == "rollout-stuck"
    assert "cannot start: Multi-Attach error: it goes to b" in finding["message"]
    assert verdict([*with_a_disk(attachRequired=False), web, pod], [revised(web)]) == "pass"
    assert verdict([*with_a_disk(), web, pod], [revised(web, strategy=pace(1, 1))]) == "pass"
    assert verdict([*with_a_disk(), web, pod], drain=("a",)) == "pass"


def test_a_daemon_set_that_tolerates_a_dead_node_never_finishes():
    dead = node_json("dead", taints=[taint("node.kubernetes.io/unreachable")])
    dead["status"]["conditions"][0]["status"] = "Unknown"
    agent = workload_json("DaemonSet", "agent", pod_json("", tolerations=[{"operator": "Exists"}]))
    assert findings([*nodes("a"), dead], [agent]) == {"DaemonSet/default/agent": "pods-cannot-start"}


def test_a_daemon_sets_finding_leaves_out_the_other_nodes():
    (finding,) = check([*nodes("a"), node_json("b", 1)], [workload_json("DaemonSet", "d", pod_json("", 2))])["findings"]
    assert finding["message"] == "default/d-b finds no node: 0/2 nodes are available: 1 Insufficient cpu"


def test_a_workload_that_the_change_has_twice_is_still_new():
    big = workload_json("Deployment", "big", pod_json("", 9))
    assert verdict(nodes("a"), [big, big]) == "fail"


@pytest.mark.parametrize(
    ("kind", "spec", "expected"),
    [
        ("StatefulSet", {}, "fail"),
        ("Deployment", {"strategy": {"type": "Recreate"}}, "fail"),
        ("Deployment", {}, "pass"),
    ],
)
def test_an_old_pod_on_a_dead_node_never_goes(kind, spec, expected):
    dead = node_json("dead", taints=[taint("node.kubernetes.io/unreachable")])
    dead["status"]["conditions"][0]["status"] = "Unknown"
    workload, pod = running(kind, "web", ["dead"], **spec)
    assert verdict([*nodes("a"), dead, workload, pod], [revised(workload)]) == expected
    assert findings([*nodes("a"), dead, workload, pod], drain=("dead",)) == {"Node/dead": "drain-stuck"}


def test_a_claim_that_waited_for_its_pod_stays_on_that_volume():
    claims = [{"metadata": {"name": "data"}, "spec": claim_json("", "local")["spec"]}]
    db = workload_json("StatefulSet", "db", volumeClaimTemplates=claims)
    cluster = [*nodes("ab"), storage_class_json("local"), *(local_volume_json(host, "local", host) for host in "ab")]
    assert (verdict(cluster, [db]), verdict(cluster, [db], roll="pool=main")) == ("pass", "fail")


def test_a_jobs_own_pod_counts_without_the_jobs_labels():
    cluster = [*nodes("a"), pod_json("j-x", 2, on="a", owner="Job/j")]
    assert homes(about("simulate", cluster, [workload_json("Job", "j", pod_json("", 2), parallelism=2)])) == {
        "j-0": "a"
    }


def test_a_claim_that_names_no_class_needs_a_default_one():
    change = [claim_json("data", None), workload_json("Job", "j", pod_json("", volumes=claim_volumes("data")))]
    assert verdict([*nodes("a"), storage_class_json("disk", "disk.example.com")], change) == "fail"
