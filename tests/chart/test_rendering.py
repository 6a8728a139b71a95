import pytest

from berth.model.quantity import amount
from tests.support.chart import CHART, DEPLOY, HelmFailed, by_name, objects_in, render

EVERYTHING = {"alerts": True, "monitoring": {"podMonitor": True, "dashboard": True}}


def pod_templates(text):
    return [obj["spec"]["template"] for obj in objects_in(text) if obj["kind"] in ("Deployment", "Job")]


def test_the_plain_manifests_are_current_and_hold_no_secret():
    plain = (DEPLOY / "berth.yaml").read_text()
    assert plain == render(secrets={"generate": False})
    assert objects_in(plain, "Secret") == []


@pytest.mark.parametrize("values", [EVERYTHING, {"shadow": True}], ids=["everything", "shadow"])
def test_rendering_twice_gives_the_same(values):
    assert render(**values) == render(**values)


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("shadw=true", "shadw"),
        ("shadow=yes", "shadow"),
        ("rebalancer.evcit=true", "evcit"),
        ("services.wroker.replicas=3", "wroker"),
        ("services.worker.memory=3GB", "3GB"),
        ("services.binder=null", "binder"),
        ("imagePullSecrets={registry}", "imagePullSecrets"),
        ("redis.url=cache:6379", "cache:6379"),
        ("monitoring=null,podLabels=null", "not --reuse-values"),
        ("shadow=true,rebalancer.evict=true", "shadow only reads"),
        ("config.profiles[0].schedulerName=default-scheduler", "set takeOver"),
        ("estimator.scaleDown=replace", "needs an estimator.provider"),
        ("estimator.provider=externalgrpc", "needs estimator.providerAddress"),
    ],
)
def test_a_wrong_value_is_refused_by_name(setting, complaint):
    with pytest.raises(HelmFailed, match=complaint):
        render("berth", "--set", setting)


def test_in_shadow_mode_nothing_may_write():
    rules = [rule for obj in objects_in(render(shadow=True)) for rule in obj.get("rules", ())]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"list", "watch"}


@pytest.mark.parametrize(
    ("estimator", "resources"),
    [
        ({"scaleDown": "plan"}, set()),
        ({"scaleDown": "consolidate"}, {"nodes", "pods/eviction"}),
        ({"scaleDown": "empty", "provider": "cluster-api"}, {"nodes", "pods", "machines", "machinedeployments/scale"}),
        ({"provider": "externalgrpc", "providerAddress": "cloud:8086", "providerTlsSecret": "cloud"}, set()),
    ],
)
def test_the_estimator_may_use_only_what_its_mode_needs(estimator, resources):
    rules = by_name(render(estimator=estimator), "ClusterRole")["berth-estimator"]["rules"]
    assert {resource for rule in rules for resource in rule["resources"]} == {"events", *resources}


def test_every_object_has_the_standard_labels():
    standard = {"helm.sh/chart", *(f"app.kubernetes.io/{key}" for key in ("name", "instance", "version", "managed-by"))}
    ours = [obj for obj in objects_in(render(**EVERYTHING)) if obj["kind"] != "CustomResourceDefinition"]
    assert [obj["kind"] for obj in ours if not standard <= set(obj["metadata"].get("labels", ()))] == []


def test_selectors_are_those_of_the_first_release_whatever_the_pods_labels():
    text = render("mine", podLabels={"team": "platform", "app.kubernetes.io/name": "other"})
    for name, deployment in by_name(text, "Deployment").items():
        released = {"name": "berth", "instance": "mine", "component": name.removeprefix("mine-")}
        selector = {f"app.kubernetes.io/{key}": value for key, value in released.items()}
        assert deployment["spec"]["selector"] == {"matchLabels": selector}
        assert (selector | {"team": "platform"}).items() <= deployment["spec"]["template"]["metadata"]["labels"].items()


def test_every_pod_gets_the_pull_secrets_and_annotations():
    pods = pod_templates(render(imagePullSecrets=[{"name": "registry"}], podAnnotations={"mesh/inject": "false"}))
    assert [pod["spec"]["imagePullSecrets"] for pod in pods] == 9 * [[{"name": "registry"}]]
    assert {pod["metadata"]["annotations"]["mesh/inject"] for pod in pods} == {"false"}


def test_the_job_has_a_new_name_when_its_pod_changes():
    assert by_name(render(image="berth:1"), "Job").keys() != by_name(render(image="berth:2"), "Job").keys()


def test_the_small_preset_asks_for_less_than_3_gib():
    specs = [obj["spec"] for obj in objects_in(render("berth", "-f", CHART / "values-small.yaml"), "Deployment")]
    assert {spec.get("replicas", 1) for spec in specs} == {1}
    requests = [spec["template"]["spec"]["containers"][0]["resources"]["requests"] for spec in specs]
    assert sum(amount("memory", request["memory"]) for request in requests) < amount("memory", "3Gi")


def test_the_watcher_stores_conditions_only_for_a_policy_that_reads_them():
    config = {"name": "PodLifeTime", "args": {"conditions": [{"reason": "PodCompleted"}]}}
    assert render(rebalancer={"policy": {"profiles": [{"pluginConfig": [config]}]}}).count("--pod-conditions") == 1
    assert "--pod-conditions" not in render(rebalancer={"policy": {"profiles": [{"name": "conditions"}]}})


def test_values_turn_things_off():
    text = render(flowControl={"enabled": False}, rebalancer={"balanceWindowSeconds": 0}, priorityClassName="high")
    assert "flowcontrol" not in text
    assert "ResourceQuota" not in text
    assert "--balance-window-seconds=0\n" in text
