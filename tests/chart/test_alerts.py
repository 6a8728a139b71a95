"""The rendered alerts, evaluated by promtool."""

import json
import re
import subprocess

import pytest

from tests.support.chart import DEPLOY, objects_in, render
from tests.support.platform import written
from tests.support.programs import program

JOB = "staging/staging"
MINUTES = 70

# A series has a sample each minute. In promtool's notation, "5+2x70" begins at 5 and grows by 2.
HEALTHY = {
    "up{}": "1x70",
    'berth_running{role="watcher"}': "1x70",
    'berth_running{role="queue"}': "1x70",
    "berth_epochs_total{}": "1x70",
    'berth_paused{action="scaling"}': "0x70",
    'scheduler_pending_pods{queue="active"}': "3x70",
    "berth_commits_total{}": "0+9x70",
    "berth_assumptions{}": "2x70",
    'berth_assumptions_settled_total{outcome="bound"}': "0+9x70",
    'berth_assumptions_settled_total{outcome="released"}': "0+1x70",
    'berth_drift_total{kind="Pod"}': "1x70",  # over an hour ago
}
GONE = "1x60 stale"
TROUBLES = [
    ("BerthAbsent", dict.fromkeys(HEALTHY, "_")),
    ("BerthQueueMissing", {'berth_running{role="queue"}': GONE}),
    ("BerthWatcherMissing", {'berth_running{role="watcher"}': GONE}),
    ("BerthTargetDown", {'up{instance="worker"}': "1x50 0x20"}),
    ("BerthCannotSchedule", {'berth_cannot_schedule{cause="binds"}': "_x68 1x2"}),
    ("BerthDegraded", {'berth_degraded{cause="events"}': "_x55 1x15"}),
    ("BerthPaused", {'berth_paused{action="scaling"}': "1x70"}),
    ("BerthNotScheduling", {"berth_commits_total{}": "9x70"}),
    ("BerthNotBinding", {'berth_assumptions_settled_total{outcome="bound"}': "9x70"}),
    ("BerthBindsRefused", {'berth_assumptions_settled_total{outcome="released"}': "0+9x70"}),
    ("BerthRedisUnsteady", {"berth_epochs_total{}": "1x60 2 3 4x8"}),
    ("BerthDrift", {'berth_drift_total{kind="Node"}': "_x60 1x10"}),
    ("BerthDrift", {'berth_drift_total{kind="Pod"}': "1x60 2x10"}),
    ("BerthUnreadableObjects", {'berth_unreadable_objects_total{kind="Pod"}': "_x60 1x10"}),
    ("BerthGuaranteeUnmet", {'berth_queue_starved_seconds{queue="team"}': "0x50 60+60x20"}),
    ("BerthInvalidQueue", {'berth_queue_valid{queue="team"}': "1x55 0x15"}),
]
PASSING = {
    'berth_queue_starved_seconds{queue="team"}': "0x60 60+60x10",
    'berth_cannot_schedule{cause="binds"}': "_x70 1",
    'berth_degraded{cause="events"}': "_x65 1x5",
}


@pytest.fixture(scope="module")
def rendered():
    monitoring = {"podMonitor": True, "dashboard": True, "runbookUrl": "https://wiki.example/berth"}
    return render("staging", alerts=True, monitoring=monitoring)


@pytest.fixture(scope="module")
def rules(rendered):
    return objects_in(rendered, "PrometheusRule")[0]["spec"]


def case(name, ours, others, firing):
    jobs = {JOB: ours} | {f"other-{number}": given for number, given in enumerate(others)}
    series = [
        {"series": selector.replace("{", f'{{job="{job}",'), "values": values}
        for job, given in jobs.items()
        for selector, values in given.items()
    ]
    query = {
        "expr": 'count by (alertname, job, namespace) (ALERTS{alertstate="firing"})',
        "eval_time": f"{MINUTES}m",
        "exp_samples": [
            {"labels": f'{{alertname="{alert}", job="{JOB}", namespace="staging"}}', "value": 1} for alert in firing
        ],
    }
    return {"name": name, "interval": "1m", "input_series": series, "promql_expr_test": [query]}


def test_each_alert_fires_for_its_trouble_alone_and_never_for_another_jobs(rules, tmp_path):
    assert {alert for alert, _ in TROUBLES} == {rule["alert"] for rule in rules["groups"][0]["rules"]}
    cases = [case(alert, HEALTHY | trouble, [HEALTHY], [alert]) for alert, trouble in TROUBLES]
    cases.append(case("passing, or elsewhere", HEALTHY | PASSING, [HEALTHY | trouble for _, trouble in TROUBLES], []))
    tests = {"rule_files": [str(written(tmp_path / "rules", rules))], "tests": cases}
    command = [program("promtool"), "test", "rules", written(tmp_path / "tests", tests)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_links_to_its_entry_in_the_runbook(rules):
    entries = re.findall(r"^## (.+)", (DEPLOY.parent / "docs/runbook.md").read_text(), re.MULTILINE)
    links = {rule["alert"]: rule["annotations"]["runbook_url"] for rule in rules["groups"][0]["rules"]}
    assert links == {entry: f"https://wiki.example/berth#{entry.lower()}" for entry in entries}


def test_a_shadow_is_not_expected_to_schedule(rules):
    (shadows,) = objects_in(render(alerts=True, shadow=True), "PrometheusRule")
    names = [{rule["alert"] for rule in spec["groups"][0]["rules"]} for spec in (rules, shadows["spec"])]
    assert names[0] - names[1] == {"BerthNotScheduling", "BerthGuaranteeUnmet"}


def test_the_pod_monitor_gives_every_service_the_job_that_the_alerts_and_the_dashboard_use(rendered):
    (monitor,) = [obj["spec"] for obj in objects_in(rendered, "PodMonitor")]
    (endpoint,) = monitor["podMetricsEndpoints"]
    assert {"action": "replace", "targetLabel": "job", "replacement": JOB} in endpoint["relabelings"]
    scraped = [
        pod
        for pod in (obj["spec"]["template"] for obj in objects_in(rendered, "Deployment"))
        if monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        and endpoint["port"] in [port["name"] for port in pod["spec"]["containers"][0]["ports"]]
    ]
    assert len(scraped) == 7
    (found,) = [obj for obj in objects_in(rendered, "ConfigMap") if "grafana_dashboard" in obj["metadata"]["labels"]]
    variables = json.loads(found["data"]["staging-staging.json"])["templating"]["list"]
    assert [variable["current"]["value"] for variable in variables if variable["name"] == "job"] == [JOB]
