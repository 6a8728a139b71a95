"""The chart's own pods, from the image. The API server, the controllers, kube-scheduler and Helm are real."""

import contextlib
import json

import pytest
import urllib3

from tests.containers.engine import Network, docker, run
from tests.containers.kubelet import NODE, Kubelet
from tests.support.chart import CHART, HelmFailed, files_of, helm, render
from tests.support.checkout import ROOT
from tests.support.control_plane import ControlPlane, Refused
from tests.support.objects import node_json, pod_json, resource, taint, toleration
from tests.support.platform import written
from tests.support.programs import eventually, host_port
from tests.support.release import check_out_release
from tests.support.traffic import Traffic

API = "/api/v1/namespaces/berth"
ON_THE_NODE = {"nodeSelector": {"kubernetes.io/hostname": NODE}, "tolerations": [toleration("berth")]}
CONTROLLERS = ["deployment-controller", "replicaset-controller", "job-controller", "resourcequota-controller"]
CONTROLLERS += ["garbage-collector-controller"]


def built(folder, tag):
    docker("build", "--tag", tag, folder)
    return tag


@pytest.fixture(scope="module")
def image():
    return built(ROOT, "berth:test")


def admission_as_on_gke(folder):
    critical = {"scopeName": "PriorityClass", "operator": "In", "values": ["system-cluster-critical"]}
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    quota = {
        "kind": "ResourceQuotaConfiguration",
        "limitedResources": [{"resource": "pods", "matchScopes": [critical]}],
    }
    config = {
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "ResourceQuota", "configuration": version | quota}],
    }
    return {"admission-control-config-file": written(folder / "admission.json", version | config)}


@contextlib.contextmanager
def one_node_cluster(folder, image, *, ipv6=False, flags=None):
    with (
        Network(image, ipv6=ipv6) as network,
        ControlPlane(folder, address=network.host, flags=flags) as cluster,
        cluster.controllers(*CONTROLLERS),
        cluster.kube_scheduler(),
    ):
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        node = node_json(NODE, 64, "256Gi", taints=[taint("berth")])
        cluster.create(resource("v1", "Namespace", "berth", labels=restricted), node)
        with Kubelet(cluster, network, "berth", folder) as kubelet:
            yield cluster, kubelet


def kubectl(cluster, *words, **options):
    return run("kubectl", f"--kubeconfig={cluster.kubeconfig}", "--namespace=berth", *words, **options)


def pods_of(cluster, component):
    return cluster.items(f"{API}/pods?labelSelector=app.kubernetes.io/component={component}")


def wait_for_rollout(cluster, kubelet):
    def is_done():
        kubelet.check()
        deployments = cluster.items("/apis/apps/v1/namespaces/berth/deployments")
        return all(map(is_rolled_out, deployments)) and not any(
            "deletionTimestamp" in pod["metadata"] for pod in cluster.items(f"{API}/pods")
        )

    eventually(is_done, 400)


def is_rolled_out(deployment):
    status = deployment["status"]
    counts = {status.get(count) for count in ("replicas", "updatedReplicas", "readyReplicas")}
    is_current = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return is_current and counts == {deployment["spec"]["replicas"]}


def ask_the_gateway(cluster, question):
    """Over TLS and with a token, both from the release's Secrets."""
    tokens, tls = (files_of(cluster.call("GET", f"{API}/secrets/berth-{name}")) for name in ("access", "gateway-tls"))
    token = dict(line.split() for line in tokens["tokens"].decode().splitlines())["plan"]
    http = urllib3.PoolManager(ca_cert_data=tls["ca.crt"].decode(), server_hostname="berth-gateway")
    address = host_port(pods_of(cluster, "gateway")[0]["status"]["podIP"], 7080)
    reply = http.request("GET", f"https://{address}/api/v1/{question}", headers={"Authorization": f"Bearer {token}"})
    return reply.status == 200 and reply.json()


def test_as_argo_cd_applies_it_on_ipv6_with_gkes_admission_and_the_small_preset(image, tmp_path):
    with one_node_cluster(tmp_path, image, ipv6=True, flags=admission_as_on_gke(tmp_path)) as (cluster, kubelet):
        with pytest.raises(Refused, match="insufficient quota"):
            cluster.create(pod_json("elsewhere", priorityClassName="system-cluster-critical"))

        def sync():
            manifests = render("berth", "-f", CHART / "values-small.yaml", image=image, **ON_THE_NODE)
            kubectl(cluster, "apply", "--server-side", "-f", "-", input=manifests)

        sync()
        wait_for_rollout(cluster, kubelet)
        secrets = cluster.items(f"{API}/secrets")
        with Traffic(cluster) as traffic:
            traffic.flows()
            assert "node-0" in json.dumps(eventually(lambda: ask_the_gateway(cluster, "node?name=node-0")))
            sync()
            assert cluster.items(f"{API}/secrets") == secrets
            kubectl(cluster, "delete", "pod", pods_of(cluster, "redis")[0]["metadata"]["name"])
            wait_for_rollout(cluster, kubelet)
            traffic.flows()


def test_helm_upgrades_from_the_last_release_rolls_back_and_uninstalls(image, tmp_path, tmp_path_factory):
    released = check_out_release(tmp_path_factory.mktemp("release"))
    released_image = built(released, "berth:released")
    with one_node_cluster(tmp_path, image) as (cluster, kubelet):
        release = "berth", "--namespace=berth", f"--kubeconfig={cluster.kubeconfig}"

        def settled_on(expected):
            wait_for_rollout(cluster, kubelet)
            assert {pod["spec"]["containers"][0]["image"] for pod in pods_of(cluster, "worker")} == {expected}
            return pods_of(cluster, "redis")[0]["metadata"]["uid"], cluster.call("GET", f"{API}/secrets/berth-tls")[
                "data"
            ]

        helm("install", *release, released / "deploy/chart", image=released_image, **ON_THE_NODE)
        redis_and_keys = settled_on(released_image)
        with Traffic(cluster) as traffic:
            traffic.flows()
            with pytest.raises(HelmFailed, match="--reset-then-reuse-values"):
                helm("upgrade", *release, CHART, "--reuse-values", image=image)
            kubectl(cluster, "apply", "--server-side", "--force-conflicts", "-f", CHART / "crds")
            helm("upgrade", *release, CHART, "--reset-then-reuse-values", image=image)
            assert settled_on(image) == redis_and_keys
            traffic.flows()
            assert eventually(lambda: ask_the_gateway(cluster, "status"))
            helm("rollback", *release)
            assert settled_on(released_image) == redis_and_keys
            traffic.flows()

        helm("uninstall", *release)
        eventually(lambda: cluster.items(f"{API}/pods") == [], 120)
        assert "berth" not in kubectl(cluster, "get", "clusterroles,flowschemas,secrets,services", "-o", "name")
        assert kubectl(cluster, "get", "leases", "-o", "name") == "lease.coordination.k8s.io/berth-berth"
