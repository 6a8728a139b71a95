"""The HTTP API of a running berth that has no tokens. The console's tests have tokens and TLS."""

import pytest
import urllib3
import yaml

from tests.support.agreement import agreed, through_cli
from tests.support.objects import node_json, pod_json
from tests.support.platform import Platform, bound
from tests.support.programs import free_port


@pytest.fixture(scope="module")
def platform(tmp_path_factory):
    console = f"127.0.0.1:{free_port()}"
    with Platform(tmp_path_factory.mktemp("http"), "--console", console) as running:
        running.http = urllib3.HTTPConnectionPool(*console.split(":"), retries=False)
        running.client.apply([node_json("a", zone="z"), node_json("b", unschedulable=True), pod_json("web", 1)])
        bound(running.client, 1)
        yield running


def test_an_answer_is_that_of_the_command(platform):
    answer = platform.http.request("GET", "/api/v1/node?name=a").json()
    assert answer.pop("snapshot")["ageSeconds"] > 0
    assert agreed(platform.client.node("a"), answer, through_cli(platform, "node", "a"))["pods"][0]["cpu"] == 1


def test_a_body_of_yaml_brings_objects(platform):
    body = yaml.safe_dump(pod_json("größe", 9)).encode("utf-16")
    reply = platform.http.request("POST", "/api/v1/simulate", body, headers={"Content-Type": "application/yaml"})
    assert [entry["pod"] for entry in reply.json()["unschedulable"]] == ["default/größe"]


@pytest.mark.parametrize(
    ("method", "path", "headers", "status", "code", "message"),
    [
        ("GET", "node?name=c", {}, 404, "NOT_FOUND", '"c"'),
        ("GET", "stats", {}, 404, "NOT_FOUND", 'did you mean "status"'),
        ("GET", "why/web", {}, 404, "NOT_FOUND", ""),
        ("GET", "why?name=web", {}, 400, "INVALID_ARGUMENT", '"name"'),
        ("DELETE", "node", {}, 405, "UNIMPLEMENTED", ""),
        ("POST", "why", {"Content-Type": "text/plain"}, 400, "INVALID_ARGUMENT", "application/json"),
        ("GET", "status", {"Host": "rebound.example"}, 403, "PERMISSION_DENIED", "localhost"),
        ("GET", "status", {"Sec-Fetch-Site": "cross-site"}, 403, "PERMISSION_DENIED", "no other site"),
    ],
)
def test_an_error_is_json_with_a_code(platform, method, path, headers, status, code, message):
    reply = platform.http.request(method, f"/api/v1/{path}", "{}" if method == "POST" else None, headers=headers)
    assert (reply.status, reply.json()["code"]) == (status, code)
    assert message in reply.json()["message"]


def test_it_describes_itself(platform):
    assert "/api/v1/why" in platform.http.request("GET", "/api/v1/openapi.json").json()["paths"]


def test_the_unversioned_routes_keep_their_forms(platform):
    overview = platform.http.request("GET", "/api/overview").json()
    assert overview["zones"] == [
        {"zone": "", "nodes": [["b", 0, 0, 0, True]]},
        {"zone": "z", "nodes": [["a", 25, 1, 1, False]]},
    ]
    assert overview.keys() >= {"pods", "assumed", "pending", "binds", "reasons", "paused"}
    refused = platform.http.request("POST", "/api/Why", json={"nonsense": 1})
    assert (refused.status, refused.headers["Content-Type"].split(";")[0]) == (400, "text/plain")
    assert platform.http.request("POST", "/api/Apply", json={}).status == 404
    assert platform.http.request("GET", "/api/overview", headers={"Host": "rebound.example"}).status == 403
