"""`--call-extenders`."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from berth.engine.plugin import PluginFailed
from berth.extenders.advisers import Advisers
from berth.extenders.client import ExtenderFailed
from berth.extenders.payloads import pod_json
from berth.model.decision import Advice
from berth.model.pod import Pod

if TYPE_CHECKING:
    from berth.answers.world import World


def consult(world: World, pods: Sequence[Pod]) -> dict[str, Advice]:
    """What the extenders say of each pod, on the cluster as it is now."""
    return asyncio.run(_consult(world, pods))


async def _consult(world: World, pods: Sequence[Pod]) -> dict[str, Advice]:
    advice: dict[str, Advice] = {}
    async with Advisers(world.config.extenders) as advisers:
        for pod in pods:
            if not (clients := advisers.concerned(pod)):
                continue
            found = world.reader.found.get("Pod", {}).get(pod.key)
            written = msgspec.Raw(found.raw) if found and len(found.raw) else pod_json(pod)
            try:
                advice[pod.uid] = await advisers.ask(advisers.brief(world.engine, pod, world.now), written)
            except (ExtenderFailed, PluginFailed) as failure:
                names = world.cluster.nodes.names
                advice[pod.uid] = Advice(None, dict.fromkeys(names, (clients[0].name, str(failure))), frozenset(names))
            world.warnings += advice[pod.uid].notes
    return advice
