"""A pod's shape: its rules about where it may run, and where it would like to."""

from __future__ import annotations

import re
from typing import Literal

from berth.model.node import Taint
from berth.model.objects import Value
from berth.model.selectors import NodeTerm, PodSelector, Selector


class Toleration(Value, frozen=True):
    key: str = ""  # empty: every key
    value: str | None = None  # None: every value, which is the operator Exists
    effect: str = ""  # empty: every effect
    comparison: Literal["", "Gt", "Lt"] = ""  # tolerates the whole numbers above or below its value

    def tolerates(self, taint: Taint) -> bool:
        if self.key not in ("", taint.key) or self.effect not in ("", taint.effect):
            return False
        if not self.comparison:
            return self.value in (None, taint.value)
        bound, number = _int64(self.value or ""), _int64(taint.value)
        if bound is None or number is None:
            return False
        return number > bound if self.comparison == "Gt" else number < bound


def _int64(text: str) -> int | None:
    """Kubernetes compares only numbers in their plainest spelling: no plus sign, and no leading zero."""
    if re.fullmatch("0|-?[1-9][0-9]{0,18}", text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    return None


class HostPort(Value, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = "0.0.0.0"


class NodePreference(Value, frozen=True):
    weight: int
    term: NodeTerm


class PodTerm(Value, frozen=True):
    """An affinity or anti-affinity term, with its namespace default and its label keys already worked in."""

    pods: PodSelector
    topology_key: str
    weight: int = 0  # of a preferred term; negative for anti-affinity


class SpreadRule(Value, frozen=True):
    """A topology spread constraint, with `matchLabelKeys` already worked into its selector."""

    topology_key: str
    max_skew: int
    selector: Selector
    hard: bool = True  # DoNotSchedule
    min_domains: int = 1
    honour_affinity: bool = True
    honour_taints: bool = False


class Shape(Value, frozen=True):
    """Pods of one shape get the same answer from every plugin that looks only at nodes.

    Size and labels are left out on purpose: pods that differ only in those still share the work.
    """

    node_selector: Selector = Selector()
    node_terms: tuple[NodeTerm, ...] | None = None  # required node affinity: any one must match
    node_preferences: tuple[NodePreference, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()  # of containers and sidecars
    images: tuple[str, ...] = ()  # one for each container, init container and image volume, as written
    containers: int = 1  # init containers included
    spread: tuple[SpreadRule, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    pod_preferences: tuple[PodTerm, ...] = ()  # preferred affinity and anti-affinity
    node_features: tuple[str, ...] = ()  # that its node must declare

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)
