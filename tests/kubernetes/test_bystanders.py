"""One tenant's pods, however awkward, do not hold up another's."""

from tests.support.asking import config_json
from tests.support.objects import OURS, gang, group_json, node_json, pod_json, replicas_json, resource
from tests.support.platform import Platform, written
from tests.support.plugin_packages import install_package
from tests.support.programs import Redis, eventually

TENANT = "/api/v1/namespaces/awkward/pods"
ADMISSION = "admissionregistration.k8s.io/v1"

# With it, each look at a node for a pod labelled `costly` takes 2 ms, so a search for victims takes minutes.
COSTLY_PLUGIN = """
import time
from berth.plugin import Filter, Verdict

class Costly(Filter):
    def filter(self, cycle):
        time.sleep(0.002 * ("costly" in cycle.pod.labels))
        return Verdict.everywhere()
"""


def test_costly_pods_of_high_priority_share_the_worker_and_say_why_they_wait(cluster, tmp_path):
    cluster.ensure(
        resource("v1", "Namespace", "awkward"),
        resource("scheduling.k8s.io/v1", "PriorityClass", "top", value=99),
    )
    cluster.create(*(node_json(f"n{i}", 16, labels={"rack": f"r{i // 10}"}) for i in range(40)))
    cluster.create(*(pod_json(f"low{i}", on=f"n{i % 40}", namespace="awkward") for i in range(400)))
    costly = {"namespace": "awkward", "priorityClassName": "top", **OURS}
    membership = gang("g", 10, "rack")
    membership["labels"]["costly"] = "yes"
    config = written(tmp_path / "config", config_json({"plugins": {"filter": {"enabled": [{"name": "Costly"}]}}}))
    env = install_package(tmp_path, COSTLY_PLUGIN, "Costly")
    with Platform(tmp_path, "--kubeconfig", cluster.kubeconfig, "--config", config, env=env):
        cluster.create(*replicas_json(10, "gang", cpu=16, **membership, **costly))
        for number in range(5):
            cluster.create(pod_json(f"ordinary{number}", **OURS))
            cluster.call("DELETE", f"{TENANT}/low{number}", {"gracePeriodSeconds": 0})
            cluster.bound(number + 1)

        def reasons():
            return [
                condition["reason"]
                for condition in cluster.call("GET", f"{TENANT}/gang-0")["status"].get("conditions", ())
            ]

        eventually(lambda: reasons() == ["Searching"])


def test_a_pod_that_cannot_be_fenced_keeps_only_its_own_room(cluster, tmp_path):
    cluster.ensure(resource("v1", "Namespace", "awkward"))
    cluster.create(node_json("a"), pod_json("frozen", 3, namespace="awkward", nodeSelector={"no": "node"}, **OURS))
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods/status"]}
    scope = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "awkward"}}, "resourceRules": [rule]}
    policy = resource(ADMISSION, "ValidatingAdmissionPolicy", "frozen")
    policy["spec"] = {"matchConstraints": scope, "validations": [{"expression": "false"}]}
    binding = resource(ADMISSION, "ValidatingAdmissionPolicyBinding", "frozen")
    binding["spec"] = {"policyName": "frozen", "validationActions": ["Deny"]}
    cluster.call("POST", f"/apis/{ADMISSION}/validatingadmissionpolicies", policy)
    cluster.call("POST", f"/apis/{ADMISSION}/validatingadmissionpolicybindings", binding)
    eventually(lambda: cluster.request("PATCH", f"{TENANT}/frozen/status", {}).status == 422)
    with (
        Redis(tmp_path) as redis,
        Platform(tmp_path, "--kubeconfig", cluster.kubeconfig, "--redis", redis.url) as berth,
    ):
        try:
            redis.client.flushall()
            eventually(lambda: berth.metric('berth_degraded{cause="unfenced_pods"'))
            cluster.create(pod_json("small", 1, **OURS), pod_json("large", 2, **OURS))
            assert cluster.bound(1) == {"small": "a"}
            assert "cannot be fenced" in cluster.condition("large")[1]
            assert berth.readiness() == (200, [])
        finally:
            cluster.call("DELETE", f"/apis/{ADMISSION}/validatingadmissionpolicybindings/frozen")
        assert cluster.bound(2) == {"small": "a", "large": "a"}


def test_a_planned_node_that_joins_and_goes_does_not_block_the_next_plan(cluster, tmp_path):
    groups = written(tmp_path / "groups.json", group_json("main"))
    cluster.create(pod_json("p", 3, **OURS))
    with Platform(tmp_path, "--kubeconfig", cluster.kubeconfig, "--node-groups", groups) as berth:
        eventually(lambda: berth.metric("berth_planned_nodes") == 1)
        starting = [{"key": "starting", "effect": "NoSchedule"}]
        cluster.create(node_json("new", zone="a", labels={"pool": "main"}, taints=starting))
        eventually(lambda: berth.metric("berth_planned_nodes") == 0)
        cluster.call("DELETE", "/api/v1/nodes/new")
        eventually(lambda: berth.metric("berth_planned_nodes") == 1)
