"""What a running pod holds while it is resized, by the totals in its status."""

import pytest

from tests.support.objects import container, pod

INFEASIBLE = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]
DEFERRED = [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}]


def totals(running_with, allocated, conditions=()):
    status = {"resources": {"requests": {"cpu": running_with}}, "allocatedResources": {"cpu": allocated}}
    return status | {"conditions": list(conditions)}


@pytest.mark.parametrize("pod_level", [True, False])
@pytest.mark.parametrize(
    ("wanted", "status", "held"),
    [
        (1, totals(3, 1), 3000),  # shrinking
        (1, totals(1, 2), 2000),
        (4, totals(2, 2), 4000),  # growing
        (4, totals(2, 2, DEFERRED), 4000),
        (4, totals(2, 2, INFEASIBLE), 2000),
    ],
)
def test_a_pod_holds_the_most_that_it_has_or_may_still_get(pod_level, wanted, status, held):
    spec = {"cpu": None, "resources": {"requests": {"cpu": wanted}}} if pod_level else {"cpu": wanted}
    demand = pod("p", memory=None, on="a", status=status, **spec).demand
    assert (demand.of("cpu"), demand.scored_cpu) == (held, held)


def test_containers_that_trade_cpu_are_charged_their_total_where_the_kubelet_reports_one():
    containers = [container("a", {"cpu": 3}), container("b", {"cpu": 1})]
    before = [{"name": name, "resources": {"requests": {"cpu": cpu}}} for name, cpu in (("a", 1), ("b", 3))]
    status = {"containerStatuses": before}
    assert pod("p", on="a", containers=containers, status=status).demand.of("cpu") == 6000
    assert pod("p", on="a", containers=containers, status=status | totals(4, 4)).demand.of("cpu") == 4000


def test_overhead_and_extended_resources_stay():
    spec = {"resources": {"requests": {"cpu": 1}}, "overhead": {"cpu": "250m"}, "extra": {"example.com/gpu": 1}}
    demand = pod("p", memory=None, on="a", status=totals(2, 1), **spec).demand
    assert dict(demand.requests) == {"cpu": 2250, "example.com/gpu": 1}


def test_pods_that_differ_in_one_detail_do_not_share_their_requests():
    a, b = container("a", {"cpu": 1}), container("b", {"cpu": 2})

    def granted(name):
        return {"containerStatuses": [{"name": name, "resources": {"requests": {"cpu": 4}}}]}

    cpu_by_fields = [
        (3000, {"containers": [a, b]}),
        (2000, {"containers": [a], "initContainers": [b]}),
        (3000, {"containers": [a], "initContainers": [b | {"restartPolicy": "Always"}]}),
        (4000, {"containers": [a, b], "overhead": {"cpu": 1}}),
        (6000, {"containers": [a, b], "status": granted("a")}),
        (5000, {"containers": [a, b], "status": granted("b")}),
        (5000, {"containers": [a | {"name": "b"}, b | {"name": "a"}], "status": granted("a")}),
    ]
    for cpu, fields in cpu_by_fields:
        assert pod("p", on="a", **fields).demand.of("cpu") == cpu, fields
