"""A watcher in the test's own process, and CRDs for it to find."""

import asyncio
import contextlib
import time
from dataclasses import replace

from berth.cluster.client import connect
from berth.store.leadership import while_leading
from berth.store.link import StoreDown
from berth.store.replica import Replica
from berth.store.store import Actor
from berth.watcher.kubernetes import KubernetesWatcher
from tests.support.control_plane import collection
from tests.support.objects import resource
from tests.support.programs import eventually, free_port
from tests.support.quick_watcher import QUICK

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class Definitions:
    """CRDs that last for one test."""

    def __init__(self, cluster):
        self.cluster, self.names = cluster, set()

    def add(self, group, kind, *versions, broken_webhook=False, scope="Namespaced", status=False):
        """The last version is the stored one. `status` gives it that subresource."""
        plural = kind.lower() + ("es" if kind.endswith("s") else "s")
        self.remove(name := f"{plural}.{group}")
        self.names.add(name)
        spec = {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [self._version(version, version == versions[-1], status) for version in versions]
        if broken_webhook:
            hook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": f"https://127.0.0.1:{free_port()}/"}}
            spec["conversion"] = {"strategy": "Webhook", "webhook": hook}
        self.cluster.create(resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec))
        eventually(lambda: self.cluster.request("GET", f"/apis/{group}/{versions[-1]}/{plural}").status == 200)

    def create(self, custom):
        """By server-side apply: the API server holds back a POST for two seconds while the CRD is new."""
        path = f"{collection(custom)}/{custom['metadata']['name']}?fieldManager=test"
        reply = self.cluster.request("PATCH", path, custom, {"Content-Type": "application/apply-patch+yaml"})
        assert reply.status == 201, reply.data
        return reply.json()

    def serve_only(self, name, served):
        versions = self.cluster.call("GET", f"{CRDS}/{name}")["spec"]["versions"]
        versions = [version | {"served": version["name"] == served} for version in versions]
        self.cluster.call("PATCH", f"{CRDS}/{name}", {"spec": {"versions": versions}})

    def remove(self, name):
        path = f"{CRDS}/{name}"
        self.cluster.request("PATCH", path, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
        self.cluster.request("DELETE", path)
        eventually(lambda: self.cluster.request("GET", path).status == 404)

    @staticmethod
    def _version(name, stored, status):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        scale = {"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}}
        subresources = scale | ({"status": {}} if status else {})
        return {"name": name, "served": True, "storage": stored, "schema": schema, "subresources": subresources}


class Bench:
    """A watcher in this process, which reaches the API server through a relay and a proxy."""

    def __init__(self, proxy, relay, store, settings):
        self.proxy, self.faults, self.relay, self.store, self._settings = proxy, proxy.faults, relay, store, settings
        self.kubeconfig = settings.kubeconfig

    @contextlib.asynccontextmanager
    async def watching(self, **timing):
        async with connect(self.kubeconfig) as api:
            actor = Actor("test", "watcher")
            watcher = KubernetesWatcher(api, self.store, actor, self._settings, replace(QUICK, **timing))
            task = asyncio.create_task(while_leading(self.store, actor, watcher.run))
            try:
                yield
            finally:
                task.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await task

    async def stored(self):
        """The tables, once the store is open."""
        async with asyncio.timeout(20):
            while True:
                with contextlib.suppress(StoreDown):
                    return (await Replica.load(self.store)).tables
                await asyncio.sleep(0.03)

    async def until(self, kind, *keys):
        """Wait until the store has just these objects of the kind, and return all its tables."""
        give_up = time.monotonic() + 20
        while sorted((tables := await self.stored())[kind]) != sorted(keys):
            assert time.monotonic() < give_up, f"the store has {tables[kind]}"
            await asyncio.sleep(0.03)
        return tables


async def soon(look):
    return await asyncio.to_thread(eventually, look, 20)
