"""InstanceTypes and NodePools in a real API server."""

from tests.support.agreement import agreed, through_cli
from tests.support.catalog import node_pool_json, requirement
from tests.support.checkout import ROOT
from tests.support.commands import answered
from tests.support.objects import pod_json, resource
from tests.support.platform import Platform
from tests.support.programs import eventually


def test_what_catalog_prints_can_be_applied_and_is_planned_with(cluster, crds, redis, tmp_path):
    crds.add_from_chart("instancetypes")
    crds.add("karpenter.sh", "NodePool", "v1", scope="Cluster")
    crds.add("karpenter.k8s.aws", "EC2NodeClass", "v1", scope="Cluster")
    for made in answered("catalog", ROOT / "examples/machines.csv", "--zone", "a")["items"]:
        assert crds.create(made)["spec"] == made["spec"]
    crds.create(resource("karpenter.k8s.aws/v1", "EC2NodeClass", "c", spec={"instanceStorePolicy": "RAID0"}))
    node_class = {"nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "c"}}
    crds.create(node_pool_json("general", requirement("kubernetes.io/arch", "amd64"), node=node_class))
    cluster.create(pod_json("big", 6, "20Gi", schedulerName="berth"))

    with Platform(tmp_path, "--kubeconfig", cluster.kubeconfig, "--redis", redis.url) as platform:
        cluster.condition("big")
        eventually(lambda: platform.client.estimate().scale_up)
        direct = answered("estimate", "--kubeconfig", cluster.kubeconfig)
        answer = agreed(platform.client.estimate(), through_cli(platform, "estimate"), direct)
    assert (answer["scaleUp"], answer["pricePerHour"]) == ([{"group": "general-m1.2xlarge-a-spot", "add": 1}], 0.14)
    assert "instanceStorePolicy" in str(direct["warnings"])
