"""The HTTP API of a running berth that has no tokens. The console's tests have tokens and TLS."""

import contextlib
import json
import select
import socket
from http.client import HTTPConnection

import grpc
import pytest
import urllib3
import yaml

from berth.model.limits import WHAT_IFS_AT_ONCE
from tests.support.agreement import agreed, through_cli
from tests.support.objects import node_json, pod_json
from tests.support.platform import Platform, bound
from tests.support.programs import free_port

JSON = "application/json"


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
        ("GET", "why/web", {}, 404, "NOT_FOUND", "openapi.json lists"),
        ("GET", "", {}, 404, "NOT_FOUND", "openapi.json lists"),
        ("GET", "why?name=web", {}, 400, "INVALID_ARGUMENT", '"name"'),
        ("DELETE", "node", {}, 405, "UNIMPLEMENTED", "use GET or POST, not DELETE"),
        ("POST", "openapi.json", {}, 405, "UNIMPLEMENTED", "not POST"),
        ("POST", "why", {"Content-Type": JSON, "Content-Encoding": "gzip"}, 400, "INVALID_ARGUMENT", "Encoding"),
        ("POST", "why", {"Content-Type": "text/plain"}, 400, "INVALID_ARGUMENT", "application/json"),
        ("GET", "status", {"Host": "rebound.example"}, 403, "PERMISSION_DENIED", "localhost"),
        ("GET", "status", {"Sec-Fetch-Site": "cross-site"}, 403, "PERMISSION_DENIED", "no other site"),
    ],
)
def test_an_error_is_json_with_a_code(platform, method, path, headers, status, code, message):
    body = '{"pod": "default/web"}' if method == "POST" else None
    reply = platform.http.request(method, f"/api/v1/{path}".rstrip("/"), body, headers=headers)
    assert (reply.status, reply.json()["code"]) == (status, code)
    assert message in reply.json()["message"]
    assert ("Allow" in reply.headers) == (status == 405)


@pytest.mark.parametrize(
    "request_text",
    [
        f"GET /{'a' * 9000} HTTP/1.1\r\n\r\n",
        f"GET / HTTP/1.1\r\nAuthorization: Bearer {'a' * 9000}\r\n\r\n",
        "GET http://[ HTTP/1.1\r\nHost: localhost\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: localhost:99999\r\nConnection: close\r\n\r\n",
        f"POST /api/v1/why HTTP/1.1\r\nHost: localhost\r\nContent-Type: {JSON}\r\n"
        "Content-Encoding: gzip\r\nContent-Length: 4\r\n\r\nabcd",
    ],
    ids=["long line", "long header", "bad address", "bad host", "bad body"],
)
def test_malformed_http_is_refused_and_leaves_no_traceback(platform, request_text):
    logged = len(platform.log.read_text())
    with socket.create_connection((platform.http.host, platform.http.port), 30) as connection:
        connection.sendall(request_text.encode())
        assert connection.makefile("rb").read().split()[1] == b"400"
    assert "Traceback" not in platform.log.read_text()[logged:]


def test_a_reason_tells_a_missing_policy_from_other_bad_input_over_grpc_too(platform):
    with pytest.raises(grpc.RpcError) as refused:
        platform.client.rebalance()
    assert ("berth-reason", "NoPolicy") in refused.value.trailing_metadata()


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


def test_a_busy_server_gives_that_as_the_reason_and_says_when_to_ask_again(platform):
    with contextlib.ExitStack() as stack:
        address = platform.http.host, platform.http.port
        callers = [
            stack.enter_context(contextlib.closing(HTTPConnection(*address))) for _ in range(WHAT_IFS_AT_ONCE + 1)
        ]
        for caller in callers:
            caller.request("GET", "/api/v1/simulate")  # which starts a new process, and so takes a while
        first, *_ = select.select([caller.sock for caller in callers], [], [], 60)[0]
        reply = next(caller for caller in callers if caller.sock is first).getresponse()
        assert (reply.status, reply.getheader("Retry-After"), json.load(reply)["reason"]) == (429, "1", "Busy")
