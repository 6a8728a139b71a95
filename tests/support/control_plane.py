"""A real etcd and kube-apiserver on loopback. There is no kubelet, so a bound pod stays in phase Pending."""

import contextlib
import json
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor

import urllib3

from tests.support.kubeconfigs import write_kubeconfig
from tests.support.programs import Process, certificate, eventually, free_port, host_port, program

PODS = "/api/v1/namespaces/default/pods"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_CLUSTER_WIDE = ["Node", "Namespace", "PersistentVolume", "StorageClass", "PriorityClass", "Queue", "NodeGroup"]
_CLUSTER_WIDE += ["FlowSchema", "PriorityLevelConfiguration", "DeviceClass", "DeviceTaintRule", "ResourceSlice"]
_CLUSTER_WIDE += ["InstanceType", "NodePool", "EC2NodeClass", "CSINode"]


class Refused(Exception):
    pass


def plural_of(kind):
    if kind.endswith("Policy"):
        return kind.lower().removesuffix("y") + "ies"
    return kind.lower() + ("es" if kind.endswith("s") else "s")


def collection(obj):
    version, kind = obj["apiVersion"], obj["kind"]
    wide = kind in _CLUSTER_WIDE or kind.startswith(("Cluster", "CustomResource"))
    scope = "" if wide else f"/namespaces/{obj['metadata'].get('namespace', 'default')}"
    return f"/{'api' if version == 'v1' else 'apis'}/{version}{scope}/{plural_of(kind)}"


def path_of(obj):
    return f"{collection(obj)}/{obj['metadata']['name']}"


class ControlPlane(contextlib.ExitStack):
    def __init__(self, folder, gates=(), address="127.0.0.1", flags=None):
        """The API server's feature gates to turn on, its address, and more flags for it."""
        super().__init__()
        self.folder, self.token, port = folder, secrets.token_hex(16), free_port()
        self.url, self._tls = f"https://{host_port(address, port)}", certificate(folder / "api-tls", address)
        self._http = urllib3.PoolManager(maxsize=8, ca_certs=str(self._tls / "ca.crt"), retries=False)
        self.kubeconfig = self.kubeconfig_for("admin", {"token": self.token})
        client, peer = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        key = folder / "accounts.key"
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        (folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self._etcd = {"data-dir": folder / "etcd", "listen-client-urls": client, "advertise-client-urls": client}
        self._etcd |= {"listen-peer-urls": peer, "unsafe-no-fsync": "true", "quota-backend-bytes": 8 * 10**9}
        self._server = {
            "etcd-servers": client,
            "bind-address": address,
            "advertise-address": address,
            "secure-port": port,
            "tls-cert-file": self._tls / "tls.crt",
            "tls-private-key-file": self._tls / "tls.key",
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "endpoint-reconciler-type": "none",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-account-issuer": self.url,
            "service-cluster-ip-range": "fd00:96::/112" if ":" in address else "10.96.0.0/16",
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
        }
        if gates:
            self._server["feature-gates"] = ",".join(f"{gate}=true" for gate in gates)
        self._server |= flags or {}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.run("etcd", self._etcd))
            self.server = stack.enter_context(self.run("kube-apiserver", self._server))
            self.wait_until_ready()
            self.push(stack.pop_all())
        return self

    def run(self, name, flags):
        return Process(
            [program(name), *(f"--{flag}={value}" for flag, value in flags.items())], self.folder / f"{name}.log"
        )

    def wait_until_ready(self):
        failures = (Refused, urllib3.exceptions.HTTPError)
        eventually(lambda: self.call("GET", "/readyz") and self.call("GET", "/api/v1/namespaces/default"), 90, failures)

    def kubeconfig_for(self, name, user):
        cluster = {"server": self.url, "certificate-authority": str(self._tls / "ca.crt")}
        return write_kubeconfig(self.folder / f"{name}.kubeconfig", cluster, user)

    def controllers(self, *names):
        flags = {
            "kubeconfig": self.kubeconfig,
            "controllers": ",".join(names),
            "leader-elect": "false",
            "secure-port": 0,
        }
        return self.run("kube-controller-manager", flags | {"pvclaimbinder-sync-period": "1s"})

    def kube_scheduler(self):
        """With its rate limit lifted."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
        }
        config["clientConnection"] = {"kubeconfig": str(self.kubeconfig), "qps": 5000, "burst": 5000}
        (path := self.folder / "kube-scheduler.json").write_text(json.dumps(config))
        return self.run("kube-scheduler", {"config": path, "secure-port": 0})

    def request(self, method, path, body=None, headers=None, **options):
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type, **(headers or {})}
        return self._http.request(
            method,
            self.url + path,
            body=json.dumps(body) if isinstance(body, dict) else body,
            headers=headers,
            **options,
        )

    def call(self, method, path, body=None, parse=True):
        reply = self.request(method, path, body)
        if reply.status >= 300:
            raise Refused(f"{method} {path}: {reply.status} {reply.data[:500]}")
        return reply.json() if parse and reply.data.startswith(b"{") else reply.data

    def create(self, *objects):
        with ThreadPoolExecutor(1 if len(objects) < 100 else 8) as pool:
            return list(pool.map(lambda obj: self.call("POST", collection(obj), obj), objects))

    def ensure(self, *objects):
        """Create those that an earlier test has not left behind: namespaces, say, which no controller removes here."""
        for obj in objects:
            reply = self.request("POST", collection(obj), obj)
            assert reply.status in (201, 409), reply.data

    def items(self, path):
        return self.call("GET", path)["items"]

    def homes(self):
        return {
            pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in self.items(PODS) if "nodeName" in pod["spec"]
        }

    def bound(self, count, seconds=40):
        return eventually(lambda: homes if len(homes := self.homes()) >= count else None, seconds)

    def condition(self, name):
        """The reason and message of a pod's false PodScheduled condition, once it has one."""

        def look():
            conditions = self.call("GET", f"{PODS}/{name}")["status"].get("conditions", [])
            return next(
                (
                    (condition["reason"], condition["message"])
                    for condition in conditions
                    if (condition["type"], condition["status"]) == ("PodScheduled", "False")
                ),
                None,
            )

        return eventually(look)

    def events(self, reason):
        return [
            event["involvedObject"]["name"]
            for event in self.items("/api/v1/namespaces/default/events")
            if event["reason"] == reason
        ]

    def clear(self):
        """Remove what tests make. A MachineDeployment that stayed, say, would be the next test's node group."""
        for definition in self.items(CRDS):
            spec = definition["spec"]
            stored = next(version["name"] for version in spec["versions"] if version["storage"])
            self._delete_all(f"/apis/{spec['group']}/{stored}", spec["names"]["plural"])
        for plural in ("deployments", "statefulsets", "daemonsets", "replicasets"):
            self._delete_all("/apis/apps/v1", plural)
        self._delete_all("/apis/batch/v1", "jobs")
        self._delete_all("/apis/policy/v1", "poddisruptionbudgets")
        for plural in ("resourcequotas", "limitranges", "pods", "events", "nodes"):
            self._delete_all("/api/v1", plural)
        for claim in self.items("/apis/resource.k8s.io/v1/resourceclaims"):
            where = "/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims/{name}".format(**claim["metadata"])
            self.request("PATCH", where, {"metadata": {"finalizers": None}})
        for plural in ("resourceclaims", "resourceclaimtemplates", "resourceslices", "deviceclasses"):
            self._delete_all("/apis/resource.k8s.io/v1", plural)
        self.call("DELETE", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases")

    def _delete_all(self, api, plural):
        for namespace in {obj["metadata"].get("namespace") for obj in self.items(f"{api}/{plural}")}:
            scope = f"/namespaces/{namespace}" if namespace else ""
            self.call("DELETE", f"{api}{scope}/{plural}", {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
