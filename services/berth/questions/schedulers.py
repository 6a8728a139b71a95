"""Whether the scheduler that a pod names exists. Kubernetes keeps no list of them, so the pods have to tell."""

from __future__ import annotations

from functools import cached_property

from berth.model.errors import suggestion
from berth.model.pod import Pod
from berth.questions.world import World

KUBE_SCHEDULER = "default-scheduler"
# Only to say what a misspelt name may have meant.
_WELL_KNOWN = "volcano", "yunikorn", "kai-scheduler", "koord-scheduler", "scheduler-plugins-scheduler", "stork"
_NAMES_SHOWN = 5


class Schedulers:
    def __init__(self, world: World) -> None:
        self._world = world
        self.ours = frozenset(world.engine.profiles.by_name)
        self._exists: dict[str, bool] = {}

    @cached_property
    def _at_work(self) -> set[str]:
        tried = filter(_was_scheduled_or_tried, self._world.pods.samples())
        return {KUBE_SCHEDULER, *self.ours, *(pod.scheduler_name for pod in tried)}

    @cached_property
    def _scheduler_pods(self) -> list[str]:
        return [pod.name for pod in self._world.input.pods if may_be_a_scheduler(pod)]

    def exists(self, name: str) -> bool:
        if name == KUBE_SCHEDULER or name in self.ours:
            return True
        if name not in self._exists:
            prefix = f"{name.removesuffix('-scheduler')}-scheduler-"
            runs = any(pod_name.startswith(prefix) for pod_name in self._scheduler_pods)
            self._exists[name] = runs or name in self._at_work
        return self._exists[name]

    def why_unknown(self, name: str) -> str:
        known = sorted(self._at_work)
        listed = ", ".join(known[:_NAMES_SHOWN]) + (", ..." if len(known) > _NAMES_SHOWN else "")
        hint = suggestion(name, known, cutoff=0.75)
        if not hint:
            hint = "; is it installed?" if name in _WELL_KNOWN else suggestion(name, _WELL_KNOWN, cutoff=0.75)
        return f'its schedulerName is "{name}", and no known scheduler has this name (known: {listed}){hint}'


def may_be_a_scheduler(pod: Pod) -> bool:
    return "scheduler" in pod.name and pod.phase == "Running"


def _was_scheduled_or_tried(pod: Pod) -> bool:
    """The condition of a gated pod is written by the API server."""
    return bool(pod.node_name or (pod.condition and pod.condition[0] != "SchedulingGated"))
