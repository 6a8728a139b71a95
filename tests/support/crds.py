"""CustomResourceDefinitions on a real API server."""

import yaml

from tests.support.chart import CHART
from tests.support.control_plane import CRDS, path_of, plural_of
from tests.support.objects import resource
from tests.support.programs import eventually, free_port


class Definitions:
    """CRDs that last for one test."""

    def __init__(self, cluster):
        self._cluster, self._names = cluster, set()

    def add(self, group, kind, *versions, broken_webhook=False, scope="Namespaced", status=False):
        """One that takes any fields. The last version is the stored one. `status` gives it that subresource."""
        plural = plural_of(kind)
        spec = {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [_version(version, version == versions[-1], status) for version in versions]
        if broken_webhook:
            hook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": f"https://127.0.0.1:{free_port()}/"}}
            spec["conversion"] = {"strategy": "Webhook", "webhook": hook}
        self._define(resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec))

    def add_from_chart(self, plural):
        definition = yaml.safe_load((CHART / f"crds/{plural}.yaml").read_text())
        self._define(definition)
        return definition

    def _define(self, definition):
        name, spec = definition["metadata"]["name"], definition["spec"]
        self.remove(name)  # installing the chart leaves its CRDs behind
        self._names.add(name)
        self._cluster.create(definition)
        served_at = f"/apis/{spec['group']}/{spec['versions'][-1]['name']}/{spec['names']['plural']}"
        eventually(lambda: self._cluster.request("GET", served_at).status == 200)

    def create(self, custom):
        """By server-side apply: the API server holds back a POST for two seconds while the CRD is new."""
        path = f"{path_of(custom)}?fieldManager=test"
        reply = self._cluster.request("PATCH", path, custom, {"Content-Type": "application/apply-patch+yaml"})
        assert reply.status == 201, reply.data
        return reply.json()

    def serve_only(self, name, served):
        versions = self._cluster.call("GET", f"{CRDS}/{name}")["spec"]["versions"]
        versions = [version | {"served": version["name"] == served} for version in versions]
        self._cluster.call("PATCH", f"{CRDS}/{name}", {"spec": {"versions": versions}})

    def remove(self, name):
        path = f"{CRDS}/{name}"
        self._cluster.request("PATCH", path, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
        self._cluster.request("DELETE", path)
        eventually(lambda: self._cluster.request("GET", path).status == 404)

    def remove_all(self):
        for name in self._names:
            self.remove(name)


def _version(name, stored, status):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    scale = {"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}}
    subresources = scale | ({"status": {}} if status else {})
    return {"name": name, "served": True, "storage": stored, "schema": schema, "subresources": subresources}
