"""What berth expects of `kubectl apply`, against what the real kubectl and API server make of it."""

import copy
import json
import random
import subprocess

import pytest

from berth.manifests.assembly import assemble
from berth.manifests.pod_templates import template_hash
from tests.support.checking import read_change, snapshot_of
from tests.support.control_plane import collection
from tests.support.full_template import FULL_TEMPLATE
from tests.support.objects import HOSTNAME, ZONE, apart, app_selector, container, resource, spread, toleration
from tests.support.programs import program

KINDS = "Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"
ABSENT = object()


@pytest.fixture
def kubectl(cluster):
    def run(*words, manifests=None, check=True):
        command = [program("kubectl"), f"--kubeconfig={cluster.kubeconfig}", f"--cache-dir={cluster.folder}/cache"]
        given = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
        command += [*words, *(["-f", "-"] if manifests else [])]
        done = subprocess.run(command, input=given, capture_output=True, text=True, check=False)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    yield run
    cluster.clear()


def workload(kind, name, template=None, **spec):
    template = copy.deepcopy(
        template or {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container()]}}
    )
    if kind not in ("Job", "CronJob"):
        spec = {"selector": app_selector("web"), "template": template, **spec}
        return resource("apps/v1", kind, name, "default", spec=spec)
    template["spec"]["restartPolicy"] = "Never"
    job = {"template": template, **spec}
    spec = job if kind == "Job" else {"schedule": "@daily", "jobTemplate": {"spec": job}}
    return resource("batch/v1", kind, name, "default", spec=spec)


def edited(document, path, value):
    """A copy. The path has dots between its steps."""
    document = inner = copy.deepcopy(document)
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in steps:
        inner = inner[step] if isinstance(step, int) else inner.setdefault(step, {})
    if value is ABSENT:
        inner.pop(last, None)
    else:
        inner[last] = copy.deepcopy(value)
    return document


def as_stored(cluster, manifest):
    return cluster.call("POST", f"{collection(manifest)}?dryRun=All", manifest)


def stored(cluster, manifests):
    """In the manifests' order."""
    listed = {path: cluster.items(path) for path in set(map(collection, manifests))}
    by_name = {obj["metadata"]["name"]: obj for objects in listed.values() for obj in objects}
    return [manifest | by_name[manifest["metadata"]["name"]] for manifest in manifests]


def workloads(objects, change=None):
    return {found.name: found for found in assemble(read_change(objects, change)).inventory.workloads}


# ---- Hashes ----

MAIN = "spec.containers.0"
EDITS = [
    # Each of these is stored as the template itself is.
    ("spec.dnsPolicy", "ClusterFirst"),
    ("spec.securityContext", {}),
    ("spec.serviceAccount", "web"),
    ("spec.terminationGracePeriodSeconds", 30),
    ("spec.volumes.0.emptyDir", {}),
    ("spec.volumes.2.hostPath.type", ""),
    ("spec.volumes.3.configMap.defaultMode", 0o644),
    (f"{MAIN}.imagePullPolicy", "Always"),
    (f"{MAIN}.resources.requests.cpu", "500m"),
    (f"{MAIN}.livenessProbe.timeoutSeconds", 1),
    (f"{MAIN}.env.0.value", ABSENT),
    # And each of these is not.
    ("metadata.annotations.checksum", "1"),
    ("metadata.annotations.checksum", ""),
    ("metadata.labels.empty", ABSENT),
    ("metadata.labels.job-name", "web"),
    ("spec.automountServiceAccountToken", ABSENT),
    ("spec.enableServiceLinks", True),
    ("spec.terminationGracePeriodSeconds", 0),
    ("spec.securityContext.runAsUser", 0),
    ("spec.topologySpreadConstraints.0.labelSelector", ABSENT),
    ("spec.volumes.3.configMap.defaultMode", 0),
    ("spec.volumes.9.csi.readOnly", False),
    ("spec.volumes.9.csi.fsType", ""),
    ("spec.dnsConfig.options", [{"name": "ndots"}]),
    ("spec.dnsConfig.options", [{"name": "ndots", "value": ""}]),
    (f"{MAIN}.args", ["--serve"]),
    (f"{MAIN}.args", ["", "--serve"]),
    (f"{MAIN}.imagePullPolicy", "IfNotPresent"),
    (f"{MAIN}.env.0.value", "0"),
    (f"{MAIN}.env.4.valueFrom.secretKeyRef.optional", ABSENT),
    (f"{MAIN}.ports.1.protocol", "TCP"),
    (f"{MAIN}.resources.requests.cpu", "501m"),
    (f"{MAIN}.resources.requests.ephemeral-storage", "0"),
    (f"{MAIN}.securityContext.privileged", ABSENT),
    (f"{MAIN}.securityContext.runAsUser", ABSENT),
    ("spec.containers.1.securityContext", {}),
]


@pytest.mark.parametrize("kind", KINDS)
def test_a_template_has_the_same_hash_as_sent_and_as_stored(cluster, kind):
    on_the_host = edited(FULL_TEMPLATE, "spec.hostNetwork", True)
    for manifest in (workload(kind, "web", template) for template in (FULL_TEMPLATE, on_the_host)):
        assert template_hash(as_stored(cluster, manifest)) == template_hash(manifest)


def test_two_templates_have_one_hash_just_when_the_api_server_stores_them_alike(cluster):
    by_stored, by_hash = {}, {}
    for edit in [("spec.hostPID", False), *EDITS]:
        manifest = workload("Deployment", "web", edited(FULL_TEMPLATE, *edit))
        template = as_stored(cluster, manifest)["spec"]["template"]
        by_stored.setdefault(json.dumps(template), []).append(edit)
        by_hash.setdefault(template_hash(manifest), []).append(edit)
    assert list(by_hash.values()) == list(by_stored.values())
    assert 1 < len(by_hash) < len(EDITS)


# ---- Histories ----

POD = "spec.template.spec"
FIRST = f"{POD}.containers.0"
CHOICES = {
    "spec.template.metadata.annotations": [{"checksum": "1"}, {"checksum": "2"}],
    f"{POD}.nodeSelector": [{"pool": "a"}, {"pool": "b", "disk": "ssd"}],
    f"{POD}.tolerations": [[toleration("a")], [toleration("b")]],
    f"{POD}.affinity": [apart("web")],
    f"{POD}.topologySpreadConstraints": [[spread()], [spread(max_skew=2), spread(key=HOSTNAME)]],
    f"{POD}.initContainers": [[container("init", {"cpu": "3"})]],
    f"{POD}.volumes": [[{"name": "data"}], [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]],
    f"{FIRST}.env": [[{"name": "A", "value": "1"}], [{"name": "B", "value": "1"}, {"name": "A", "value": "2"}]],
    f"{FIRST}.ports": [[{"containerPort": 80}], [{"containerPort": 80, "hostPort": 80}]],
    f"{FIRST}.resources": [{"requests": {"cpu": 1}}, {"requests": {"cpu": "1000m"}}, {"limits": {"memory": "1Gi"}}],
}
IMAGES = "registry.example/app:1", "registry.example/app:2", "registry.example/app"
OWN_CHOICES = {
    "Deployment": {
        "spec.replicas": [2, 8],
        "spec.strategy": [{"type": "Recreate"}, {"rollingUpdate": {"maxSurge": 3}}, {"type": "RollingUpdate"}],
    },
    "StatefulSet": {
        "spec.replicas": [2, 8],
        "spec.updateStrategy": [{"rollingUpdate": {"partition": 1}}, {"type": "OnDelete", "rollingUpdate": None}],
    },
    "DaemonSet": {
        "spec.updateStrategy": [{"type": "OnDelete"}, {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}],
    },
}
PATCHES = [
    {"containers": [container("proxy", {"cpu": "250m"})]},
    {"containers": [{"name": "main", "resources": {"requests": {"memory": "64Mi"}}}]},
    {"containers": [{"name": "main", "ports": [{"containerPort": 90, "hostPort": 90}]}]},
    {"initContainers": [container("fetch", {"cpu": "4"})]},
    {"nodeSelector": {"arch": "arm"}},
    {"tolerations": [toleration("c")]},
    {"topologySpreadConstraints": [spread(key=ZONE, max_skew=3)]},
    {"volumes": [{"name": "certificates", "secret": {"secretName": "certificates"}}]},
]


def next_version(manifest, rng):
    choices = CHOICES | OWN_CHOICES[manifest["kind"]]
    for path in rng.choices([*choices, *[*OWN_CHOICES[manifest["kind"]]] * 3], k=rng.choice([0, 1, 1, 3])):
        manifest = edited(manifest, path, rng.choice([ABSENT, *choices[path]]))
    return edited(manifest, f"{FIRST}.image", rng.choice(IMAGES)) if rng.random() < 0.1 else manifest


def meddle(cluster, kubectl, manifests, rng):
    """What people and other controllers do between two releases."""

    def some(share, kinds=KINDS):
        fitting = [manifest for manifest in manifests if manifest["kind"] in kinds]
        return rng.sample(fitting, max(1, int(share * len(fitting))))

    def names(chosen):
        return [f"{manifest['kind']}/{manifest['metadata']['name']}" for manifest in chosen]

    kubectl("scale", f"--replicas={rng.randint(3, 7)}", *names(some(0.3, KINDS[:2])))
    kubectl("rollout", "restart", *names(some(0.15)), check=False)  # it refuses a second restart within a second
    kubectl("set", "image", *names(some(0.1)), f"main={rng.choice(IMAGES)}")
    kubectl("set", "env", *names(some(0.15)), "--containers=main", rng.choice(["A=1", "C=1"]))
    for manifest in some(0.3):
        path, patch = f"{collection(manifest)}/{manifest['metadata']['name']}", rng.choice(PATCHES)
        headers = {"Content-Type": "application/strategic-merge-patch+json"}
        assert cluster.request("PATCH", path, {"spec": {"template": {"spec": patch}}}, headers).status == 200
    for manifest in some(0.2, ["Deployment"]):
        strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 4}}
        cluster.call(
            "PATCH", f"{collection(manifest)}/{manifest['metadata']['name']}", {"spec": {"strategy": strategy}}
        )


def what_matters(found):
    pod = found.template.sample
    rules = {name: getattr(pod.shape, name) for name in pod.shape.__struct_fields__}
    return {"settings": found.settings, "requests": pod.demand, "claims": pod.claims, **rules}


def test_berth_foresees_what_kubectl_apply_does_after_any_history(cluster, kubectl):
    rng = random.Random(0)
    manifests = [workload(KINDS[number % 3], f"web-{number}") for number in range(24)]
    manifests = [next_version(next_version(manifest, rng), rng) for manifest in manifests]
    kubectl("apply", manifests=manifests)
    outcomes = set()
    for _ in range(4):
        meddle(cluster, kubectl, manifests, rng)
        before, manifests = stored(cluster, manifests), [next_version(manifest, rng) for manifest in manifests]
        from_objects, from_snapshot = workloads(before, manifests), workloads(snapshot_of(before, live=True), manifests)
        kubectl("apply", manifests=manifests)
        after = stored(cluster, manifests)
        real = workloads(after)
        for old, manifest, new in zip(before, manifests, after, strict=True):
            name, rolls = new["metadata"]["name"], old["spec"]["template"] != new["spec"]["template"]
            story = json.dumps(
                {
                    "last": last_manifest(old)["spec"],
                    "stored": old["spec"],
                    "applied": manifest["spec"],
                    "result": new["spec"],
                }
            )
            for foreseen in (from_objects[name], from_snapshot[name]):
                assert what_matters(foreseen) == what_matters(real[name]), story
                assert not foreseen.refusal, story
            assert from_objects[name].rolls == rolls, story
            # A snapshot has no values, so it cannot tell that a manifest only takes over what someone has set.
            is_edited = template_hash(manifest) != template_hash(last_manifest(old))
            assert from_snapshot[name].rolls == rolls or (is_edited and not rolls), story
            outcomes.add((rolls, is_edited))
    assert outcomes >= {(True, True), (True, False), (False, False)}


def last_manifest(obj):
    return json.loads(obj["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"])


# ---- Refusals ----

CLAIM = {
    "metadata": {"name": "data"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
}
STATEFUL = {"serviceName": "web", "volumeClaimTemplates": [CLAIM]}
STORAGE = "spec.volumeClaimTemplates.0.spec.resources.requests.storage"
BY_EXPRESSION = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["web"]}]}
UPDATES = [
    *((kind, {}, "spec.selector", BY_EXPRESSION) for kind in KINDS[:3]),
    ("Deployment", {}, "spec.template.metadata.labels.tier", "front"),
    ("Deployment", {}, "spec.strategy", {"type": "Recreate"}),
    ("Deployment", {}, "spec.strategy", {"type": "Recreate", "rollingUpdate": {"maxSurge": 1}}),
    ("Deployment", {}, "spec.strategy.rollingUpdate", {"maxSurge": 0}),
    ("Deployment", {}, "spec.strategy.rollingUpdate", {"maxSurge": "0%", "maxUnavailable": 0}),
    ("StatefulSet", STATEFUL, STORAGE, "2Gi"),
    ("StatefulSet", STATEFUL, STORAGE, "1024Mi"),
    ("StatefulSet", STATEFUL, "spec.volumeClaimTemplates", ABSENT),
    ("StatefulSet", STATEFUL, "spec.volumeClaimTemplates.0.spec.volumeMode", "Filesystem"),
    ("StatefulSet", STATEFUL, "spec.volumeClaimTemplates.0.spec.storageClassName", "fast"),
    ("StatefulSet", STATEFUL, "spec.volumeClaimTemplates.0.metadata.labels", {"chart": "web-2"}),
    ("StatefulSet", STATEFUL, "spec.serviceName", "other"),
    ("StatefulSet", STATEFUL, "spec.podManagementPolicy", "Parallel"),
    ("StatefulSet", STATEFUL, "spec.podManagementPolicy", "OrderedReady"),
    ("StatefulSet", STATEFUL, "spec.ordinals.start", 1),
    ("StatefulSet", {}, "spec.updateStrategy", {"type": "OnDelete"}),
    ("StatefulSet", {}, "spec.updateStrategy", {"type": "OnDelete", "rollingUpdate": None}),
    ("StatefulSet", {"updateStrategy": {"type": "RollingUpdate"}}, "spec.updateStrategy.type", "OnDelete"),
    ("DaemonSet", {}, "spec.updateStrategy", {"type": "OnDelete"}),
    ("DaemonSet", {}, "spec.updateStrategy.rollingUpdate", {"maxSurge": 1}),
    ("DaemonSet", {}, "spec.updateStrategy.rollingUpdate", {"maxUnavailable": 0}),
    ("DaemonSet", {}, "spec.updateStrategy.rollingUpdate", {"maxSurge": 1, "maxUnavailable": 0}),
    ("Job", {}, f"{FIRST}.args", ["--again"]),
    ("Job", {}, f"{POD}.nodeSelector", {"pool": "a"}),
    ("Job", {}, "spec.parallelism", 3),
    ("Job", {"completions": 2}, "spec.completions", 3),
    ("Job", {"suspend": True}, f"{POD}.nodeSelector", {"pool": "a"}),
    ("Job", {"suspend": True}, f"{FIRST}.resources", {"requests": {"cpu": "1"}}),
    ("CronJob", {}, f"spec.jobTemplate.{FIRST}.args", ["--again"]),
]


def test_berth_foresees_which_updates_the_api_server_refuses(cluster, kubectl):
    first = [workload(kind, f"web-{number}", **spec) for number, (kind, spec, _, _) in enumerate(UPDATES)]
    second = [edited(manifest, path, value) for manifest, (_, _, path, value) in zip(first, UPDATES, strict=True)]
    kubectl("apply", manifests=first)
    before = stored(cluster, first)
    accepted = {line.partition("/")[2] for line in kubectl("apply", "-o=name", manifests=second, check=False).split()}
    refused = [update for number, update in enumerate(UPDATES) if f"web-{number}" not in accepted]
    assert 0 < len(refused) < len(UPDATES)
    for given in (before, snapshot_of(before, live=True)):
        foreseen = {name for name, found in workloads(given, second).items() if found.changed and found.refusal}
        assert [update for number, update in enumerate(UPDATES) if f"web-{number}" in foreseen] == refused
