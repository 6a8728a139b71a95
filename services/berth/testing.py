"""A kit for testing plugins. This module is public, and stays compatible."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from berth.engine.framework.plugin import Plugin
from berth.manifests.reader import Reader
from berth.model.config import Config, PluginConfig, PluginRef, Plugins, PluginSet, ProfileConfig
from berth.plugins.catalogue import plugin_class
from berth.questions.explain import explain
from berth.questions.requests import ExplainRequest, WhatIfRequest
from berth.questions.simulate import simulate
from berth.questions.world import World

__all__ = ["Bench", "node", "pod"]

Manifest = Mapping[str, Any]
Answer = dict[str, Any]


def node(name: str, *, cpu: str = "4", memory: str = "16Gi", labels: Mapping[str, str] | None = None) -> Manifest:
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": metadata,
        "status": {"allocatable": {"cpu": cpu, "memory": memory, "pods": "110"}},
    }


def pod(name: str, *, cpu: str = "100m", labels: Mapping[str, str] | None = None, on: str = "") -> Manifest:
    spec = {"nodeName": on, "containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels or {}}, "spec": spec}


class Bench:
    """The real engine, with the default plugins and this one, which need not be installed."""

    def __init__(
        self, plugin: type[Plugin], objects: Iterable[Manifest], args: Mapping[str, Any] | None = None
    ) -> None:
        self._plugin, self._objects, name = plugin, list(objects), plugin.__name__
        plugins = Plugins(multi_point=PluginSet(enabled=(PluginRef(name),)))
        self._config = Config(
            profiles=(ProfileConfig(plugins=plugins, plugin_config=(PluginConfig(name, dict(args or {})),)),)
        )

    def explain(self, pod: Manifest) -> Answer:
        """The pod's entry in the answer of `berth explain`."""
        entry: Answer = msgspec.to_builtins(explain(self._world([pod]), ExplainRequest()).pods[-1])
        return entry

    def scores(self, pod: Manifest) -> dict[str, int]:
        """The plugin's score for each feasible node."""
        return {name: scores.get(self._plugin.__name__, 0) for name, scores in self.explain(pod)["scores"].items()}

    def simulate(self, pods: Iterable[Manifest]) -> Answer:
        """The answer of `berth simulate`."""
        answer: Answer = msgspec.to_builtins(simulate(self._world(pods), WhatIfRequest()))
        return answer

    def _world(self, pods: Iterable[Manifest]) -> World:
        reader = Reader()
        reader.read(msgspec.json.encode([*self._objects, *pods]), "objects")
        return World(
            reader,
            self._config,
            lookup=lambda name: self._plugin if name == self._plugin.__name__ else plugin_class(name),
        )
