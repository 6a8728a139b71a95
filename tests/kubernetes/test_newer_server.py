"""A real API server, behind a proxy that makes it look like a later release."""

import asyncio

from tests.support.api_proxy import ApiProxy
from tests.support.commands import answered
from tests.support.objects import container, node_json, pod_json, workload_json
from tests.support.platform import Platform, cli
from tests.support.programs import eventually

LATER = {b'"gitVersion": "v1.': b'"gitVersion": "v2.', b'"subdomain":': b'"later":'}


def findings(*source):
    found = answered("doctor", *source)["findings"]
    return {finding["about"]: finding for finding in found if finding["about"] in ("version", "objects")}


def test_unknown_fields_and_the_version_are_named_from_every_source(cluster, tmp_path):
    mounting = container(volumeMounts=[{"name": "tmp", "mountPath": "/tmp"}], securityContext={"runAsUser": 1})
    spec = {"schedulerName": "berth", "containers": [mounting], "volumes": [{"name": "tmp", "emptyDir": {}}]}
    pods = [pod_json("plain", **spec), pod_json("newer", subdomain="web", **spec)]
    cluster.create(node_json("a"), *pods, workload_json("Deployment", "web", pods[0], replicas=0))
    assert findings("--kubeconfig", cluster.kubeconfig) == {}

    def ask_every_source(kubeconfig):
        (snapshot := tmp_path / "snapshot.json").write_text(cli("snapshot", "--kubeconfig", kubeconfig).stdout)
        with Platform(tmp_path, "--kubeconfig", kubeconfig) as platform:
            cluster.bound(2)
            eventually(lambda: platform.metric('berth_objects_with_unknown_fields_total{kind="Pod"'))
            for source in (("--kubeconfig", kubeconfig), ("--server", platform.address), ("-f", snapshot)):
                found = findings(*source)
                assert found["version"]["problem"].startswith("the API server is v2.")
                assert "spec.later" in found["objects"]["problem"]
                assert found["objects"]["examples"] == ["default/newer"]
            assert "spec.later" in platform.log.read_text()

    async def main():
        async with ApiProxy(cluster) as proxy:
            proxy.rewrites = LATER
            await asyncio.to_thread(ask_every_source, proxy.kubeconfig(tmp_path))

    asyncio.run(main())
