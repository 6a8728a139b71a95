"""Budgets in files. tests/kubernetes/test_budgets.py compares the rules themselves with a real API server."""

import pytest

from tests.support.asking import ask
from tests.support.objects import budget_json, group_json, node_json, policy_json, replicas_json, taint

NODES = [node_json("old", taints=[taint("old")]), node_json("new")]
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
UNREADY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
RUNNING, PENDING = {"phase": "Running"}, {"phase": "Pending"}


def pods(*statuses, on="old"):
    written = replicas_json(len(statuses), on=[on] * len(statuses))
    for pod, status in zip(written, statuses, strict=True):
        del pod["status"]
        pod |= {"status": status} if status else {}
    return written


def evicted(*objects):
    plan = ask("rebalance", [*NODES, *objects, policy_json({"RemovePodsViolatingNodeTaints": {}})])
    return [int(eviction["pod"].removeprefix("default/web-")) for eviction in plan["evictions"]]


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ([READY, READY, READY], [0]),
        ([READY, READY, UNREADY], [2]),
        ([READY, READY, RUNNING], [2]),
        ([READY, UNREADY, UNREADY], []),
        ([READY, READY, PENDING], [2]),
        ([None, None, None], [0]),
        ([None, None, PENDING], [2]),
        ([RUNNING, RUNNING, RUNNING], [0]),
    ],
)
def test_a_budget_without_a_status(statuses, expected):
    assert evicted(*pods(*statuses), budget_json("web", maxUnavailable=1)) == expected


def test_a_bound_pod_without_a_status_is_protected_and_a_pending_one_is_not():
    assert evicted(*pods(None, PENDING), budget_json("web", 0)) == [1]


@pytest.mark.parametrize(("version", "expected"), [("policy/v1", []), ("policy/v1beta1", [0])])
def test_an_empty_selector(version, expected):
    budget = budget_json("web", 0, selector={}, maxUnavailable=0) | {"apiVersion": version}
    assert evicted(*pods(READY), budget) == expected


def budgets(*names, allowed, generation=0):
    return [budget_json("web", allowed) | {"metadata": {"name": name, "generation": generation}} for name in names]


@pytest.mark.parametrize(
    ("status", "given", "warning"),
    [
        (READY, budgets("one", allowed=1), None),
        (READY, budgets("one", allowed=0), "PodDisruptionBudget default/one allows no disruption"),
        (PENDING, budgets("one", "two", allowed=0), None),
        (READY, budgets("one", "two", allowed=1), "several PodDisruptionBudgets cover default/web-0"),
    ],
)
def test_a_drain_warns_and_scale_down_holds_back_alike(status, given, warning):
    objects = [node_json("a", labels={"pool": "p"}), node_json("b"), *pods(status, on="a"), *given]
    warnings = ask("simulate", objects, drain=("a",))["warnings"]
    assert [warning in said for said in warnings] == ([True] if warning else [])
    scale_down = ask("estimate", [*objects, group_json("p")], scale_down=True)["scaleDown"]
    assert [drained["node"] for drained in scale_down] == ([] if warning else ["a"])


def test_a_stale_status_holds_back_a_scale_down_now_but_not_a_drain_which_waits_for_it():
    objects = [node_json("a", labels={"pool": "p"}), node_json("b"), *pods(READY, on="a")]
    objects += budgets("one", allowed=1, generation=2)
    assert ask("simulate", objects, drain=("a",))["unschedulable"] == []
    assert ask("estimate", [*objects, group_json("p")], scale_down=True)["scaleDown"] == []
