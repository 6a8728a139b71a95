"""`recorded/` holds random clusters, with what the real kube-scheduler 1.34.3 logged for each pending pod."""

import gzip
import json
import re
from pathlib import Path

import pytest

from tests.support.asking import ask

FILES = sorted(Path(__file__).parent.glob("recorded/*.jsonl.gz"))


def headline(message):
    return re.split(r" no new claims to deallocate| preemption: |(?<=\.) not found$", message)[0].rstrip(",")


def without(scores, plugin):
    return {
        node: {name: score for name, score in each.items() if score and name != plugin} for node, each in scores.items()
    }


def test_every_family_is_there():
    assert len(FILES) == 8


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name.partition(".")[0])
def test_explain_answers_as_kube_scheduler_did(file):
    for case in map(json.loads, gzip.decompress(file.read_bytes()).splitlines()):
        ours = {pod["pod"]: pod for pod in ask("explain", case["objects"], case["config"])["pods"]}
        # kube-scheduler leaves a pod's own pod-level requests out of this one score, which is a bug.
        pods = (obj for obj in case["objects"] if obj["kind"] == "Pod" and "resources" in obj["spec"])
        waived = {"{namespace}/{name}".format(**pod["metadata"]): "NodeResourcesFit" for pod in pods}
        for theirs in case["answers"]:
            got, where = ours[theirs["pod"]], (case["name"], theirs["pod"])
            assert sorted(got["feasible"]) == theirs["feasible"], where
            if theirs.get("scores"):
                assert without(got["scores"], waived.get(got["pod"])) == without(
                    theirs["scores"], waived.get(got["pod"])
                ), where
            assert headline(got["message"]) == headline(theirs.get("message", "")), where
            if "preemption" in theirs:
                room = got["preemption"]
                assert (room and {**room, "victims": sorted(room["victims"])}) == theirs["preemption"], where
