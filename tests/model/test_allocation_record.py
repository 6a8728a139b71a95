"""Which annotations give a pod its allocations."""

import json

import pytest

from berth.model.allocation_record import write_record
from berth.model.pod import ALLOCATIONS_ANNOTATION, Allocation
from berth.model.storage import VOLUMES
from tests.support.objects import pod

SEAT = Allocation("Seats", "seat", "1")
RECORD = write_record("uid", "a", [SEAT, Allocation(VOLUMES, "default/data", "disk")])


def annotated(record, uid="uid", on="a"):
    annotations = {ALLOCATIONS_ANNOTATION: record, "berth.dev/count-finished": "1m"}
    return pod("p", on=on, annotations=annotations, metadata={"uid": uid})


def test_a_record_counts_only_for_its_own_pod_on_its_own_node():
    assert annotated(RECORD).allocations == (SEAT,)
    assert annotated(RECORD, on=None).allocations == ()
    assert annotated(RECORD, on="b").allocations == ()
    assert annotated(RECORD, uid="copy").allocations == ()


def test_no_record_holds_a_volume():
    assert "disk" not in RECORD
    edited = {"uid": "uid", "node": "a", "allocations": [{"plugin": VOLUMES, "key": "other/data", "value": "disk"}]}
    assert annotated(json.dumps(edited)).allocations == ()


@pytest.mark.parametrize(
    "record",
    ["", "null", "[]", RECORD[:-1], RECORD.replace('"1"', "1"), '{"more":' + "[" * 100_000],
    ids=["empty", "null", "list", "cut", "number", "deep"],
)
def test_a_malformed_record_changes_nothing_else_about_the_pod(record):
    read = annotated(record)
    assert (read.allocations, read.unsupported, read.count_finished) == ((), (), 60)
