"""berth's reading of disruption budgets, against a real API server and a real disruption controller."""

import itertools

import pytest

from berth.engine.state.budgets import Disruptions
from berth.manifests.assembly import assemble
from tests.support.asking import engine_with, read
from tests.support.control_plane import PODS, collection
from tests.support.objects import app_selector, budget_json, parse, pod_json, resource
from tests.support.programs import eventually

BUDGETS = collection(budget_json("any"))
READY, UNREADY = ([{"type": "Ready", "status": status}] for status in ("True", "False"))
POD_STATUSES = {
    "ready": {"phase": "Running", "conditions": READY},
    "unready": {"phase": "Running", "conditions": UNREADY},
    "silent": {"phase": "Running"},
    "unknown": {"phase": "Unknown"},
    "pending": {"phase": "Pending"},
    "succeeded": {"phase": "Succeeded"},
    "failed": {"phase": "Failed"},
    "terminating": {"phase": "Running", "conditions": READY},
}


@pytest.fixture
def cluster(cluster):
    cluster.call("DELETE", BUDGETS)
    yield cluster
    cluster.call("DELETE", BUDGETS)


def create_pods(cluster, names):
    for name in names:
        cluster.create(pod_json(name, on="a", labels={"app": "web"}))
        cluster.call("PATCH", f"{PODS}/{name}/status", {"status": POD_STATUSES[name.partition("-")[0]]})
        if name == "terminating":
            cluster.call("DELETE", f"{PODS}/{name}")
    return [cluster.call("GET", f"{PODS}/{name}") for name in names]


def budget(name, **spec):
    return resource("policy/v1", "PodDisruptionBudget", name, "default", spec={"minAvailable": 1, **spec})


def status(current, desired, **more):
    healthy = {"currentHealthy": current, "desiredHealthy": desired}
    return {"observedGeneration": 1, "disruptionsAllowed": max(0, current - desired), **healthy, **more}


def cases():
    """Each is a list of budgets, with the status of each."""
    ours, when = {"selector": app_selector("web")}, "2027-01-15T08:00:00Z"
    statuses = [status(*healthy) for healthy in ((3, 2), (2, 2), (1, 2), (0, 0), (1, 0))]
    statuses += [status(3, 2, observedGeneration=0), status(1, 2, observedGeneration=0)]
    statuses += [status(2, 3, disruptedPods={"ready": when, "unready": when})]
    for policy, given in itertools.product(("IfHealthyBudget", "AlwaysAllow"), statuses):
        yield [(budget("one", **ours, unhealthyPodEvictionPolicy=policy), given)]
    for count, policy in ((2000, "IfHealthyBudget"), (2001, "AlwaysAllow")):  # the server is slow with these
        given = status(3, 2, disruptedPods={f"p{index}": when for index in range(count)})
        yield [(budget("one", **ours, unhealthyPodEvictionPolicy=policy), given)]
    for selector in ({}, {"selector": {}}, {"selector": app_selector("other")}):
        yield [(budget("one", **selector), status(1, 2))]
        yield [(budget("one", **selector), status(3, 2)), (budget("two", **ours), status(3, 2))]
    yield [(budget(name, **ours, unhealthyPodEvictionPolicy="AlwaysAllow"), status(3, 2)) for name in ("one", "two")]


def is_evictable(cluster, name):
    eviction = resource("policy/v1", "Eviction", name, "default", deleteOptions={"dryRun": ["All"]})
    reply = cluster.request("POST", f"{PODS}/{name}/eviction", eviction)
    assert reply.status in (201, 403, 429, 500), reply.data
    return reply.status == 201


def test_a_pod_may_go_exactly_when_the_eviction_api_lets_it(cluster):
    pods, verdicts = create_pods(cluster, POD_STATUSES), set()
    for case in cases():
        cluster.call("DELETE", BUDGETS)
        cluster.create(*(written for written, _ in case))
        budgets = [
            cluster.call("PATCH", f"{BUDGETS}/{written['metadata']['name']}/status", {"status": given})
            for written, given in case
        ]
        expected = {name: is_evictable(cluster, name) for name in POD_STATUSES}
        from_files = assemble(read([*budgets, *pods])).objects
        for objects in (map(parse, budgets), from_files):
            disruptions = Disruptions(engine_with(*objects).cluster)
            assert {pod.name: not disruptions.objection([pod]) for pod in map(parse, pods)} == expected, str(case)[:500]
        verdicts.add((expected["ready"], expected["unready"]))
    assert verdicts == {(True, True), (False, True), (False, False)}


def test_a_budget_without_a_status_gets_the_one_that_the_controller_gives_it(cluster):
    pods = create_pods(cluster, ["ready-0", "ready-1", "ready-2", "unready", "silent", "pending", "terminating"])
    specs = {f"least-{least}": {"minAvailable": least} for least in (0, 2, 3, 5)} | {"neither": {"minAvailable": None}}
    written = [budget(name, selector=app_selector("web"), **spec) for name, spec in specs.items()]
    cluster.create(*written)
    with cluster.controllers("disruption-controller"):
        eventually(lambda: all(found["status"].get("observedGeneration") for found in cluster.items(BUDGETS)), 60)

    def numbers(budgets):
        return {found.name: (found.allowed, found.current_healthy, found.desired_healthy) for found in budgets}

    seen = [parse(cluster.call("GET", f"{BUDGETS}/{name}")) for name in specs]
    assert numbers(assemble(read([*written, *pods])).objects) == numbers(seen)
