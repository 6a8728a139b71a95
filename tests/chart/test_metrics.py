"""The dashboard and the alerts ask only for what a running berth exports."""

import json
import re
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from berth.rpc.services import SERVICES
from tests.support.chart import CHART
from tests.support.objects import group_json, node_json, replicas_json
from tests.support.platform import Platform, bound, written
from tests.support.programs import eventually, program
from tests.support.queues import queue_json

PANELS = json.loads((CHART / "dashboard.json").read_text())["panels"]
PANEL_QUERIES = [target["expr"] for panel in PANELS for target in panel.get("targets", ())]
ALERT_QUERIES = [rule["expr"] for rule in yaml.safe_load((CHART / "alerts.yaml").read_text())["groups"][0]["rules"]]
METRIC = r"\b(?:up\b|(?:berth|scheduler|rest_client|process)_\w+)"
SUFFIXES = {"counter": ["_total"], "histogram": ["_bucket", "_sum", "_count"]}


@pytest.fixture(scope="module")
def platform(tmp_path_factory):
    folder = tmp_path_factory.mktemp("metrics")
    with Platform(folder, "--node-groups", written(folder / "groups", group_json("spare"))) as platform:
        yield platform


def test_every_query_keeps_to_berths_job():
    selectors = [found for query in PANEL_QUERIES + ALERT_QUERIES for found in re.findall(METRIC + r"\S*", query)]
    assert [selector for selector in selectors if not re.match(r'\w+\{job="(\$job|berth)"', selector)] == []


def test_prometheus_accepts_the_dashboards_queries(tmp_path):
    rules = [{"record": "panel", "expr": query.replace("$__rate_interval", "1m")} for query in PANEL_QUERIES]
    path = written(tmp_path / "rules", {"groups": [{"name": "dashboard", "rules": rules}]})
    done = subprocess.run(
        [program("promtool"), "check", "rules", "--lint=none", path], capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr


def test_every_metric_that_they_name_exists(platform):
    eventually(
        lambda: set(re.findall(r'^berth_running{.*role="(.+?)"', platform.metrics_page(), re.M)) == set(SERVICES)
    )
    eventually(lambda: platform.metric('berth_replica_ready{process="estimator"'))
    platform.client.apply([queue_json("team")])
    eventually(lambda: platform.metric("berth_queue_valid"))
    families = text_string_to_metric_families(platform.metrics_page())
    exported = {family.name + suffix for family in families for suffix in SUFFIXES.get(family.type, [""])}
    named = set(re.findall(METRIC, " ".join(PANEL_QUERIES + ALERT_QUERIES)))
    assert named - exported == {"up"}  # which is Prometheus' own


def test_decisions_are_timed_and_a_pause_shows(platform):
    platform.client.apply([node_json("a"), *replicas_json(3)])
    bound(platform.client, 3)
    eventually(lambda: platform.metric("scheduler_scheduling_algorithm_duration_seconds_count") == 3)
    algorithm, attempt = (
        platform.metric(f"scheduler_scheduling_{of}_duration_seconds_sum") for of in ("algorithm", "attempt")
    )
    assert 0 < algorithm < attempt

    platform.client.pause("evictions")
    eventually(lambda: platform.metric('berth_paused{action="evictions"') == platform.metric("berth_paused") == 1)
    platform.client.resume("evictions")
    eventually(lambda: platform.metric("berth_paused") == 0)
