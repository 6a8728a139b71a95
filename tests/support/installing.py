"""Installs the chart on a real API server, and runs its services with their own arguments and accounts."""

import asyncio
import contextlib

from berth.client import Client
from berth.cluster.chart_secrets import fill_secrets
from berth.cluster.client import connect
from berth.cluster.replies import ApiError
from tests.support.chart import files_of, objects_in, render, write_files
from tests.support.control_plane import collection
from tests.support.objects import resource
from tests.support.platform import BERTH, wait_until_up
from tests.support.programs import Process, Redis, eventually, free_port


def install(cluster, name, **values):
    objects = objects_in(render(name, **values))
    cluster.create(resource("v1", "Namespace", name, labels={"pod-security.kubernetes.io/warn": "restricted"}))
    for obj in objects:
        reply = cluster.request("POST", f"{collection(obj)}?fieldValidation=Strict", obj)
        assert (reply.status, reply.headers.get("Warning")) == (201, None) or b"customresourcedefinitions" in reply.data
    return objects


def kubeconfig_of(cluster, release, service):
    account = f"/api/v1/namespaces/{release}/serviceaccounts/{release}-{service}"
    return cluster.kubeconfig_for(
        f"{release}-{service}", {"token": cluster.call("POST", f"{account}/token", {"spec": {}})["status"]["token"]}
    )


def run_secrets_job(cluster, objects):
    """With the Job's own arguments and account. Returns the Secrets."""
    (job,) = [obj for obj in objects if obj["kind"] == "Job"]
    release, peers, gateway = job["spec"]["template"]["spec"]["containers"][0]["command"][3:]

    async def run():
        async with connect(kubeconfig_of(cluster, release, "secrets")) as api:
            await fill_secrets(api, release, release, peers.split(","), gateway.split(","))

    eventually(lambda: asyncio.run(run()) or True, ignoring=ApiError)  # RBAC takes a moment
    return cluster.items(f"/api/v1/namespaces/{release}/secrets")


@contextlib.contextmanager
def deployed(cluster, folder, name, **values):
    """Plays the kubelet and DNS: it writes the volumes to files, and gives each service an address on loopback."""
    objects = install(cluster, name, **values)
    (config,) = [obj["data"] for obj in objects if obj["kind"] == "ConfigMap"]
    write_files(folder / "config", {key: text.encode() for key, text in config.items()})
    for secret in run_secrets_job(cluster, objects):
        write_files(folder / secret["metadata"]["name"].removeprefix(f"{name}-"), files_of(secret))
    containers = [obj["spec"]["template"]["spec"]["containers"][0] for obj in objects if obj["kind"] == "Deployment"]
    commands = {container["args"][1]: container["args"] for container in containers if "args" in container}
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(Redis(folder, "--requirepass", (folder / "access/redis-password").read_text()))
        addresses = {f"{name}-{service}:7070": f"127.0.0.1:{free_port()}" for service in commands}
        for service, args in commands.items():
            changes = addresses | {f"{name}-redis:6379": f"127.0.0.1:{redis.port}", "/etc/berth": str(folder)}
            changes |= {
                "[::]:7070": addresses[f"{name}-{service}:7070"],
                "--in-cluster": f"--kubeconfig={kubeconfig_of(cluster, name, service)}",
            }
            changes |= {f"[::]:{port}": f"127.0.0.1:{free_port()}" for port in (7080, 9090)}
            for old, new in changes.items():
                args = [arg.replace(old, new) for arg in args]
            stack.enter_context(Process([*BERTH, *args], folder / f"{service}.log"))
        token, authority = (
            (folder / "access/tokens").read_text().split()[-1],
            (folder / "gateway-tls/ca.crt").read_bytes(),
        )
        with Client(addresses[f"{name}-gateway:7070"], token=token, authority=authority) as client:
            wait_until_up(client)
            yield client
    assert [log.name for log in folder.glob("*.log") if "forbidden" in log.read_text()] == []
