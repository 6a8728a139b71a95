"""Plugins by name: berth's own, and those that other packages offer under the entry point group `berth.plugins`."""

from __future__ import annotations

import importlib
import re
from functools import cache

from berth.engine.framework.allocation_pre_bind import AllocationPreBind
from berth.engine.framework.plugin import Plugin
from berth.model.errors import BadInput, suggestion
from berth.plugins.device_pre_bind import DevicePreBind
from berth.plugins.volume_pre_bind import VolumePreBind

ENTRY_POINTS = "berth.plugins"

# On unless a profile says otherwise, in kube-scheduler's order, with the weights of their scores.
DEFAULTS = {
    "SchedulingGates": 0,
    "PrioritySort": 0,
    "NodeUnschedulable": 0,
    "NodeName": 0,
    "TaintToleration": 3,
    "NodeAffinity": 2,
    "NodePorts": 0,
    "NodeResourcesFit": 1,
    "VolumeRestrictions": 0,
    "NodeVolumeLimits": 0,
    "VolumeBinding": 0,
    "VolumeZone": 0,
    "PodTopologySpread": 2,
    "InterPodAffinity": 2,
    "NodeDeclaredFeatures": 0,
    "DynamicResources": 0,
    "TelemetryAware": 10,
    "DefaultPreemption": 0,
    "NodeResourcesBalancedAllocation": 1,
    "ImageLocality": 1,
    "DefaultBinder": 0,
}
# berth's own, whose results need no checking. The sample is treated as another party's plugin would be.
BUILT_IN = frozenset({*DEFAULTS, "LeastFragmentation", "LoadAware", "NodePool"})
_SAMPLE = "NodeNumber"
WITHOUT_NUMPY = frozenset({"SchedulingGates", "PrioritySort", "DefaultBinder"})
# For each plugin that carries out its allocations, the base class with that step: all that the binder loads of it.
PRE_BIND_STEPS: dict[str, type[AllocationPreBind]] = {"VolumeBinding": VolumePreBind, "DynamicResources": DevicePreBind}

# Names that kube-scheduler's configurations may hold, and what berth does instead.
WITHOUT_EFFECT = {
    **dict.fromkeys(("Coscheduling", "GangScheduling"), "gangs are built in"),
    **dict.fromkeys(("TopologyPlacementGenerator", "PodGroupPodsCount"), "a PodGroup's topology is built in"),
    "DeferredPodScheduling": "berth does not preempt for a running pod whose resize is deferred",
    **dict.fromkeys(("EBSLimits", "GCEPDLimits", "AzureDiskLimits", "CinderLimits"), "NodeVolumeLimits covers it"),
}


def plugin_class(name: str) -> type[Plugin]:
    found = _built_in(name) if name in BUILT_IN or name == _SAMPLE else _from_entry_point(name)
    if not (isinstance(found, type) and issubclass(found, Plugin)):
        raise BadInput(f'"{name}" is not a subclass of one of berth.plugin\'s extension points')
    return found


@cache  # building one profile asks hundreds of times
def _built_in(name: str) -> object:
    module = re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
    return getattr(importlib.import_module(f"berth.plugins.{module}"), name)


def _from_entry_point(name: str) -> object:
    from importlib.metadata import entry_points  # slow to import, and most configurations never get here

    offered = entry_points(group=ENTRY_POINTS)
    if name not in offered.names:
        raise BadInput(f'unknown plugin "{name}"{suggestion(name, [*BUILT_IN, _SAMPLE, *offered.names])}')
    try:
        return offered[name].load()
    except Exception as error:
        raise BadInput(f'plugin "{name}" cannot be loaded: {type(error).__name__}: {error}') from error
