import asyncio
import json
import sys
import time

import pytest
from aiohttp import web

from berth.cluster.client import ApiClient, ReadOnly, connect
from berth.cluster.kubeconfig import from_kubeconfig
from berth.cluster.replies import Reply, RequestOutcome
from berth.model.errors import BadInput
from berth.model.kinds import KINDS
from berth.model.telemetry import CPU_IN_USE
from berth.rebalancer.sources import MetricsApis
from berth.watcher import lenient_decode
from tests.support.objects import pod_json
from tests.support.programs import free_port
from tests.support.relay import Relay
from tests.support.web import serving


@pytest.fixture
def kubeconfig(tmp_path):
    def make(server, cluster=(), **user):
        config = {"current-context": "x", "contexts": [{"name": "x", "context": {"cluster": "x", "user": "x"}}]}
        config |= {
            "clusters": [{"name": "x", "cluster": {"server": server, **dict(cluster)}}],
            "users": [{"name": "x", "user": user}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        return tmp_path / "kubeconfig"

    return make


def using(path, work, **options):
    async def main():
        async with connect(path, **options) as api:
            return await work(api)

    return asyncio.run(main())


def test_a_429_is_repeated_when_retry_after_allows(kubeconfig):
    times = []
    with serving(lambda *_: times.append(time.monotonic()) or (429 if len(times) == 1 else {})) as url:
        reply = using(kubeconfig(url), lambda api: api.send("POST", "/x", b"{}"))
    assert (reply.ok, reply.met_overload, reply.held_back) == (True, True, True)
    assert times[1] - times[0] >= 0.99


@pytest.mark.parametrize("method", ["POST", "GET"])
def test_a_reply_says_how_long_its_round_trip_took(kubeconfig, method):
    began = time.monotonic()
    with serving(lambda *_: time.sleep(0.05) or {}) as url:
        reply = using(kubeconfig(url), lambda api: api.send(method, "/x", b"{}"))
    assert 0.05 <= reply.seconds < time.monotonic() - began
    assert (reply.met_overload, reply.held_back) == (False, False)


def test_a_429_in_one_namespace_defers_only_that_namespace(kubeconfig):
    async def work(api):
        paths = (f"/api/v1/namespaces/{namespace}/pods/p/binding" for namespace in ("a", "b", "a"))
        return [(await api.send("POST", path, b"{}", seconds=0.5)).status for path in paths]

    seen = []
    with serving(lambda path, _: seen.append(path) or (429 if "/a/" in path else {})) as url:
        assert using(kubeconfig(url), work) == [429, 200, 429]
    assert len(seen) == 2


@pytest.mark.parametrize(("first", "seconds"), [("GET", 60), ("POST", 0.5)])
def test_one_silent_connection_takes_all_idle_ones_along(kubeconfig, first, seconds):
    async def answer(_):
        return web.json_response({})

    async def main():
        runner = web.ServerRunner(web.Server(answer))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        with Relay(runner.addresses[0][1]) as relay:
            path = kubeconfig(f"http://127.0.0.1:{relay.port}")
            async with ApiClient(lambda: from_kubeconfig(path), silence_seconds=0.5) as api:

                async def several():
                    replies = await asyncio.gather(
                        *(api.send(method, "/x", seconds=5) for method in ["GET", "POST"] * 3)
                    )
                    return [reply.status for reply in replies]

                assert await several() == [200] * 6
                relay.go_silent()
                assert (await api.send(first, "/x", seconds=seconds)).outcome is RequestOutcome.UNKNOWN
                assert await several() == [200] * 6
        await runner.cleanup()

    asyncio.run(asyncio.wait_for(main(), 20))


def test_what_may_still_land_is_told_from_what_cannot(kubeconfig):
    assert (
        using(kubeconfig(f"http://127.0.0.1:{free_port()}"), lambda api: api.send("POST", "/x")).outcome
        is RequestOutcome.DEFERRED
    )
    with serving(lambda *_: time.sleep(0.5)) as url:
        assert using(kubeconfig(url), lambda api: api.send("POST", "/x", seconds=0.1)).outcome is RequestOutcome.UNKNOWN
    budget = b'{"details": {"causes": [{"reason": "DisruptionBudget"}]}}'
    assert [Reply.of(*reply).outcome.value for reply in ((500, b""), (403, b""), (429, b""), (429, budget))] == [
        "unknown",
        "refused",
        "deferred",
        "refused",
    ]


def test_a_read_only_client_cannot_write(kubeconfig):
    with pytest.raises(ReadOnly):
        using(kubeconfig(f"http://127.0.0.1:{free_port()}"), lambda api: api.send("POST", "/x"), read_only=True)


def test_credentials_from_an_exec_plugin(kubeconfig):
    version = "client.authentication.k8s.io/v1"
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "from-exec"}})
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print({credential!r})"]}
    assert from_kubeconfig(kubeconfig("https://127.0.0.1", exec=plugin)).authorization == "Bearer from-exec"
    with pytest.raises(BadInput, match="server"):
        from_kubeconfig(kubeconfig("127.0.0.1"))


def test_the_metrics_apis_give_only_fresh_values(kubeconfig):
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    usage = [
        {"metadata": {"name": name}, "timestamp": at, "usage": {"cpu": "250000000n"}}
        for name, at in (("a", now), ("b", "2020-01-01T00:00:00Z"))
    ]
    custom = [{"describedObject": {"name": "a"}, "timestamp": now, "value": "-1500m"}]
    with serving(lambda path, _: {"items": custom if path.endswith("nodes/*/heat") else usage}) as url:
        assert [
            using(kubeconfig(url), lambda api, x=name: MetricsApis(api).read(x)) for name in (CPU_IN_USE, "heat")
        ] == [{"a": 0.25}, {"a": -1.5}]


@pytest.mark.parametrize("discovered", [True, False])
def test_custom_metrics_are_read_in_the_version_that_is_served(kubeconfig, discovered):
    served = "custom.metrics.k8s.io/v1" if discovered else "custom.metrics.k8s.io/v1beta1"
    groups = {"groups": [{"name": "custom.metrics.k8s.io", "versions": [{"groupVersion": served}]}]}
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    values = {"items": [{"describedObject": {"name": "a"}, "metricName": "heat", "timestamp": now, "value": "2"}]}
    answers = {"apis": groups if discovered else 503, f"apis/{served}/nodes/*/heat": values}
    with serving(lambda path, _: answers.get(path, 404)) as url:
        assert using(kubeconfig(url), lambda api: MetricsApis(api).read("heat")) == {"a": 2}


def test_a_pod_that_cannot_be_read_keeps_its_room_and_is_not_placed():
    odd = pod_json("p", 3, on="a", tolerations=[{"operator": "Someday"}])
    salvaged = lenient_decode.read(KINDS["Pod"].sources[0], json.dumps(odd).encode())
    assert (salvaged.node_name, salvaged.demand.of("cpu")) == ("a", 3000)
    assert "tolerations" in salvaged.unsupported[0]


def test_a_token_cannot_add_a_header(kubeconfig):
    with pytest.raises(BadInput, match="line break"):
        connect(kubeconfig("http://127.0.0.1", token="a\r\nImpersonate-User: b"))


def test_a_proxy_carries_posts_too(kubeconfig):
    paths, server = [], f"http://127.0.0.1:{free_port()}"
    with serving(lambda path, _: paths.append(path) or {}) as proxy:
        assert using(kubeconfig(server, {"proxy-url": proxy}), lambda api: api.send("POST", "/x", b"{}")).ok
    assert paths == [f"{server}/x"]
