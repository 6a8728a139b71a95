"""docker-compose.yml as a new user runs it, under a project name that leaves their own volume alone."""

import json
from collections import Counter

import grpc
import pytest
import urllib3

from berth.client import Client
from tests.containers.engine import docker, run
from tests.support.checkout import ROOT
from tests.support.objects import node_json, pod_json
from tests.support.platform import bound, cli
from tests.support.programs import eventually

UNREACHABLE = urllib3.exceptions.HTTPError


def compose(*words):
    return run("docker-compose", "--project-name=berth-test", "--profile=prometheus", *words, cwd=ROOT)


def get(url, **query):
    return urllib3.request("GET", url, fields=query, retries=False)


@pytest.fixture(scope="module")
def client():
    try:
        compose("up", "--build", "--wait")
        with Client("127.0.0.1:7070") as client:
            yield client
    finally:
        print(compose("logs", "--tail=20"))
        compose("down", "--volumes")


def schedule(client, name):
    """A pod that only a node of its own name will do for. Returns every pod's node."""
    objects = [node_json(name, labels={"only": name}), pod_json(name, "100m", nodeSelector={"only": name})]
    eventually(lambda: client.apply(objects), 60, grpc.RpcError)
    return eventually(lambda: (homes := bound(client, 1)).get(name) == name and homes, 60)


def test_the_example_is_scheduled(client):
    simulated = json.loads(cli("simulate", "-f", "examples/cluster.yaml", "-o", "json", cwd=ROOT).stdout)
    assert cli("apply", "-f", "examples/cluster.yaml", cwd=ROOT).returncode == 0
    placed = {placement["pod"].partition("/")[2] for placement in simulated["placements"]}
    assert placed
    eventually(lambda: placed <= bound(client, 1).keys())
    assert get("http://127.0.0.1:7080/").status == 200


@pytest.mark.parametrize("service", ["redis", "watcher", "worker"])
def test_a_restart_loses_nothing(client, service):
    before = schedule(client, f"before-{service}")
    compose("restart", "--no-deps", service)
    assert before.items() <= schedule(client, f"after-{service}").items()


def test_a_pods_trace_reaches_jaeger(client):
    schedule(client, "traced")
    trace_id = client.why("traced").recorded.trace_id

    def operations():
        traces = get(f"http://127.0.0.1:16686/api/traces/{trace_id}").json()["data"] or ()
        return {span["operationName"] for trace in traces for span in trace["spans"]}

    eventually(lambda: operations() >= {"observe pod", "wait in queue", "plan", "confirm bind"}, 60, UNREACHABLE)


@pytest.mark.usefixtures("client")
def test_prometheus_scrapes_every_replica_and_no_alert_is_raised():
    def series(query):
        return [
            row["metric"] for row in get("http://127.0.0.1:9090/api/v1/query", query=query).json()["data"]["result"]
        ]

    once = ["watcher", "queue", "binder", "estimator", "rebalancer", "gateway"]
    replicas = Counter([*once, "worker", "worker"])
    eventually(lambda: Counter(labels["component"] for labels in series("up == 1")) == replicas, 60, UNREACHABLE)
    assert get("http://127.0.0.1:9090/api/v1/rules").json()["data"]["groups"][0]["rules"]
    eventually(lambda: series("ALERTS") == [], 60)


def test_the_health_check_fails_while_redis_is_away(client):
    queue = compose("ps", "--quiet", "queue")
    _, check = json.loads(compose("config", "--format=json"))["services"]["queue"]["healthcheck"]["test"]

    def is_healthy():
        return docker("exec", queue, "sh", "-c", f"{check} 2>/dev/null; echo $?") == "0"

    compose("stop", "redis")
    eventually(lambda: not is_healthy(), 60)
    compose("start", "redis")
    eventually(is_healthy, 60)
    schedule(client, "recovered")
