"""The annotation with which the members of a gang that is preempted whole say so. See `binder/whole_gangs.py`."""

from __future__ import annotations

from typing import NamedTuple

from berth.model.pod import Pod

GANG_MARK_ANNOTATION = "berth.dev/preempted-with"


class GangMark(NamedTuple):
    """Three UIDs: the member goes once the first victim has been deleted for the preemptor."""

    member: str  # so that a copy of the pod is not marked
    first: str
    preemptor: str

    @classmethod
    def of(cls, pod: Pod) -> GangMark | None:
        uids = pod.annotations.get(GANG_MARK_ANNOTATION, "").split() if pod.gang else []
        return cls(*uids) if len(uids) == len(cls._fields) and uids[0] == pod.uid else None

    def __str__(self) -> str:
        return " ".join(self)
