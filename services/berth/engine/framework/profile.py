"""A scheduler name's plugins, in the order in which they run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

from msgspec import Struct

from berth.engine.framework import plugin as points
from berth.engine.framework.allocation_pre_bind import AllocationPreBind
from berth.engine.framework.plugin import PluginFailed
from berth.model.pod import Pod
from berth.model.resource_claims import DEVICES


class Profile(Struct, frozen=True, eq=False, kw_only=True, dict=True):
    name: str
    pre_enqueue: Sequence[points.PreEnqueue] = ()
    queue_sort: Sequence[points.QueueSort] = ()
    pre_filter: Sequence[points.PreFilter] = ()
    filter: Sequence[points.Filter | points.ShapeFilter] = ()
    post_filter: Sequence[points.Plugin] = ()  # each a PostFilter, which is defined on top of a profile
    pre_score: Sequence[points.PreScore] = ()
    score: Sequence[points.Score | points.ShapeScore] = ()
    reserve: Sequence[points.Reserve] = ()
    permit: Sequence[points.Permit] = ()
    allocation_pre_bind: Mapping[str, AllocationPreBind] = {}  # by the plugin's name
    pre_bind: Sequence[points.PreBind] = ()
    bind: Sequence[points.Bind] = ()
    post_bind: Sequence[points.PostBind] = ()
    weights: Mapping[str, int] = {}
    # With none but berth's own filters, preemption knows what removing a pod can change.
    only_own_filters: bool = True

    @cached_property
    def read_fields(self) -> Callable[[Pod], Hashable] | None:
        """Gives the fields of a pod that decide where it fits. None if a plugin does not say which those are."""
        declared = [plugin.reads for plugin in (*self.pre_filter, *self.filter, *self.post_filter)]
        # What a ShapeFilter reads by default is true only of its filter.
        if None in declared or any(
            isinstance(plugin, points.ShapeFilter) for plugin in (*self.pre_filter, *self.post_filter)
        ):
            return None
        names = {name for reads in declared for name in reads or ()}
        return attrgetter(*sorted({"priority", *names}))  # by its priority a pod may take reservations

    @cached_property
    def labels_always_read(self) -> frozenset[str]:
        return frozenset(key for plugin in self.filter for key in plugin.only_for_labels)

    @cached_property
    def label_readers(self) -> list[points.Plugin]:
        """The filters that read further labels, which depend on the pod or the cluster."""
        return [plugin for plugin in self.filter if type(plugin).labels_read is not points.Plugin.labels_read]

    @cached_property
    def is_plain(self) -> Callable[[Pod], bool]:
        """Tells the pods, which are most, on which no plugin with an `only_for` has a say."""
        plugins = [*self.filter, *self.score, *self.reserve]
        fields = dict.fromkeys(name for plugin in plugins for name in plugin.only_for)
        labels = frozenset(key for plugin in plugins for key in plugin.only_for_labels)
        values = attrgetter(*fields) if len(fields) > 1 else lambda pod: [attrgetter(name)(pod) for name in fields]
        return lambda pod: not any(values(pod)) and labels.isdisjoint(pod.labels)

    @cached_property
    def allocates_devices(self) -> bool:
        return all(DEVICES in [plugin.name for plugin in plugins] for plugins in (self.filter, self.reserve))

    @cached_property
    def gates_only_by_scheduling_gates(self) -> bool:
        names = {plugin.name for plugin in (*self.pre_enqueue, *self.queue_sort)}
        return names <= {"SchedulingGates", "PrioritySort"}

    def gate(self, pod: Pod) -> str | None:
        """Raises PluginFailed, also for a pod that the QueueSort plugin cannot sort."""
        plugin: Any = None
        try:
            for plugin in self.pre_enqueue:
                if reason := plugin.pre_enqueue(pod):
                    return str(reason)
            if (plugin := self.queue_sort[0]).name != "PrioritySort":
                plugin.sort_key(pod)
        except Exception as error:
            raise PluginFailed(plugin.name, error) from error
        return None

    def in_queue_order(self, pods: Sequence[Pod]) -> list[Pod]:
        try:
            return self.queue_sort[0].in_order(pods)
        except Exception:
            return sorted(pods, key=self.sort_key)

    def sort_key(self, pod: Pod) -> tuple[Any, ...]:
        try:
            return 0, self.queue_sort[0].sort_key(pod)
        except Exception:
            return (1,)  # last; `gate` says why


class Profiles:
    def __init__(self, profiles: Sequence[Profile], warnings: Sequence[str] = ()) -> None:
        self.by_name = {profile.name: profile for profile in profiles}
        self.first = profiles[0]
        self.warnings = list(warnings)

    def of(self, pod: Pod) -> Profile:
        return self.by_name.get(pod.scheduler_name, self.first)
