"""Gangs on a real API server, with Volcano's and Kueue's objects."""

from tests.support.control_plane import PODS, path_of
from tests.support.objects import GPU, node_json, replicas_json, resource
from tests.support.platform import Platform
from tests.support.programs import eventually
from tests.support.statuses import VOLCANO


def test_a_volcano_gang_waits_for_its_queue_takes_one_rack_and_keeps_a_failed_members_place(cluster, crds, tmp_path):
    crds.add("scheduling.volcano.sh", "PodGroup", "v1beta1")
    crds.add("scheduling.volcano.sh", "Queue", "v1beta1", scope="Cluster")
    small = crds.create(resource(VOLCANO, "Queue", "small", spec={"capability": {GPU: 8}}))
    group = crds.create(resource(VOLCANO, "PodGroup", "g", spec={"minMember": 2, "queue": "small"}))
    annotations = {"scheduling.k8s.io/group-name": "g", "kueue.x-k8s.io/podset-required-topology": "rack"}
    *members, replacement = replicas_json(3, extra={GPU: 8}, annotations=annotations, schedulerName="berth")
    nodes = [node_json(name, extra={GPU: 8}, labels={"rack": name[0]}) for name in ("p0", "q0", "q1")]

    def pod(name):
        return cluster.call("GET", f"{PODS}/{name}")

    def home_of(name):
        return eventually(lambda: pod(name)["spec"].get("nodeName"))

    cluster.create(*nodes, *members)
    with Platform(tmp_path, "--kubeconfig", cluster.kubeconfig) as platform:
        [condition] = eventually(lambda: pod("web-0")["status"].get("conditions"))
        assert f"the gang default/g needs 16 {GPU}" in condition["message"]
        eventually(lambda: cluster.call("GET", path_of(group)).get("status", {}).get("phase") == "Inqueue")

        cluster.call("PATCH", path_of(small), {"spec": {"capability": {GPU: 16}}})
        assert {home_of("web-0"), home_of("web-1")} == {"q0", "q1"}

        cluster.call("PATCH", f"{PODS}/web-1/status", {"status": {"phase": "Failed"}})
        eventually(lambda: platform.metric("berth_gang_reserved_nodes") == 1)
        cluster.create(replacement)
        assert home_of("web-2") == home_of("web-1")
        eventually(lambda: platform.metric("berth_gang_reserved_nodes") == 0)
