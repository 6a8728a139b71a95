"""What berth does not support in a cluster and its configuration."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from berth.engine.kernels import COMPILED
from berth.engine.placement.outages import awaited_kind
from berth.model.outage import Outage
from berth.model.telemetry import POLICY_LABEL, TelemetryPolicy
from berth.model.versions import newer_server_warning
from berth.model.workloads import PodGroup
from berth.questions.answers import DoctorAnswer, Finding
from berth.questions.schedulers import KUBE_SCHEDULER
from berth.questions.world import World

_EXAMPLES = 20


def doctor(world: World) -> DoctorAnswer:
    examples: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for about, problem, example in _findings(world):
        examples[about, problem] += filter(None, [example])
    findings = [Finding(about, problem, found[:_EXAMPLES]) for (about, problem), found in examples.items()]
    return DoctorAnswer(findings, [outage.warning for outage in world.cluster.objects(Outage).values()])


def _findings(world: World) -> Iterator[tuple[str, str, str]]:
    if not COMPILED:
        cause = "berth was installed without a C compiler, or its kernels are out of date"
        yield "installation", f"{cause}, so it places pods many times more slowly", ""
    for warning in world.engine.profiles.warnings:
        yield "configuration", warning, ""
    if warning := newer_server_warning(world.reader.server_version):
        yield "version", warning, ""
    yield from _about_objects(world)
    if KUBE_SCHEDULER in world.config.scheduler_names:
        yield "configuration", "a profile is named default-scheduler: stop kube-scheduler, and give --take-over", ""
    if any(extender.bind_verb for extender in world.config.extenders):
        yield "configuration", "an extender binds, and berth cannot fence its binds", ""
    yield from _about_pods(world)


def _about_objects(world: World) -> Iterator[tuple[str, str, str]]:
    summed_up = {use.warning for use in world.input.unknown_fields}
    for warning in world.input.warnings:
        if warning not in summed_up:
            yield "objects", warning, ""
    for use in world.input.unknown_fields:
        problem = use.problem
        for name in use.names:
            yield "objects", problem, name


def _about_pods(world: World) -> Iterator[tuple[str, str, str]]:
    cluster = world.cluster
    for pod in (*world.input.pods, *world.input.made):
        if pod.finished or not world.scope.includes(pod):
            continue
        for reason in pod.unsupported:
            yield "pods", reason, pod.key
        if awaited := awaited_kind(pod, cluster, world.engine.profiles.of(pod)):
            if pod.pending:
                yield "pods", awaited, pod.key
            continue  # what seems to be missing may only be unread
        if (
            pod.gang
            and not pod.gang.min_members
            and f"{pod.namespace}/{pod.gang.name}" not in cluster.objects(PodGroup)
        ):
            yield "pods", "their gang has neither a PodGroup nor berth.dev/min-members", pod.key
        policy = pod.labels.get(POLICY_LABEL)
        if policy and f"{pod.namespace}/{policy}" not in cluster.objects(TelemetryPolicy):
            yield "pods", f'there is no TASPolicy "{policy}" in their namespace', pod.key
