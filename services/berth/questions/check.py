"""The gate: would the change, the drain or the upgrade finish, with every pod running?"""

from __future__ import annotations

import math
from functools import cached_property

from berth.controllers.disturbance import Disturbance
from berth.controllers.rehearsal import Rehearsal
from berth.controllers.scaling_up import try_replicas
from berth.controllers.stuck import Stuck
from berth.controllers.workload import Workload
from berth.engine.placement.options import Options
from berth.model.errors import BadInput
from berth.questions.answers import CheckAnswer, CheckedWorkload
from berth.questions.doubts import doubts_about_the_input, likely_mistakes, unknown_schedulers
from berth.questions.findings import Findings
from berth.questions.requests import CheckRequest
from berth.questions.what_if import disturbances, rehearse, stuck_before
from berth.questions.world import World

_MOST_TRIED_PODS = 20_000  # on the way to an autoscaler's maximum


def check(world: World, request: CheckRequest) -> CheckAnswer:
    if request.selector:
        raise BadInput("a gate judges the whole change. To check a part, give only that part", "--selector")
    return _Check(world, request).answer()


class _Check:
    def __init__(self, world: World, request: CheckRequest) -> None:
        self._world, self._request = world, request
        self._changed = [workload for workload in world.input.inventory.workloads if workload.changed]
        self._findings = Findings()
        self._not_understood = list(world.not_understood)
        self._workloads: list[CheckedWorkload] = []

    def answer(self) -> CheckAnswer:
        world = self._world
        self._findings.add_refused_changes(self._changed)
        for loss, disturbance in list(disturbances(world, self._request)):
            self._rehearse(loss, disturbance)
        self._not_understood += doubts_about_the_input(world, self._request)
        world.warnings += likely_mistakes(world, self._changed)
        findings = self._findings.all
        not_understood = list(dict.fromkeys([*self._not_understood, *self._findings.not_understood]))
        return CheckAnswer(
            verdict="fail" if findings else "unknown" if not_understood else "pass",
            findings=findings,
            not_understood=not_understood,
            workloads=self._workloads,
            warnings=list(dict.fromkeys([*not_understood, *world.all_warnings()])),
        )

    def _rehearse(self, loss: str, disturbance: Disturbance) -> None:
        world = self._world
        with world.cluster.what_if():
            rehearsal = rehearse(world, disturbance, replace_victims=True)
            stuck = rehearsal.stuck()
            if not loss:
                self._summarise(rehearsal, stuck)
        self._findings.add(rehearsal, [entry for entry in stuck if self._is_new(entry)], disturbance, loss)
        lost = [pod.key for pod, node in rehearsal.displaced if not (node or pod.owner)]
        world.warnings += [f"{key} has no controller, so nothing would make it again" for key in lost]
        if disturbance.lose and any(pod.owner and pod.owner.kind == "StatefulSet" for pod, _ in rehearsal.displaced):
            world.warnings.append(
                "a lost StatefulSet pod is made again only once its node is deleted or out of service"
            )

    def _is_new(self, entry: Stuck) -> bool:
        return bool(entry.workload and entry.workload.changed) or entry.pod.uid not in self._stuck_before

    @cached_property
    def _stuck_before(self) -> set[str]:
        return {entry.pod.uid for entry in stuck_before(self._world, with_controllers=True)}

    def _summarise(self, rehearsal: Rehearsal, stuck: list[Stuck]) -> None:
        world, troubled = self._world, {entry.workload for entry in stuck}
        for workload in self._changed:
            controller = rehearsal.controllers[workload]
            pods = len(controller.pods) if workload.kind == "DaemonSet" else workload.wanted
            change = "rollout" if workload.rolls else "update" if workload.before or workload.pods else "new"
            self._workloads.append(CheckedWorkload(workload.id, change, pods))
        for workload in world.input.inventory.workloads:
            if workload.bounds and (workload.changed or workload.bounds.is_new) and workload not in troubled:
                self._try_its_maximum(rehearsal, workload)
        if victims := [victim.key for victim, _ in rehearsal.preempted]:
            world.warnings.append(f"{len(victims):,} pod(s) would be preempted, such as {victims[0]}")
        made = (placed.pod for placed in rehearsal.placed() if placed.pod.uid in rehearsal.api.made)
        self._not_understood += unknown_schedulers(world, made)

    def _try_its_maximum(self, rehearsal: Rehearsal, workload: Workload) -> None:
        world, bounds, spec = self._world, workload.bounds, workload.written.spec
        replicas = 1 if spec.replicas is None else spec.replicas
        if not bounds or bounds.leaves_alone(replicas) or replicas >= bounds.most:
            return
        if not (pods_in_a_replica := len(list(workload.templates_of_replicas(range(1))))):
            return  # its template is in an object that the input lacks
        more = min(bounds.most - replicas, math.ceil(_MOST_TRIED_PODS / pods_in_a_replica))
        templates = workload.templates_of_replicas(range(replicas, replicas + more))
        pods = ((template.pod(f"{workload.name}-more-{number}"), template) for number, template in enumerate(templates))
        with world.cluster.what_if():
            place = world.engine.placer(world.now, Options(preempt=False)).place
            placed, stopped_by = try_replicas(rehearsal.api, pods, place)
        if stopped_by:
            fitting = replicas + placed.total() // pods_in_a_replica
            world.warnings.append(
                f"{bounds.autoscaler} may scale {workload.id} to {bounds.most:,}, but {fitting:,} fit: {stopped_by}"
            )
