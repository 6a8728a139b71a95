"""The last check of planned moves."""

from berth.disruption.reserving import Confirmed, confirm
from berth.disruption.step import Move
from berth.model.storage import VolumeClaim
from tests.support.asking import config_json, engine_with
from tests.support.objects import node, parse
from tests.support.rebalancing import with_local_scratch


def test_a_pod_moves_away_from_its_ephemeral_volume_since_its_replacement_gets_a_new_one():
    web, *storage = map(parse, with_local_scratch("web", "a", schedulerName="berth"))
    engine = engine_with(node("a"), node("b"), *storage, web, config=config_json({"schedulerName": "berth"}))

    check = confirm([[Move(web, "a", "b")]], engine, {web.uid: web}, 0)

    assert isinstance(check, Confirmed), check
    assert [(reserved.node, reserved.allocations) for reserved in check.reservations] == [("b", ())]
    assert engine.cluster.objects(VolumeClaim)["default/web-scratch"].volume == "disk"
