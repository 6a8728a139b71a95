"""The changes to a pod that may let it run. Each does exactly what its words say."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from berth.model.node import Taint
from berth.model.pod import Pod
from berth.model.quantity import spell
from berth.model.selectors import Requirement, Selector
from berth.model.shape import SpreadRule, Toleration
from berth.model.well_known import OS

_MOST_ADDED_SKEW = 5


class Change(NamedTuple):
    words: str
    apply: Callable[[Pod], Pod]


def together(changes: Iterable[Change]) -> Change:
    parts = list(changes)

    def apply(pod: Pod) -> Pod:
        for part in parts:
            pod = part.apply(pod)
        return pod

    return Change(" and ".join(part.words for part in parts), apply)


def _with_shape(pod: Pod, **fields: Any) -> Pod:
    return replace(pod, shape=replace(pod.shape, **fields))


def asking(amounts: Mapping[str, int], pod: Pod) -> Pod:
    requests = tuple(
        (name, left) for name, asked in pod.demand.requests if (left := min(asked, amounts.get(name, asked)))
    )
    return replace(pod, demand=replace(pod.demand, requests=requests))


def cutting(pod: Pod, resource: str, free: int) -> Change | None:
    """The least cut down to what is free, in whole MiB for bytes. Only an extended resource can be done without."""
    asked = pod.demand.of(resource)
    if free >= asked:
        return None
    if resource in ("memory", "ephemeral-storage") and free > 2**20:
        free = asked + (free - asked) // 2**20 * 2**20
    if free > 0:
        words = f"{spell(resource, asked - free)} less {'CPU' if resource == 'cpu' else resource}"
        return Change(words, partial(asking, {resource: free}))
    return Change(f"not asking for {resource}", partial(asking, {resource: 0})) if "/" in resource else None


def spell_taint(taint: Taint) -> str:
    """As `kubectl taint` takes it."""
    return f"{taint.key}={taint.value}:{taint.effect}" if taint.value else f"{taint.key}:{taint.effect}"


def tolerating(taints: Iterable[Taint]) -> Change:
    taints = list(taints)
    added = [Toleration(taint.key, taint.value, taint.effect) for taint in taints]
    spelt = map(spell_taint, taints)
    return Change(
        f"tolerating {' and '.join(spelt)}", lambda pod: _with_shape(pod, tolerations=(*pod.shape.tolerations, *added))
    )


def dropped_rules(pod: Pod) -> Iterator[Change]:
    """One change for each hard rule, which takes it away."""
    shape = pod.shape
    for requirement in shape.node_selector.requirements:
        if requirement.key != OS:  # the pod's image would not run on another
            words = f"dropping the nodeSelector {requirement.key}={requirement.values[0]}"
            yield Change(words, partial(_without_requirement, requirement))
    if shape.node_terms is not None and not pod.belongs_to_its_node:  # a DaemonSet pins each pod by this rule
        yield Change("dropping the required node affinity", partial(_with_shape, node_terms=None))
    if shape.host_ports:
        yield Change("dropping the host ports", partial(_with_shape, host_ports=()))
    if shape.affinity:
        yield Change("making the pod affinity preferred", partial(_with_shape, affinity=()))
    for key in dict.fromkeys(term.topology_key for term in shape.anti_affinity):
        yield Change(f"making the anti-affinity on {key} preferred", partial(_without_anti_affinity, key))
    for rule in shape.spread:
        if rule.hard:
            key = rule.topology_key
            # The API server refuses ScheduleAnyway beside minDomains, and twice for one key.
            is_refused = rule.min_domains > 1 or any(
                other.topology_key == key and not other.hard for other in shape.spread
            )
            words = f"dropping the DoNotSchedule constraint on {key}" if is_refused else f"ScheduleAnyway on {key}"
            yield Change(words, partial(_with_spread, key, {"hard": False}))


def milder_spread(rule: SpreadRule) -> Iterator[list[Change]]:
    """Ways to keep a hard spread rule. Of each list, only the first change that helps is worth giving."""
    key = rule.topology_key
    skews = range(rule.max_skew + 1, rule.max_skew + _MOST_ADDED_SKEW + 1)
    yield [Change(f"maxSkew {skew} on {key}", partial(_with_spread, key, {"max_skew": skew})) for skew in skews]
    if not rule.honour_taints:
        yield [Change(f"nodeTaintsPolicy Honor on {key}", partial(_with_spread, key, {"honour_taints": True}))]
    if rule.min_domains > 1:
        yield [Change(f"dropping minDomains on {key}", partial(_with_spread, key, {"min_domains": 1}))]


def _without_requirement(requirement: Requirement, pod: Pod) -> Pod:
    kept = tuple(other for other in pod.shape.node_selector.requirements if other != requirement)
    return _with_shape(pod, node_selector=Selector(kept))


def _without_anti_affinity(key: str, pod: Pod) -> Pod:
    return _with_shape(pod, anti_affinity=tuple(term for term in pod.shape.anti_affinity if term.topology_key != key))


def _with_spread(key: str, fields: Mapping[str, Any], pod: Pod) -> Pod:
    rules = (replace(rule, **fields) if rule.hard and rule.topology_key == key else rule for rule in pod.shape.spread)
    return _with_shape(pod, spread=tuple(rules))
