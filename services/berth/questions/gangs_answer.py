"""What `gangs` answers."""

from __future__ import annotations

from msgspec import Struct

from berth.questions.answers import Cause


class GangMember(Struct, rename="camel"):
    pod: str
    node: str  # empty while it is pending
    reserved: str  # the node that is reserved for it


class GangSummary(Struct, rename="camel", kw_only=True):
    name: str  # NAMESPACE/NAME
    state: str  # Scheduled, Partial, Pending or Incomplete
    min_members: int  # 0 if nothing gives its size
    bound: int
    pending: int
    topology_key: str
    causes: list[Cause]  # why its pending members wait
    members: list[GangMember]


class GangsAnswer(Struct, rename="camel"):
    gangs: list[GangSummary]
    warnings: list[str]
