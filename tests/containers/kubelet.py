"""Plays the kubelet and the cluster's DNS for one node, with a container for each pod.

It honours what the chart uses: commands, environment, volumes, security contexts, memory limits, probes and grace
periods. A hosts file that all pods share maps each Service's name to its pods, so no NetworkPolicy is enforced.
"""

import contextlib
import secrets
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import urllib3

from berth.model.quantity import amount
from tests.containers.engine import docker, inspect, logs
from tests.support.chart import files_of, write_files
from tests.support.control_plane import Refused
from tests.support.programs import host_port

NODE = "containers"
SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


class Kubelet:
    def __init__(self, cluster, network, namespace, folder):
        self.cluster, self.network, self.folder = cluster, network, folder
        self.api = f"/api/v1/namespaces/{namespace}"
        self.hosts, self.stopping = folder / "hosts", threading.Event()
        self.hosts.touch(0o644)
        self._pool, self._runs = ThreadPoolExecutor(64), {}

    def __enter__(self):
        self._loop = self._pool.submit(self._sync)
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self._pool.shutdown()
        self.check()

    def check(self):
        """Raises if a container has crashed or has failed its liveness probe. None is restarted."""
        for run in [self._loop, *self._runs.values()]:
            if run.done():
                run.result()

    def _sync(self):
        while not self.stopping.wait(0.5):
            pods = self.cluster.items(f"{self.api}/pods?fieldSelector=spec.nodeName={NODE}")
            for pod in pods:
                if pod["metadata"]["uid"] not in self._runs:
                    self._runs[pod["metadata"]["uid"]] = self._pool.submit(RunningPod(self, pod).run)
            lines = [
                f"{pod['status']['podIP']} {service['metadata']['name']}\n"
                for service in self.cluster.items(f"{self.api}/services")
                for pod in pods
                if is_endpoint(pod, service["spec"])
            ]
            with self.hosts.open("r+") as hosts:  # in place and never shorter, since it is mounted and being read
                hosts.write("".join(["127.0.0.1 localhost\n", *lines]).ljust(4000, "\n"))


def is_endpoint(pod, service):
    is_ready = any((c["type"], c["status"]) == ("Ready", "True") for c in pod["status"].get("conditions", ()))
    is_published = service.get("publishNotReadyAddresses") or (is_ready and "deletionTimestamp" not in pod["metadata"])
    return (
        is_published and "podIP" in pod["status"] and service["selector"].items() <= pod["metadata"]["labels"].items()
    )


class RunningPod:
    def __init__(self, kubelet, pod):
        self._kubelet, self._cluster, self._spec = kubelet, kubelet.cluster, pod["spec"]
        self._namespace, self._path = pod["metadata"]["namespace"], f"{kubelet.api}/pods/{pod['metadata']['name']}"
        self._name = f"{pod['metadata']['name']}-{secrets.token_hex(2)}"
        (self._container,) = self._spec["containers"]

    def run(self):
        while not self._kubelet.stopping.wait(1):
            try:
                arguments = self._arguments()
            except (Refused, KeyError):
                continue  # until its Secrets are there
            self._run_container(arguments)
            return

    def _run_container(self, arguments):
        try:
            docker("run", "--detach", "--name", self._name, *arguments)
            if self._spec["restartPolicy"] != "Always":
                assert docker("wait", self._name) == "0"
                self._set_status(phase="Succeeded")
                return
            self._probe_until_deleted()
            if not self._kubelet.stopping.is_set():
                docker("stop", "-t", self._spec["terminationGracePeriodSeconds"], self._name)
                assert inspect(self._name)["State"]["ExitCode"] == 0
                self._cluster.request("DELETE", self._path, {"gracePeriodSeconds": 0})
        except AssertionError as error:
            raise AssertionError(f"{self._name}: {error}\n{logs(self._name)}") from None
        finally:
            with contextlib.suppress(AssertionError):
                docker("kill", self._name)
            docker("rm", "--force", self._name)

    def _arguments(self):
        spec, container = self._spec, self._container
        security = spec["securityContext"] | container["securityContext"]
        flags = [f"--network={self._kubelet.network.name}", f"--volume={self._kubelet.hosts}:/etc/hosts:ro"]
        flags += [f"--user={security['runAsUser']}:{security['runAsGroup']}", "--pull=missing"]
        flags += [f"--memory={amount('memory', container['resources']['limits']['memory'])}"]
        flags += [f"--cap-drop={capability}" for capability in security["capabilities"]["drop"]]
        flags += ["--read-only"] * security["readOnlyRootFilesystem"]
        flags += ["--security-opt=no-new-privileges"] * (not security["allowPrivilegeEscalation"])
        flags += [f"--env={name}={value}" for name, value in self._environment().items()]
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        flags += [self._volume(volumes[mount["name"]], mount["mountPath"]) for mount in container["volumeMounts"]]
        if spec.get("automountServiceAccountToken", True):
            flags.append(self._mount("account", self._account(), SERVICE_ACCOUNT))
        command = container.get("command", [])
        flags += [f"--entrypoint={program}" for program in command[:1]]
        return [*flags, container["image"], *command[1:], *container.get("args", ())]

    def _environment(self):
        server = urlsplit(self._cluster.url)
        environment = {"KUBERNETES_SERVICE_HOST": server.hostname, "KUBERNETES_SERVICE_PORT": server.port}
        for variable in self._container.get("env", ()):
            source = variable.get("valueFrom", {}).get("secretKeyRef")
            value = self._secret(source["name"])[source["key"]].decode() if source else variable["value"]
            environment[variable["name"]] = value
        return environment

    def _secret(self, name):
        return files_of(self._cluster.call("GET", f"{self._kubelet.api}/secrets/{name}"))

    def _account(self):
        path = f"{self._kubelet.api}/serviceaccounts/{self._spec['serviceAccountName']}/token"
        token = self._cluster.call("POST", path, {"spec": {}})["status"]["token"]
        authority = (self._cluster.folder / "api-tls/ca.crt").read_bytes()
        return {"token": token.encode(), "namespace": self._namespace.encode(), "ca.crt": authority}

    def _volume(self, volume, path):
        if "emptyDir" in volume:
            return f"--tmpfs={path}:mode=1777,size={amount('memory', volume['emptyDir']['sizeLimit'])}"
        if "configMap" in volume:
            data = self._cluster.call("GET", f"{self._kubelet.api}/configmaps/{volume['configMap']['name']}")["data"]
            return self._mount(volume["name"], {key: text.encode() for key, text in data.items()}, path)
        files = self._secret(volume["secret"]["secretName"])
        if items := volume["secret"].get("items"):
            files = {item["path"]: files[item["key"]] for item in items}
        return self._mount(volume["name"], files, path)

    def _mount(self, name, files, path):
        write_files(folder := self._kubelet.folder / self._name / name, files)
        return f"--volume={folder}:{path}:ro"

    def _probe_until_deleted(self):
        address = self._kubelet.network.address_of(self._name)
        liveness, was_ready, alive_at = self._container["livenessProbe"], None, time.monotonic()
        while not self._kubelet.stopping.wait(1):
            if "deletionTimestamp" in self._cluster.call("GET", self._path)["metadata"]:
                return
            if self._passes(liveness, address):
                alive_at = time.monotonic()
            else:
                state = inspect(self._name)["State"]
                assert state["Running"], f"it has exited: {state}"
                assert time.monotonic() < alive_at + liveness["periodSeconds"] * liveness["failureThreshold"], (
                    "it hangs"
                )
            if (is_ready := self._passes(self._container["readinessProbe"], address)) != was_ready:
                was_ready, conditions = is_ready, [{"type": "Ready", "status": str(is_ready)}]
                self._set_status(phase="Running", podIP=address, podIPs=[{"ip": address}], conditions=conditions)

    def _passes(self, probe, address):
        action, seconds = probe.get("httpGet") or probe["tcpSocket"], probe["timeoutSeconds"]
        (port,) = [port["containerPort"] for port in self._container["ports"] if port["name"] == action["port"]]
        with contextlib.suppress(OSError, urllib3.exceptions.HTTPError):
            if "httpGet" in probe:
                url = f"http://{host_port(address, port)}{action['path']}"
                return urllib3.request("GET", url, timeout=seconds, retries=False).status == 200
            socket.create_connection((address, port), seconds).close()
            return True
        return False

    def _set_status(self, **status):
        self._cluster.call("PATCH", f"{self._path}/status", {"status": status})
