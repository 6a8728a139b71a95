"""Users' plugins and extenders, on the whole platform."""

import threading

from tests.support.asking import config_json, enabling
from tests.support.collector import collecting
from tests.support.objects import (
    gang,
    node_json,
    pod_json,
    replicas_json,
)
from tests.support.platform import Platform, bound, refusal, written
from tests.support.plugin_packages import install_package
from tests.support.programs import eventually
from tests.support.web import serving

BINDING_PLUGIN = """
import pathlib
from berth.plugin import Hold, PostBind, PreBind, Reserve

class Badge(Reserve, PreBind, PostBind):
    def reserve(self, cycle, node):
        return [Hold(self.name, "badge", node)]

    async def pre_bind(self, pod, node, holds):
        if pod.name == "bad":
            raise OSError(f"no badge for {holds[0].value}")

    async def post_bind(self, pod, node):
        pathlib.Path(__file__).with_name(pod.name).write_text(node)
"""


def test_a_plugins_steps_run_in_the_binder_and_a_failure_frees_the_room(tmp_path):
    config = written(tmp_path / "config", enabling("Badge"))
    with Platform(tmp_path, "--config", config, env=install_package(tmp_path, BINDING_PLUGIN, "Badge")) as platform:
        platform.client.apply([node_json("a"), pod_json("bad", 3)])
        assert refusal(platform.client, "bad") == ("SchedulerError", "plugin Badge failed: OSError: no badge for a")
        platform.client.apply([pod_json("good", 3)])
        assert eventually((tmp_path / "good").read_text, ignoring=OSError) == "a"


def test_a_pod_has_one_trace_with_its_extender_in_it_and_a_binding_extender_decides(tmp_path):
    with (
        collecting() as (env, spans),
        serving(lambda verb, _: {"Error": "disk is full"} if verb == "bind" else 500) as url,
    ):
        binder = {
            "urlPrefix": url,
            "bindVerb": "bind",
            "managedResources": [{"name": "x/y", "ignoredByScheduler": True}],
        }
        config = written(
            tmp_path / "config",
            config_json(extenders=[{"urlPrefix": url, "filterVerb": "f", "ignorable": True}, binder]),
        )
        with Platform(tmp_path, "--config", config, env=env) as platform:
            platform.client.apply([node_json("a"), pod_json("p"), pod_json("disk", extra={"x/y": 1})])
            bound(platform.client, 1)
            record = platform.client.why("p").recorded
            assert record.notes == [f"extender {url} failed: HTTP status 500, and was passed over"]
            assert "disk is full" in refusal(platform.client, "disk")[1]
    trace = [span for span in spans if span.trace_id == record.trace_id]
    assert min(trace, key=lambda span: span.start).name == "observe pod"
    assert {(span.attributes["service.name"].removeprefix("berth-"), span.name) for span in trace} == {
        ("watcher", "observe pod"),
        ("watcher", "confirm bind"),
        ("queue", "schedule pod"),
        ("queue", "wait in queue"),
        ("worker", "extender f"),
        ("worker", "plan"),
        ("worker", "redis commit"),
        ("binder", "bind"),
    }


def test_a_slow_extender_delays_only_its_own_pods_and_their_gangs(tmp_path):
    may_answer = threading.Event()

    def answer(verb, asked):
        if verb == "slow":
            may_answer.wait(60)
        return {"NodeNames": asked["NodeNames"]}

    with serving(answer) as url:
        common = {"urlPrefix": url, "nodeCacheCapable": True, "httpTimeout": "60s"}
        extenders = [{**common, "filterVerb": x, "managedResources": [{"name": f"x/{x}"}]} for x in ("slow", "quick")]
        with Platform(tmp_path, "--config", written(tmp_path / "config", config_json(extenders=extenders))) as platform:
            slow = replicas_json(70, "slow", cpu="1m", extra={"x/slow": 1})  # more than may be asked about at once
            pair = [pod_json("lead", extra={"x/slow": 1}, **gang("pair", 2)), pod_json("mate", **gang("pair", 2))]
            platform.client.apply([node_json("a", extra={"x/slow": 99, "x/quick": 1}), *pair, *slow])
            platform.client.apply([pod_json("quick", extra={"x/quick": 1}), pod_json("plain")])
            assert sorted(bound(platform.client, 2)) == ["plain", "quick"]
            may_answer.set()
            assert len(bound(platform.client, 74)) == 74
