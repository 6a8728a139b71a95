"""docker-compose.yml, without a Docker engine: its own commands and environment, as local processes."""

import contextlib
import json
import os
import subprocess

from berth.client import Client
from tests.support.checkout import ROOT
from tests.support.objects import node_json, replicas_json
from tests.support.platform import BERTH, bound, wait_until_up
from tests.support.programs import Process, Redis, free_port, program


def services(*more, **env):
    files = [f"--file={ROOT / name}" for name in ("docker-compose.yml", *more)]
    command = [program("docker-compose"), *files, "config", "--format=json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True, env=os.environ | env).stdout)["services"]


def test_ports_are_published_on_loopback_only():
    assert {port["host_ip"] for service in services().values() for port in service.get("ports", ())} == {"127.0.0.1"}


def test_a_kubeconfig_can_be_mounted():
    watcher = services("deploy/compose.kubeconfig.yml", KUBECONFIG="/some/kubeconfig")["watcher"]
    assert watcher["volumes"][0]["target"] == watcher["environment"]["BERTH_KUBECONFIG"]
    assert "BERTH_REDIS" in watcher["environment"]


def test_the_services_schedule_together(tmp_path):
    composed = services()
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(Redis(tmp_path, *composed.pop("redis")["command"][1:]))
        del composed["jaeger"]
        addresses = {f"{name}:7070": f"127.0.0.1:{free_port()}" for name in composed}
        for name, service in composed.items():
            for replica in range(service.get("deploy", {}).get("replicas", 1)):
                own = f"127.0.0.1:{free_port()}" if replica else addresses[f"{name}:7070"]
                changes = addresses | {"0.0.0.0:7070": own, "redis:6379": f"127.0.0.1:{redis.port}"}
                changes |= {
                    other: f"127.0.0.1:{free_port()}" for other in ("0.0.0.0:7080", "0.0.0.0:9090", "jaeger:4317")
                }
                env = json.dumps(service["environment"])
                for old, new in changes.items():
                    env = env.replace(old, new)
                stack.enter_context(
                    Process([*BERTH, *service["command"]], tmp_path / f"{name}{replica}.log", json.loads(env))
                )
        with Client(addresses["gateway:7070"]) as client:
            wait_until_up(client)
            client.apply([node_json("a"), node_json("b"), *replicas_json(8, cpu=1)])
            assert sorted(bound(client, 8).values()) == list("aaaabbbb")
            assert client.estimate().scale_up == []
