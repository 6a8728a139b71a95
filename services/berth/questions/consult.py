"""`--call-extenders`."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

import msgspec

from berth.engine.engine import Engine
from berth.engine.framework.plugin import PluginFailed
from berth.extenders.client import ExtenderFailed
from berth.extenders.extenders import Extenders
from berth.extenders.payloads import pod_json
from berth.manifests.reader import Reader
from berth.model.config import Config
from berth.model.decision import ExtenderResults
from berth.model.pod import Pod


def consult(
    pods: Sequence[Pod], engine: Engine, config: Config, reader: Reader, now: float
) -> dict[str, ExtenderResults]:
    """What the extenders say of each pod, on the cluster as it is now."""
    return asyncio.run(_consult(pods, engine, config, reader, now))


async def _consult(
    pods: Sequence[Pod], engine: Engine, config: Config, reader: Reader, now: float
) -> dict[str, ExtenderResults]:
    extender_results: dict[str, ExtenderResults] = {}
    async with Extenders(config.extenders) as extenders:
        for pod in pods:
            if not (clients := extenders.concerned(pod)):
                continue
            found = reader.found.get("Pod", {}).get(pod.key)
            written = msgspec.Raw(found.raw) if found and len(found.raw) else pod_json(pod)
            try:
                extender_results[pod.uid] = await extenders.ask(extenders.brief(engine, pod, now), written)
            except (ExtenderFailed, PluginFailed) as failure:
                names = engine.cluster.nodes.names
                extender_results[pod.uid] = ExtenderResults(
                    None, dict.fromkeys(names, (clients[0].name, str(failure))), frozenset(names)
                )
    return extender_results
