"""What comes before, instead of and after the Binding: volumes, plugins and a binding extender."""

from __future__ import annotations

import asyncio
import logging
from functools import partial

from berth.binder.health import Write, WriteHealth
from berth.binder.turns import Turns
from berth.cluster.port import ClusterPort
from berth.cluster.replies import Reply, RequestOutcome
from berth.engine.framework.plugin import PluginFailed
from berth.engine.framework.profile import Profiles
from berth.extenders.client import ExtenderClient, ExtenderFailed
from berth.model.config import Config
from berth.model.pod import Allocation, Pod
from berth.model.record import summary
from berth.model.storage import VOLUMES, Volume, VolumeClaim
from berth.store.changes import Assumed
from berth.store.follower import LogFollower
from berth.telemetry import tracing

log = logging.getLogger(__name__)

_DONE = Reply(RequestOutcome.DONE, 200, b"")
_DEFAULT_BINDER = "DefaultBinder"


class BindSteps:
    def __init__(
        self,
        config: Config,
        profiles: Profiles,
        cluster: ClusterPort,
        follower: LogFollower,
        extender: ExtenderClient | None,
        health: WriteHealth,
    ) -> None:
        self._health = health
        self._profiles, self._cluster, self._follower, self._extender = profiles, cluster, follower, extender
        self._volume_seconds = {
            profile.scheduler_name: next(
                (x.args.get("bindTimeoutSeconds", 600) for x in profile.plugin_config if x.name == VOLUMES), 600
            )
            for profile in config.profiles
        }

    def are_plain(self, pod: Pod, assumption: Assumed) -> bool:
        """Whether one quick request is all that it takes."""
        profile = self._profiles.of(pod)
        by_extender = self._extender and self._extender.manages(pod)
        return not (
            assumption.allocations
            or profile.pre_bind
            or profile.post_bind
            or by_extender
            or profile.bind[0].name != _DEFAULT_BINDER
        )

    async def before(self, pod: Pod, assumption: Assumed, turns: Turns) -> str | None:
        """Why the pod cannot be bound after all, or None."""
        if problem := await self._bind_volumes(pod, assumption, turns):
            return f"binding volumes: {problem}"
        for plugin in self._profiles.of(pod).pre_bind:
            try:
                await plugin.pre_bind(
                    pod, assumption.node, tuple(x for x in assumption.allocations if x.plugin == plugin.name)
                )
            except Exception as error:
                return str(PluginFailed(plugin.name, error))
        return None

    async def send(self, pod: Pod, assumption: Assumed) -> Reply:
        if self._extender and self._extender.manages(pod):
            reply = await self._by_extender(self._extender, pod, assumption.node)
            self._health.note(Write.EXTENDER_BINDS, pod, reply)
            return reply
        for plugin in self._profiles.of(pod).bind:
            if plugin.name == _DEFAULT_BINDER:
                return await self.post_binding(pod, assumption)
            try:
                if await plugin.bind(pod.at_version(assumption.version), assumption.node):
                    return _DONE
            except Exception as error:
                return Reply(RequestOutcome.REFUSED, 409, str(PluginFailed(plugin.name, error)).encode())
        return Reply(RequestOutcome.REFUSED, 0, b"no Bind plugin took the pod")

    async def post_binding(self, pod: Pod, assumption: Assumed) -> Reply:
        said = summary(assumption.score_record) if assumption.score_record else ""
        if trace := tracing.trace_id(pod.uid):
            with tracing.span("bind", [pod], {"k8s.node.name": assumption.node}):
                reply = await self._cluster.bind(pod, assumption.node, assumption.version, f"{said}; trace {trace}")
        else:
            reply = await self._cluster.bind(pod, assumption.node, assumption.version, said)
        self._health.note(Write.BINDS, pod, reply)
        return reply

    async def after(self, pod: Pod, node: str) -> None:
        for plugin in self._profiles.of(pod).post_bind:
            try:
                await plugin.post_bind(pod, node)
            except Exception as error:
                log.warning("%s", PluginFailed(plugin.name, error), extra={"pod": pod.key, "uid": pod.uid})

    async def _by_extender(self, extender: ExtenderClient, pod: Pod, node: str) -> Reply:
        try:
            await extender.bind(pod, node)
        except ExtenderFailed as failure:
            # Its Binding carries no version, so no fence can stop it: keep the room, and ask until it answers.
            return Reply(
                RequestOutcome.REFUSED if failure.answered else RequestOutcome.DEFERRED, 0, str(failure).encode()
            )
        return _DONE

    async def _bind_volumes(self, pod: Pod, assumption: Assumed, turns: Turns) -> str | None:
        holds = [each for each in assumption.allocations if each.plugin == VOLUMES]
        if not holds:
            return None
        replica = self._follower.replica
        claims, volumes = replica.of(VolumeClaim), replica.of(Volume)
        versions = {hold.key: claims[hold.key].version for hold in holds if hold.key in claims}
        for hold in holds:
            claim, volume = claims.get(hold.key), volumes.get(hold.value)
            if claim is None or (hold.value and (volume is None or volume.claim not in ("", claim.key))):
                return f"claim {hold.key} or its volume has gone"
            if not (claim.bound or (volume.claim if volume else claim.selected_node)):
                give_volume = partial(self._cluster.give_volume, claim, volume, assumption.node)
                reply = await turns.call(pod, give_volume, verb="claim")
                self._health.note(Write.CLAIMS, pod, reply)
                if not reply.ok:
                    return reply.message
        return await self._wait_for_claims(pod, assumption, holds, versions)

    async def _wait_for_claims(
        self, pod: Pod, assumption: Assumed, holds: list[Allocation], versions: dict[str, str]
    ) -> str | None:
        replica = self._follower.replica
        claims = replica.of(VolumeClaim)

        def wanted() -> bool:
            return self._follower.replica is replica and pod.uid in replica.assumptions

        def settled(hold: Allocation) -> bool:
            """A provisioner that cannot serve the node says so by taking the annotation off."""
            claim = claims.get(hold.key)
            if claim is None or claim.bound:
                return True
            return not (hold.value or claim.selected_node) and claim.version != versions[hold.key]

        try:
            async with asyncio.timeout(self._volume_seconds.get(pod.scheduler_name, 600)):
                await self._follower.until(lambda: not wanted() or all(map(settled, holds)))
        except TimeoutError:
            return "the claims were not bound in time"
        for hold in holds:
            claim = claims.get(hold.key)
            as_held = claim and (claim.volume == hold.value if hold.value else claim.selected_node == assumption.node)
            if not (claim and claim.bound and as_held):
                return f"claim {hold.key} was not bound as planned"
        return None
