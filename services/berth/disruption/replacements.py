"""Tells whether evicted pods have been replaced. No field links a pod to its replacement, so this counts new pods."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from berth.disruption.step import workload_of
from berth.model.pod import Pod


class Replacements:
    """For one wave. Make it before the first eviction."""

    def __init__(self, leaving: Sequence[Pod], pods: Mapping[str, Pod]) -> None:
        self._namespaces = {pod.namespace for pod in leaving}
        self._earlier = {pod.uid for pod in self._in_the_namespaces(pods.values())}
        self._to_be_bound: Counter[str] = Counter()  # by workload
        self._to_be_ready: Counter[str] = Counter()

    def expect(self, evicted: Pod) -> None:
        """The replacement of a pod that was not ready need not be ready either."""
        if evicted.owner and not evicted.finished:
            self._to_be_bound[workload_of(evicted)] += 1
            self._to_be_ready[workload_of(evicted)] += evicted.ready

    def missing(self, pods: Mapping[str, Pod]) -> str:
        """What is still awaited, if anything is."""
        bound, ready = Counter[str](), Counter[str]()
        for pod in self._in_the_namespaces(pods.values()):
            if pod.uid not in self._earlier and pod.node_name and not pod.terminating:
                bound[workload_of(pod)] += 1
                ready[workload_of(pod)] += pod.ready or pod.phase == "Succeeded"
        if unbound := self._to_be_bound - bound:
            return f"a replacement of {min(unbound)} has no node"
        if unready := self._to_be_ready - ready:
            return f"a replacement of {min(unready)} is not ready"
        return ""

    def _in_the_namespaces(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        return (pod for pod in pods if pod.namespace in self._namespaces)
