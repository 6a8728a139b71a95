"""What comes before, instead of and after the Binding: plugins and a binding extender.

A pod must never be bound without the record of its allocations. berth's own Binding carries it. An extender or a Bind
plugin makes a Binding of its own, so for those the record is written to the pod first.
"""

from __future__ import annotations

import logging
import time

from berth.binder.cluster_access import AssumptionAccess, BinderParts
from berth.binder.health import Write
from berth.binder.turns import Turns
from berth.cluster.port import BatchPort
from berth.cluster.replies import Reply, RequestOutcome
from berth.engine.framework.allocation_pre_bind import AllocationFailed
from berth.engine.framework.plugin import PluginFailed
from berth.engine.framework.profile import Profiles
from berth.extenders.client import ExtenderClient, ExtenderFailed
from berth.model.allocation_record import needing_record, write_record
from berth.model.pod import ALLOCATIONS_ANNOTATION, Allocation, Pod
from berth.model.record import summary
from berth.store.changes import Assumed
from berth.telemetry import tracing

log = logging.getLogger(__name__)

_DONE = Reply(RequestOutcome.DONE, 200, b"")
_NEW_VERSION = Reply(RequestOutcome.REFUSED, 409, b"recording its allocations has changed the pod")
_DEFAULT_BINDER = "DefaultBinder"


class BindSteps:
    def __init__(self, profiles: Profiles, parts: BinderParts, extender: ExtenderClient | None) -> None:
        self._profiles, self._parts, self._extender = profiles, parts, extender
        self._cluster, self._follower, self._health = parts.cluster, parts.follower, parts.health

    def are_plain(self, pod: Pod, assumption: Assumed) -> bool:
        """Whether one quick request is all that it takes."""
        profile = self._profiles.of(pod)
        by_extender = self._extender and self._extender.manages(pod)
        return not (
            any(allocation.plugin in profile.allocation_pre_bind for allocation in assumption.allocations)
            or any(step.has_leftovers(pod) for step in profile.allocation_pre_bind.values())
            or profile.pre_bind
            or profile.post_bind
            or by_extender
            or profile.bind[0].name != _DEFAULT_BINDER
        )

    async def before(self, pod: Pod, assumption: Assumed, turns: Turns) -> str | None:
        """Why the pod cannot be bound after all, or None."""
        profile = self._profiles.of(pod)
        access = AssumptionAccess(pod, assumption, self._parts, turns)
        for name, step in profile.allocation_pre_bind.items():
            if (allocations := _allocations_of(name, assumption)) or step.has_leftovers(pod):
                try:
                    with tracing.span(step.activity, [pod]):
                        await step.carry_out(assumption.node, allocations, access)
                except AllocationFailed as failure:
                    return f"{step.activity}: {failure}"
        for plugin in profile.pre_bind:
            try:
                await plugin.pre_bind(pod, assumption.node, _allocations_of(plugin.name, assumption))
            except Exception as error:
                return str(PluginFailed(plugin.name, error))
        return None

    async def send(self, pod: Pod, assumption: Assumed) -> Reply:
        if self._extender and self._extender.manages(pod):
            return await self._by_extender(self._extender, pod, assumption)
        plugins = self._profiles.of(pod).bind
        if plugins[0].name != _DEFAULT_BINDER and not (reply := await self._record_for_plugin(pod, assumption)).ok:
            return reply
        for plugin in plugins:
            if plugin.name == _DEFAULT_BINDER:
                return await self.post_binding(pod, assumption)
            try:
                if await plugin.bind(pod.at_version(assumption.version), assumption.node):
                    return _DONE
            except Exception as error:
                return Reply(RequestOutcome.REFUSED, 409, str(PluginFailed(plugin.name, error)).encode())
        return Reply(RequestOutcome.REFUSED, 0, b"no Bind plugin took the pod")

    async def post_binding(self, pod: Pod, assumption: Assumed) -> Reply:
        node, version, record = assumption.node, assumption.version, _record(pod, assumption)
        said = summary(score_record) if (score_record := assumption.score_record) else ""
        if trace := tracing.trace_id(pod.uid):
            with tracing.span("bind", [pod], {"k8s.node.name": node}):
                reply = await self._cluster.bind(pod, node, version, f"{said}; trace {trace}", record)
        else:
            reply = await self._cluster.bind(pod, node, version, said, record)
        self._health.note(Write.BINDS, pod, reply)
        return reply

    async def post_bindings(self, cluster: BatchPort, binds: list[tuple[Pod, Assumed]]) -> list[Reply]:
        started = time.time()
        replies = await cluster.bind_all(
            (pod, assumption.node, assumption.version, _record(pod, assumption)) for pod, assumption in binds
        )
        for (pod, _), reply in zip(binds, replies, strict=True):
            self._health.note(Write.BINDS, pod, reply)
        if tracing.enabled():
            for pod, assumption in binds:
                tracing.record("bind", [pod], started, attributes={"k8s.node.name": assumption.node})
        return replies

    async def after(self, pod: Pod, node: str) -> None:
        for plugin in self._profiles.of(pod).post_bind:
            try:
                await plugin.post_bind(pod, node)
            except Exception as error:
                log.warning("%s", PluginFailed(plugin.name, error), extra={"pod": pod.key, "uid": pod.uid})

    async def _record_for_plugin(self, pod: Pod, assumption: Assumed) -> Reply:
        """Done only once the version that the plugin will bind has the record.

        The first write makes a new version. That is reported as a conflict, so the settlement moves the assumption on
        to it and sends again. The second write changes nothing.
        """
        if not (record := _record(pod, assumption)):
            return _DONE
        reply, version = await self._cluster.record_allocations(pod, assumption.version, record)
        return _NEW_VERSION if reply.ok and version != assumption.version else reply

    async def _by_extender(self, extender: ExtenderClient, pod: Pod, assumption: Assumed) -> Reply:
        """Its Binding carries no version, so no fence can stop it: only its own answer may end the assumption."""
        latest = self._follower.replica.pods.get(pod.uid, pod)
        record = _record(latest, assumption)
        if record and latest.annotations.get(ALLOCATIONS_ANNOTATION) != record:
            recorded, _ = await self._cluster.record_allocations(pod, latest.version, record)
            if not recorded.ok:
                return Reply(RequestOutcome.DEFERRED, 0, f"cannot record its allocations: {recorded.message}".encode())
        try:
            await extender.bind(pod, assumption.node)
            reply = _DONE
        except ExtenderFailed as failure:
            outcome = RequestOutcome.REFUSED if failure.answered else RequestOutcome.DEFERRED
            reply = Reply(outcome, 0, str(failure).encode())
        self._health.note(Write.EXTENDER_BINDS, pod, reply)
        return reply


def _allocations_of(plugin: str, assumption: Assumed) -> tuple[Allocation, ...]:
    return tuple(allocation for allocation in assumption.allocations if allocation.plugin == plugin)


def _record(pod: Pod, assumption: Assumed) -> str:
    """Empty if there is nothing to record, and no earlier record to overwrite."""
    has_some = assumption.allocations and needing_record(assumption.allocations)
    if has_some or ALLOCATIONS_ANNOTATION in pod.annotations:
        return write_record(pod.uid, assumption.node, assumption.allocations)
    return ""
