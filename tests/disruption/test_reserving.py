"""The last check of planned moves."""

from berth.disruption.reserving import Confirmed, confirm
from berth.disruption.step import Move
from berth.model.selectors import HOSTNAME
from berth.model.storage import VolumeClaim
from tests.support.asking import config_json, engine_with
from tests.support.objects import claim_json, node, parse, pod, resource, storage_class_json


def test_a_pod_moves_away_from_its_ephemeral_volume_since_its_replacement_gets_a_new_one():
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}
    web = pod("web", on="a", owner="web", schedulerName="berth", volumes=[scratch], metadata={"uid": "u"})
    only_on_a = {"nodeSelectorTerms": [{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["a"]}]}]}
    disk = spec | {"capacity": {"storage": "1Gi"}, "nodeAffinity": {"required": only_on_a}}
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "web", "uid": "u", "controller": True}
    metadata = {"ownerReferences": [owner], "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claim = claim_json("web-scratch", "local", metadata=metadata, status={"phase": "Bound"})
    claim["spec"]["volumeName"] = "disk"
    storage = storage_class_json("local", "lvm"), resource("v1", "PersistentVolume", "disk", spec=disk), claim
    engine = engine_with(
        node("a"), node("b"), *map(parse, storage), web, config=config_json({"schedulerName": "berth"})
    )

    check = confirm([[Move(web, "a", "b")]], engine, {web.uid: web}, 0)

    assert isinstance(check, Confirmed), check
    assert [(reserved.node, reserved.allocations) for reserved in check.reservations] == [("b", ())]
    assert engine.cluster.objects(VolumeClaim)["default/web-scratch"].volume == "disk"
