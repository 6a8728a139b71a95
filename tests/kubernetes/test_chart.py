"""The chart on a real API server: each service runs with the chart's arguments and its ServiceAccount's token."""

import asyncio
import contextlib
import os
import subprocess

import pytest

from berth.cluster.client import connect
from berth.cluster.extras import extra_resources
from berth.cluster.permissions import denied
from tests.support.chart import CHART, by_name, files_of, helm, new_secrets, objects_in, render
from tests.support.commands import answered
from tests.support.control_plane import PODS, Refused, path_of
from tests.support.installing import deployed, install, kubeconfig_of, run_secrets_job
from tests.support.live_devices import CLAIMS, gpu_class, gpu_slice, results_of, with_own_claims
from tests.support.objects import (
    GPU,
    OURS,
    budget_json,
    machine_deployment_json,
    machine_json,
    node_json,
    pod_json,
    resource,
    telemetry_policy_json,
    workload_json,
)
from tests.support.platform import written
from tests.support.programs import eventually, free_port
from tests.support.queues import queue_json
from tests.support.statuses import KUBERNETES, SCHEDULER_PLUGINS, VOLCANO, conditions_in, member_of
from tests.support.web import serving


@contextlib.contextmanager
def prometheus(cluster, folder, config):
    address = f"127.0.0.1:{free_port()}"
    flags = {"config.file": written(folder / "prometheus.yaml", config), "storage.tsdb.path": folder / "tsdb"}
    with cluster.run("prometheus", flags | {"web.listen-address": address}):
        yield f"http://{address}"


def test_secrets_are_made_once_and_alike_by_helm_the_job_and_the_script(cluster, tmp_path):
    def keys(secrets):
        return {secret["metadata"]["name"].partition("-")[2]: sorted(secret["data"]) for secret in secrets}

    objects = install(cluster, "filled")
    by_the_job = run_secrets_job(cluster, objects)
    assert run_secrets_job(cluster, objects) == by_the_job

    release = "helmed", "--namespace=helmed", f"--kubeconfig={cluster.kubeconfig}"
    notes = helm("install", *release, CHART, "--create-namespace", "--skip-crds", shadow=True)
    assert "berth shadow report --server" in notes
    path = "/api/v1/namespaces/helmed/secrets?labelSelector=app.kubernetes.io/name=berth"
    by_helm = cluster.items(path)
    reading = [line for line in notes.splitlines() if "get secret" in line]
    subprocess.run("\n".join(reading), shell=True, cwd=tmp_path, env=os.environ | {"KUBECONFIG": cluster.kubeconfig})
    access, gateway_tls, _ = map(files_of, by_helm)
    assert (tmp_path / "berth-ca.crt").read_bytes() == gateway_tls["ca.crt"]
    assert b"plan " + (tmp_path / "berth-token").read_bytes() == access["tokens"].splitlines(keepends=True)[1]
    helm("upgrade", *release, CHART, shadow=True, image="berth:next")
    assert [secret["data"] for secret in cluster.items(path)] == [secret["data"] for secret in by_helm]
    helm("uninstall", *release)
    assert keys(by_helm) == keys(by_the_job) == keys(objects_in(new_secrets()))


def test_the_watcher_may_list_every_kind_that_questions_need():
    role = by_name(render(), "ClusterRole")["berth-watcher"]
    listing = [rule for rule in role["rules"] if "list" in rule["verbs"]]
    allowed = {(group, plural) for rule in listing for group in rule["apiGroups"] for plural in rule["resources"]}
    assert {(extra.group, extra.plural) for extra in extra_resources()} - allowed == set()


def test_the_api_server_queues_berths_requests_in_its_own_level(cluster):
    install(cluster, "flows")
    flow_control = "/apis/flowcontrol.apiserver.k8s.io/v1"
    ours = [
        cluster.call("GET", f"{flow_control}/{kind}/flows") for kind in ("flowschemas", "prioritylevelconfigurations")
    ]

    def is_matched(account, method, path):
        """The server names the schema and the level in every reply, even in a refusal."""
        request = {"spec": {}}
        token = cluster.call("POST", f"/api/v1/namespaces/flows/serviceaccounts/{account}/token", request)
        reply = cluster.request(method, path, headers={"Authorization": f"Bearer {token['status']['token']}"})
        matched = [reply.headers[f"X-Kubernetes-PF-{kind}-UID"] for kind in ("FlowSchema", "PriorityLevel")]
        return matched == [obj["metadata"]["uid"] for obj in ours]

    eventually(lambda: is_matched("flows-binder", "POST", f"{PODS}/p/binding"))
    for path in ("/api/v1/nodes", "/apis", "/apis/coordination.k8s.io/v1/namespaces/flows/leases/berth-flows"):
        assert is_matched("flows-watcher", "GET", path)
    assert is_matched("flows-rebalancer", "POST", f"{PODS}/p/eviction")
    cluster.create(resource("v1", "ServiceAccount", "neighbour", "flows"))
    assert not is_matched("neighbour", "GET", "/api/v1/nodes")


def test_a_scale_up_through_cluster_api_then_preemption_and_fencing(cluster, crds, tmp_path):
    crds.add("cluster.x-k8s.io", "MachineDeployment", "v1beta1")
    machines = crds.create(machine_deployment_json(version="v1beta1", cpu="10", memory="16Gi"))
    # In queue order alone, the small pods would strand a large one.
    cluster.create(*(pod_json(f"p{i}", cpu, **OURS) for i, cpu in enumerate([3, 3, 3, 7, 7, 7])))
    with deployed(cluster, tmp_path, "scaling", estimator={"provider": "cluster-api"}) as client:
        eventually(lambda: len(cluster.events("TriggeredScaleUp")) == 6)
        for count in (1, 2, 3):
            cluster.create(machine_json(f"new{count}", 10))
            assert len(cluster.bound(2 * count)) == 2 * count
        assert cluster.call("GET", path_of(machines))["spec"]["replicas"] == 3
        client.pause("scaling")
        assert list(client.simulate().warnings) == [], "the worker reaches the watcher, which may list every kind"
        cluster.create(
            resource("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=9),
            pod_json("urgent", 3, priorityClassName="urgent", **OURS),
        )
        assert len(eventually(lambda: cluster.events("Preempted"))) == 1
    found = answered("doctor", "--kubeconfig", kubeconfig_of(cluster, "scaling", "binder"))["findings"]
    assert [blocker["problem"] for blocker in found] == [
        "the watcher would be denied",
        "the estimator would be denied",
        "the rebalancer would be denied",
    ]
    assert "patch machinedeployments/scale" in str(found[1])
    with pytest.raises(Refused, match="404"):
        cluster.call("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles/scaling-worker")


def test_the_charts_accounts_may_write_statuses_and_resource_claims(cluster, crds, tmp_path):
    crds.add_from_chart("queues")
    crds.add("scheduling.volcano.sh", "PodGroup", "v1beta1")
    crds.add("scheduling.volcano.sh", "Queue", "v1beta1", scope="Cluster")
    crds.add("scheduling.x-k8s.io", "PodGroup", "v1alpha1", status=True)
    queue = crds.create(queue_json("team"))
    crds.create(resource(VOLCANO, "Queue", "small", spec={"capability": {GPU: 8}}))
    volcanos = crds.create(resource(VOLCANO, "PodGroup", "volcanos", spec={"minMember": 2, "queue": "small"}))
    plugins = crds.create(resource(SCHEDULER_PLUGINS, "PodGroup", "plugins", spec={"minMember": 1}))
    cluster.create(
        node_json("a", extra={GPU: 16}),
        *(pod_json(name, extra={GPU: 8}, **member_of("volcanos", VOLCANO)) for name in ("above", "quota")),
        pod_json("plugins", **member_of("plugins", SCHEDULER_PLUGINS)),
        pod_json("queued", labels={"berth.dev/queue": "team"}, **OURS),
        gpu_class(),
        gpu_slice("a"),
        *with_own_claims("claiming"),
        gpu_class("extended", extendedResourceName="example.com/card"),
        gpu_slice("b"),
        node_json("b"),
        pod_json("extended", extra={"example.com/card": 1}, **OURS),
    )

    def status(obj):
        return cluster.call("GET", path_of(obj)).get("status", {})

    with deployed(cluster, tmp_path, "writing"):
        assert set(cluster.bound(4)) == {"plugins", "queued", "claiming", "extended"}
        assert [len(results_of(claim)) for claim in cluster.items(CLAIMS)] == [1, 1]
        eventually(lambda: conditions_in(status(volcanos)) == {"Unschedulable": "True"})
        assert status(volcanos)["phase"] == "Inqueue"
        assert 'Queue "small" has a quota of 8' in status(volcanos)["conditions"][0]["message"]
        eventually(lambda: status(plugins).get("phase") == "Scheduling")
        eventually(lambda: status(queue).get("runningPods") == 1)

    # The API server is too old for Kubernetes' own PodGroup, but RBAC answers before it looks for the resource.
    for service, code in ("watcher", 404), ("binder", 403):
        headers = {"Impersonate-User": f"system:serviceaccount:writing:writing-{service}"}
        assert (
            cluster.request("PATCH", f"/apis/{KUBERNETES}/namespaces/default/podgroups/g/status", {}, headers).status
            == code
        )

    async def denied_to(service):
        async with connect(kubeconfig_of(cluster, "writing", service)) as api:
            missing = await denied(api, "writing", "writing")
        return {(permission.group, permission.resource) for permission in missing if permission.service == "watcher"}

    assert asyncio.run(denied_to("watcher")) == set()
    assert asyncio.run(denied_to("binder")) >= {
        ("berth.dev", "queues/status"),
        ("scheduling.volcano.sh", "podgroups"),
        ("scheduling.x-k8s.io", "podgroups/status"),
    }


def test_a_metric_crosses_its_limit_and_the_replacement_gets_the_reserved_node(cluster, crds, tmp_path):
    heat = {"a": 10, "b": 20}
    crds.add("telemetry.intel.com", "TASPolicy", "v1alpha1")
    crds.create(telemetry_policy_json("cool", deschedule=("heat", "GreaterThan", 50)))
    template = pod_json("", 1, labels={"telemetry-policy": "cool"}, extra={"telemetry/scheduling": 1}, **OURS)
    # Scoring prefers d, of which there is no metric, so only the reservation can bring the replacement to b.
    cluster.create(
        node_json("a", 64, "64Gi"),
        node_json("b"),
        node_json("d", 32, "32Gi"),
        workload_json("Deployment", "web", template),
    )
    cluster.create(budget := budget_json("web", minAvailable=1))
    with contextlib.ExitStack() as stack:
        exporter = stack.enter_context(
            serving(lambda *_: "".join(f'heat{{node="{x}"}} {value}\n' for x, value in heat.items()))
        )
        scrape = {
            "job_name": "nodes",
            "scrape_interval": "200ms",
            "static_configs": [{"targets": [exporter.removeprefix("http://")]}],
        }
        source = stack.enter_context(prometheus(cluster, tmp_path, {"scrape_configs": [scrape]}))
        stack.enter_context(cluster.controllers("deployment-controller", "replicaset-controller"))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("BERTH_PLAN_SECONDS", "0.2")
        values = {"evict": True, "metricsSource": source}
        stack.enter_context(deployed(cluster, tmp_path, "telemetry", rebalancer=values))
        ((first, home),) = cluster.bound(1).items()
        assert home == "a"

        # With no controller to confirm it, the budget's status is stale, so the pod stays until the budget goes.
        cluster.call(
            "PATCH",
            f"{PODS}/{first}/status",
            {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}},
        )
        cluster.call("PATCH", f"{path_of(budget)}/status", {"status": {"disruptionsAllowed": 1}})
        heat["a"] = 90
        eventually(lambda: cluster.call("GET", "/api/v1/nodes/a")["metadata"]["labels"].get("cool") == "violating", 60)
        assert cluster.homes() == {first: "a"}

        cluster.call("DELETE", path_of(budget))
        assert sorted(cluster.bound(2).values()) == ["a", "b"]
        assert "deletionTimestamp" in cluster.call("GET", f"{PODS}/{first}")["metadata"]
