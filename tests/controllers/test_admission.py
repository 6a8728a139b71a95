"""ResourceQuotas and LimitRanges."""

import pytest

from tests.support.checking import about, check, findings, nodes, pace, revised, running, snapshot_of, verdict
from tests.support.objects import GPU, claim_json, container, pod_json, resource, workload_json

ROOMY = nodes("ab", 64)


def quota(hard, used=None, **spec):
    status = {"status": {"used": used}} if used else {}
    return resource("v1", "ResourceQuota", "team", spec={"hard": hard, **spec}, **status)


def limited(request, limit, **spec):
    return pod_json("", containers=[container("main", {"cpu": request}, {"cpu": limit})], **spec)


def refusal(cluster, change):
    (finding,) = check(cluster, change)["findings"]
    return finding["message"].rpartition("refused: ")[2]


@pytest.mark.parametrize("cluster_as", [list, snapshot_of])
@pytest.mark.parametrize(("steps", "expected"), [(pace(1, 0), "fail"), (pace(1, 1), "pass")])
def test_a_full_quota_on_limits_stops_a_surge_until_an_old_pod_goes(cluster_as, steps, expected):
    web, *pods = running("Deployment", "web", "ab", limited("1", "2"), strategy=steps)
    assert verdict(cluster_as([*ROOMY, web, *pods, quota({"limits.cpu": "5"})]), [revised(web)]) == expected


def test_the_refusal_is_in_the_api_servers_words_and_the_status_counts_pods_that_the_input_lacks():
    cluster = [*ROOMY, quota({"requests.cpu": "4", "pods": "9"}, {"requests.cpu": "3500m", "pods": "2"})]
    assert refusal(cluster, [workload_json("Deployment", "web", pod_json("", 1))]) == (
        "exceeded quota: team, requested: requests.cpu=1, used: requests.cpu=3500m, limited: requests.cpu=4"
    )


def test_a_quota_on_limits_needs_them_stated_or_defaulted():
    change, rule = [workload_json("Deployment", "web")], quota({"limits.cpu": "5"})
    defaults = resource("v1", "LimitRange", "l", spec={"limits": [{"type": "Container", "default": {"cpu": "1"}}]})
    assert refusal([*ROOMY, rule], change) == "failed quota: team: must specify limits.cpu for: main"
    assert verdict([*ROOMY, rule, defaults], change) == "pass"


@pytest.mark.parametrize(
    ("scope", "covered"),
    [
        ({"scopes": ["Terminating"]}, False),
        ({"scopes": ["NotTerminating", "NotBestEffort"]}, True),
        ({"scopes": ["BestEffort"]}, False),
        ({"scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "Exists"}]}}, False),
    ],
)
def test_scopes(scope, covered):
    assert verdict([*ROOMY, quota({"pods": "0"}, **scope)], [workload_json("Job", "j")]) == (
        "fail" if covered else "pass"
    )


@pytest.mark.parametrize(
    ("template", "is_best_effort"),
    [
        (pod_json("", None, None), True),
        (pod_json("", None, None, runtimeClassName="sandbox"), True),
        (limited("0", "1"), False),
        (pod_json("", None, "1Mi", runtimeClassName="sandbox"), False),
    ],
)
def test_a_limit_ends_best_effort_and_an_overhead_does_not(template, is_best_effort):
    sandbox = resource("node.k8s.io/v1", "RuntimeClass", "sandbox", overhead={"podFixed": {"memory": "120Mi"}})
    cluster = [*ROOMY, sandbox, quota({"pods": "0"}, scopes=["BestEffort"])]
    assert verdict(cluster, [workload_json("Job", "j", template)]) == ("fail" if is_best_effort else "pass")


@pytest.mark.parametrize(("name", "expected"), [(f"requests.{GPU}", "fail"), (GPU, "pass"), (f"limits.{GPU}", "pass")])
def test_a_quota_limits_an_extended_resource_only_as_requests(name, expected):
    cluster = [*nodes("a", extra={GPU: 1}), quota({name: "0"})]
    assert verdict(cluster, [workload_json("Job", "j", pod_json("", extra={GPU: 1}))]) == expected


def test_a_bare_pod_and_a_claim_of_the_change_are_charged():
    cluster = [*ROOMY, quota({"pods": "0", "requests.storage": "1Gi"})]
    assert findings(cluster, [pod_json("bare"), claim_json("data", "disk", "2Gi")]) == {
        "Pod/default/bare": "pods-refused",
        "PersistentVolumeClaim/default/data": "apply-refused",
    }


def test_a_lowered_quota_refuses_the_replacements_of_a_drain():
    cluster = [*ROOMY, *running("Deployment", "web", "ab")]
    assert findings(cluster, [quota({"pods": "1"})], drain=("a",)) == {"Deployment/default/web": "pods-refused"}


def test_what_a_quota_counts_and_berth_does_not_is_named():
    answer = check([*ROOMY, quota({"services": "1"})], [workload_json("Job", "j")])
    assert answer["warnings"] == ["ResourceQuota default/team: berth does not count services"]


@pytest.mark.parametrize(
    ("rule", "why"),
    [
        ({"type": "Container", "max": {"cpu": "2"}}, "maximum cpu usage per Container is 2"),
        ({"type": "Pod", "min": {"cpu": "2"}}, "minimum cpu usage per Pod is 2"),
        (
            {"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}},
            "cpu max limit to request ratio per Container is 2",
        ),
    ],
)
def test_a_limit_range_refuses_what_is_beyond_its_bounds(rule, why):
    cluster = [*ROOMY, resource("v1", "LimitRange", "l", spec={"limits": [rule]})]
    assert refusal(cluster, [workload_json("Job", "j", limited("1", "3"))]).startswith(why)


def test_capacity_and_estimate_stop_at_the_quota():
    cluster = [*ROOMY, *running("Deployment", "web", "ab"), quota({"pods": "5"})]
    answer = about("capacity", snapshot_of(cluster), pod="deployment/web")
    assert (answer["replicas"], answer["stoppedBy"][:20]) == (3, "exceeded quota: team")
    estimate = about("estimate", cluster, [workload_json("Deployment", "new", replicas=4)])
    assert (len(estimate["placements"]), [entry["reason"] for entry in estimate["unschedulable"]]) == (
        3,
        ["FailedCreate"],
    )


def test_a_limit_range_refuses_a_bare_pod_and_a_replacement():
    rule = resource("v1", "LimitRange", "l", spec={"limits": [{"type": "Container", "max": {"cpu": "500m"}}]})
    assert findings([*ROOMY, rule], [pod_json("bare", 1)]) == {"Pod/default/bare": "pods-refused"}
    assert verdict([*ROOMY, rule, *running("Deployment", "web", "a")], drain=("a",)) == "fail"


def test_a_request_above_its_limit_is_refused_without_any_limit_range():
    assert refusal(ROOMY, [workload_json("Job", "j", limited("2", "1"))]) == (
        'container "main" requests more cpu than its limit of 1'
    )
