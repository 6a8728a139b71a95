"""Allocations for a pod that is bound with no record of any: one from a file, another scheduler or an older berth."""

from __future__ import annotations

from berth.engine.framework.plugin import Cycle, PluginFailed, Reserve
from berth.engine.framework.profile import Profiles
from berth.engine.placement.assuming import checked
from berth.engine.state.cluster import Cluster
from berth.model.pod import Allocation, Pod
from berth.model.resource_claims import DEVICES


class Adoption:
    def __init__(self, profiles: Profiles) -> None:
        self._profiles = profiles
        self.is_needed = any(not plugin.only_for for profile in profiles.by_name.values() for plugin in profile.reserve)
        self.every_pod_is_ours = False
        self.failures: dict[str, str] = {}  # by plugin: its first
        self.passed_over: dict[str, str] = {}  # by plugin: the first pod of another scheduler

    def allocations_of(self, pod: Pod, cluster: Cluster) -> tuple[Allocation, ...]:
        is_ours = self.every_pod_is_ours or pod.scheduler_name in self._profiles.by_name
        allocations: tuple[Allocation, ...] = ()
        for plugin in self._profiles.of(pod).reserve:
            if plugin.only_for:
                continue  # berth's own read what a bound pod has from the cluster
            # The default calls `reserve`, which was not written for other schedulers' pods.
            if not is_ours and type(plugin).adopt is Reserve.adopt:
                self.passed_over.setdefault(plugin.name, pod.key)
                continue
            allocations += self._ask(plugin, pod, cluster)
        return allocations

    def devices_of(self, pod: Pod, cluster: Cluster) -> tuple[Allocation, ...]:
        """Those that no claim's status names, as in a file that was written by hand."""
        plugin = next((plugin for plugin in self._profiles.of(pod).reserve if plugin.name == DEVICES), None)
        return self._ask(plugin, pod, cluster) if plugin else ()

    def _ask(self, plugin: Reserve, pod: Pod, cluster: Cluster) -> tuple[Allocation, ...]:
        try:
            return checked(plugin.adopt(Cycle(pod, cluster, pod.created), pod.node_name))
        except Exception as error:
            if plugin.name not in self.failures:
                failure = PluginFailed(plugin.name, error)
                self.failures[plugin.name] = f"bound pods such as {pod.key} count without allocations: {failure}"
            return ()
