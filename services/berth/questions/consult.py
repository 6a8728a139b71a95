"""`--call-extenders`."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from berth.engine.framework.plugin import PluginFailed
from berth.extenders.client import ExtenderFailed
from berth.extenders.extenders import Extenders
from berth.extenders.payloads import pod_json
from berth.model.decision import ExtenderResults
from berth.model.pod import Pod

if TYPE_CHECKING:
    from berth.questions.world import World


def consult(world: World, pods: Sequence[Pod]) -> dict[str, ExtenderResults]:
    """What the extenders say of each pod, on the cluster as it is now."""
    return asyncio.run(_consult(world, pods))


async def _consult(world: World, pods: Sequence[Pod]) -> dict[str, ExtenderResults]:
    extender_results: dict[str, ExtenderResults] = {}
    async with Extenders(world.config.extenders) as extenders:
        for pod in pods:
            if not (clients := extenders.concerned(pod)):
                continue
            found = world.reader.found.get("Pod", {}).get(pod.key)
            written = msgspec.Raw(found.raw) if found and len(found.raw) else pod_json(pod)
            try:
                extender_results[pod.uid] = await extenders.ask(extenders.brief(world.engine, pod, world.now), written)
            except (ExtenderFailed, PluginFailed) as failure:
                names = world.cluster.nodes.names
                extender_results[pod.uid] = ExtenderResults(
                    None, dict.fromkeys(names, (clients[0].name, str(failure))), frozenset(names)
                )
            world.warnings += extender_results[pod.uid].notes
    return extender_results
