"""Which pods wait while a kind cannot be read."""

import json

import pytest

from berth.engine.placement.outages import awaited_kind, prevents_resizing
from berth.engine.state.budgets import unreadable_budgets
from berth.manifests.snapshot import write_snapshot
from berth.model.kinds import SOURCES
from berth.model.outage import Outage
from berth.model.storage import AttachLimits, Driver, VolumeClaim
from berth.watcher.queued_namespaces import queued_namespaces
from tests.support.asking import NOW, ask, config_json, engine_with, placed, plan
from tests.support.objects import claim_volumes, gang, node, parse, pod, resource, spread


def queue(name, **spec):
    return parse(resource("berth.dev/v1", "Queue", name, spec=spec))


def outage_of(name, **fields):
    kind = next(kind for source, kind in SOURCES.items() if source.resource == name)
    return Outage(name=name, kind=kind, why="500: broken", **fields)


PODS = [
    pod("plain", labels={"app": "web"}, owner="web"),
    pod("by-label", **gang("g", 1)),
    pod("volcano", annotations={"scheduling.k8s.io/group-name": "g"}),
    pod("native", schedulingGroup={"podGroupName": "g"}),
    pod("bound", volumes=claim_volumes("bound")),
    pod("unbound", volumes=claim_volumes("unbound")),
    pod("disk", volumes=[{"name": "d", "gcePersistentDisk": {"pdName": "d"}}]),
    pod("names-queue", labels={"berth.dev/queue": "new"}),
    pod("in-queue", namespace="team"),
    pod("policy", labels={"telemetry-policy": "p"}),
]
CLAIMS = [VolumeClaim(name=name, namespace="default", bound=name == "bound") for name in ("bound", "unbound")]
WAITING = {
    "podgroups.scheduling.x-k8s.io": "by-label",
    "podgroups.scheduling.volcano.sh": "volcano",
    "podgroups.scheduling.k8s.io": "native",
    "queues.berth.dev": "names-queue in-queue",
    "taspolicies.telemetry.intel.com": "policy",
    "persistentvolumes": "bound unbound",
    "persistentvolumeclaims": "bound unbound",
    "csinodes.storage.k8s.io": "bound unbound disk",
    "storageclasses.storage.k8s.io": "unbound",
    "csidrivers.storage.k8s.io": "unbound",
}


def waiting(*objects):
    engine = engine_with(*CLAIMS, *objects)
    return " ".join(pod.name for pod in PODS if awaited_kind(pod, engine.cluster, engine.profiles.first))


@pytest.mark.parametrize("name", [source.resource for source in SOURCES])
def test_only_the_pods_that_need_a_kind_wait_for_it(name):
    assert waiting(queue("q", namespaces=["team"]), outage_of(name)) == WAITING.get(name, "")


def test_attachments_and_capacities_matter_only_where_a_driver_uses_them():
    limits, driver = AttachLimits(name="a", limits={"d": 1}), Driver(name="d", reports_capacity=True)
    assert waiting(limits, outage_of("volumeattachments.storage.k8s.io")) == "bound unbound disk"
    assert waiting(driver, outage_of("csistoragecapacities.storage.k8s.io")) == "unbound"


def test_queues_that_were_lost_hold_back_the_same_pods_as_those_that_were_kept():
    everyone = " ".join(pod.name for pod in PODS)
    for queues, expected in (
        ([queue("q", namespaces=["team"]), queue("default")], "names-queue in-queue"),
        ([queue("default", quota={"cpu": 1})], everyone),
        ([], "names-queue"),
    ):
        assert waiting(*queues, outage_of("queues.berth.dev")) == expected
        assert waiting(outage_of("queues.berth.dev", namespaces=queued_namespaces(queues))) == expected


def test_a_controller_matters_only_to_a_hard_default_spread():
    rule = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    args = {"defaultingType": "List", "defaultConstraints": [rule]}
    config = config_json({"pluginConfig": [{"name": "PodTopologySpread", "args": args}]})
    engine = engine_with(outage_of("replicasets.apps"), config=config)
    pods = PODS[0], pod("ownerless"), pod("own-rule", owner="web", topologySpreadConstraints=[spread()])
    assert [bool(awaited_kind(pod, engine.cluster, engine.profiles.first)) for pod in pods] == [True, False, False]


def test_budgets_that_are_out_are_named():
    assert unreadable_budgets(engine_with(outage_of("services")).cluster) == ""
    cluster = engine_with(outage_of("poddisruptionbudgets.policy")).cluster
    assert unreadable_budgets(cluster) == "poddisruptionbudgets.policy cannot be read: 500: broken"


def test_only_two_kinds_keep_a_node_group_from_being_resized():
    names = [source.resource for source in SOURCES if prevents_resizing([outage_of(source.resource)])]
    assert names == ["daemonsets.apps", "machinedeployments.cluster.x-k8s.io"]


def test_a_pod_is_placed_once_the_outage_ends():
    engine = engine_with(node("a"), outage := outage_of("podgroups.scheduling.x-k8s.io"))
    decisions = plan(engine, PODS[:2])
    assert (placed(decisions), decisions["by-label"].reason) == ({"plain": "a"}, "WaitingForKind")
    engine.cluster.delete(Outage, outage.key)
    assert placed(plan(engine, PODS[1:2])) == {"by-label": "a"}


def test_a_snapshot_carries_outages_beside_its_objects_into_every_answer():
    outage = outage_of("podgroups.scheduling.volcano.sh")
    snapshot = write_snapshot([node("a"), PODS[2], outage], NOW)
    assert sorted(json.loads(snapshot)["objects"]) == ["Node", "Pod"]
    for verb in ("simulate", "explain", "estimate", "doctor"):
        assert outage.warning in ask(verb, snapshot)["warnings"]
    about_pods = [finding for finding in ask("doctor", snapshot)["findings"] if finding["about"] == "pods"]
    assert [finding["problem"] for finding in about_pods] == [
        f"its gang needs {outage.name}, which cannot be read: 500: broken"
    ]
