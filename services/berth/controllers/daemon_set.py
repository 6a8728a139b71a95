"""DaemonSets. Each pod is tied to its node, and is scheduled like any other."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Sequence
from itertools import chain, filterfalse

from msgspec.structs import replace

from berth.controllers.controller import Api, Controller, Progress
from berth.controllers.template import Template
from berth.controllers.workload import AppsWorkload, is_zero
from berth.model.counts import count_of
from berth.model.pod import Pod
from berth.model.selectors import NodeTerm
from berth.model.wire.workloads import with_daemon_tolerations


class DaemonSet(AppsWorkload):
    @property
    def wanted(self) -> int:
        """Only its controller knows the nodes."""
        return len(self.live)

    @property
    def settings(self) -> Hashable:
        strategy = self.spec.update_strategy
        steps = strategy.rolling_update
        return strategy.type == "OnDelete", steps.max_surge or 0, steps.max_unavailable or 1

    def invalid_strategy(self) -> str:
        strategy = self.spec.update_strategy
        if strategy.type == "OnDelete":
            return ""
        has_surge = not is_zero(strategy.rolling_update.max_surge or 0)
        allows_unavailable = not is_zero(strategy.rolling_update.max_unavailable)  # by default, one pod
        if has_surge and allows_unavailable:
            return "with maxSurge, maxUnavailable must be set to 0"
        return "" if has_surge or allows_unavailable else "maxSurge and maxUnavailable may not both be 0"

    def _template(self) -> Template:
        template = super()._template()
        template.written = replace(template.written, spec=with_daemon_tolerations(template.written.spec))
        return template

    def is_owner_of(self, pod: Pod) -> bool:
        return pod.owner is not None and pod.namespace == self.namespace and self.may_own(pod)

    def pod(self, node: str) -> Pod:
        pod = self.template.pod(f"{self.name}-{node}")
        return replace(pod, shape=replace(pod.shape, node_terms=(NodeTerm.naming(node),)))

    def new_pods(self, pods: Sequence[Pod]) -> list[tuple[Pod, Template]]:
        return []

    def controller(self, api: Api, pods: Sequence[Pod]) -> DaemonSetController:
        return DaemonSetController(self, api, pods)


class DaemonSetController(Controller):
    """With maxSurge a node's new pod must run beside the old one, and without it the old one goes first."""

    def __init__(self, daemon_set: DaemonSet, api: Api, pods: Sequence[Pod]) -> None:
        super().__init__(api, pods)
        self._set = daemon_set
        nodes = sorted(api.suitable_nodes(daemon_set.template.sample))
        on_node: dict[str, list[Pod]] = {}
        for pod in pods:
            on_node.setdefault(api.node_of(pod) or _named_node(pod), []).append(pod)
        strategy = daemon_set.spec.update_strategy
        steps = strategy.rolling_update
        self._surge = count_of(steps.max_surge or 0, len(nodes), round_up=True)
        self._max_unavailable = max(1, count_of(steps.max_unavailable or 1, len(nodes), round_up=True))
        self._outdated: deque[tuple[str, Pod]] = deque()
        self._surging: dict[str, Pod] = {}  # by the new pod's UID: the old one

        for node in nodes if daemon_set.active else ():
            if not (present := on_node.pop(node, None)):
                self._cover(node)
            elif strategy.type != "OnDelete":
                self._plan_update(node, present)
        if daemon_set.rolls:
            for pod in chain(*on_node.values()):  # on a node that the template no longer selects, or with a new taint
                self.delete(pod)

    def _cover(self, node: str) -> None:
        """A node that the estimator adds has its pod already."""
        if not any(map(self._set.is_owner_of, self.api.pods_on(node))):
            self._create_on(node)

    def node_changed(self, node: str) -> None:
        """It has joined, or has other labels or taints."""
        is_waiting = any(_named_node(pod) == node for pod in self.unavailable.values())
        if not is_waiting and self.api.suits(self._set.template.sample, node):
            self._cover(node)

    def node_left(self, node: str) -> None:
        candidates = (*self.api.pods_on(node), *self.unavailable.values())
        own = (pod for pod in candidates if pod.uid in self.pods and (pod.node_name or _named_node(pod)) == node)
        gone = {pod.uid: pod for pod in own}
        for pod in gone.values():
            self.delete(pod)
        if gone and self.has_pods_to_delete():
            self._outdated = deque(entry for entry in self._outdated if entry[0] != node)
            self._surging = {uid: old for uid, old in self._surging.items() if old.uid not in gone}

    def _plan_update(self, node: str, present: Sequence[Pod]) -> None:
        """Amid an update with a surge, a node has two pods."""
        new = next(filterfalse(self._set.is_outdated, present), None)
        old = None
        for pod in filter(self._set.is_outdated, present):
            if old or pod.uid in self.unavailable:  # which makes nothing worse
                self.delete(pod)
            else:
                old = pod
        if old and new and self._surge:
            self._surging[new.uid] = old
        elif old and new:
            self.delete(old)
        elif old:
            self._outdated.append((node, old))
        elif not new:
            self._create_on(node)

    def _create_on(self, node: str) -> Pod:
        self.create(pod := self._set.pod(node), self._set.template)
        return pod

    def sync(self) -> None:
        for uid in [uid for uid in self._surging if uid not in self.unavailable]:
            self.delete(self._surging.pop(uid))
        while self._outdated and self._may_update():
            node, old = self._outdated.popleft()
            if not self._surge:
                self.delete(old)
            new = self._create_on(node)
            if self._surge:
                self._surging[new.uid] = old

    def _may_update(self) -> bool:
        return len(self._surging) < self._surge if self._surge else len(self.unavailable) < self._max_unavailable

    def unmade(self) -> list[Pod]:
        return [self._set.pod(node) for node, _ in self._outdated]

    def has_pods_to_delete(self) -> bool:
        return bool(self._outdated or self._surging)

    def progress(self) -> Progress | None:
        old = len(self._outdated) + len(self._surging)
        if not (old or (self._set.rolls and self.unavailable)):
            return None
        return Progress(len(self.pods) - old - len(self.unavailable), old)


def _named_node(pod: Pod) -> str:
    names = (name for term in pod.shape.node_terms or () for requirement in term.names for name in requirement.values)
    return next(names, "")
