"""The gangs: how many members each has and needs, and why it waits."""

from __future__ import annotations

from collections import defaultdict

from berth.engine.placement.gang_spec import GangSpec
from berth.model.pod import GangKey, Pod
from berth.questions.answers import Cause
from berth.questions.causes import Causes
from berth.questions.gangs_answer import GangMember, GangsAnswer, GangSummary
from berth.questions.requests import Request
from berth.questions.world import World

SCHEDULED, PARTIAL, PENDING, INCOMPLETE = "Scheduled", "Partial", "Pending", "Incomplete"


def gangs(world: World, request: Request) -> GangsAnswer:
    by_gang: defaultdict[GangKey, list[Pod]] = defaultdict(list)
    for pod in (*world.input.pods, *world.input.made):
        if pod.gang_key and pod.active:
            by_gang[pod.gang_key].append(pod)
    scope = request.scope
    in_scope = [members for members in by_gang.values() if any(map(scope.includes, members))]
    waiting = [pod for members in in_scope for pod in members if pod.pending]
    causes = Causes(world, served=request.served, asked_about=waiting)
    specs = [(GangSpec.of(members, world.cluster), members) for members in in_scope]
    summaries = [_summary(world, spec, members, causes) for spec, members in specs if not spec.basic]
    summaries.sort(key=lambda gang: (gang.state == SCHEDULED, gang.name))
    return GangsAnswer(summaries, world.all_warnings())


def _summary(world: World, spec: GangSpec, members: list[Pod], causes: Causes) -> GangSummary:
    pending = [pod for pod in members if pod.pending]
    by_reason: dict[str, Cause] = {}
    for pod in pending:
        cause = next(causes.of(pod))
        by_reason.setdefault(cause.reason, cause)
    reservations = world.cluster.reservations
    return GangSummary(
        name=spec.name,
        state=_state(spec.size, len(members) - len(pending), len(pending)),
        min_members=spec.size,
        bound=len(members) - len(pending),
        pending=len(pending),
        topology_key=spec.topology_key,
        causes=list(by_reason.values()),
        members=[
            GangMember(pod.key, pod.node_name, reservations[pod.uid].node if pod.uid in reservations else "")
            for pod in sorted(members, key=lambda pod: (not pod.pending, len(pod.name), pod.name))
        ],
    )


def _state(size: int, bound: int, pending: int) -> str:
    if bound >= size and (size or not pending):
        return SCHEDULED
    if bound:
        return PARTIAL
    return PENDING if 0 < size <= pending else INCOMPLETE
