"""A pod's spread constraints, each with what it counts and where. This depends only on its shape and on the nodes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.engine.kernels import kernels
from berth.engine.state.nodes import Nodes
from berth.engine.state.pod_counts import PodQuery
from berth.engine.state.topology import Topology
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME, PodSelector, Selector
from berth.model.shape import Shape, SpreadRule


class Constraint(NamedTuple):
    rule: SpreadRule
    pods: PodQuery
    topology: Topology  # of all nodes
    eligible: Topology  # of the nodes that the rule is about
    counted: Topology  # the same, except that a soft rule about hosts counts by node, whatever its labels say


class Constraints(NamedTuple):
    hard: list[Constraint]  # DoNotSchedule
    soft: list[Constraint]  # ScheduleAnyway
    scored: Mask | None  # the nodes that the soft ones score; None: all
    base_score: float | Floats  # the sum of maxSkew - 1 over the soft ones whose key the node has


def own_constraints(nodes: Nodes, pod: Pod) -> Constraints:
    return nodes.remember(_own_constraints, pod.shape, pod.namespace)


def _own_constraints(nodes: Nodes, shape: Shape, namespace: str) -> Constraints:
    return prepare(nodes, shape.spread, shape, namespace, require_all_keys=True)


def prepare(
    nodes: Nodes, rules: tuple[SpreadRule, ...], shape: Shape, namespace: str, *, require_all_keys: bool
) -> Constraints:
    """With `require_all_keys`, a node takes part only with the keys of all the hard rules, or all the soft ones."""
    hard_keys = tuple(rule.topology_key for rule in rules if rule.hard and require_all_keys)
    soft_keys = tuple(rule.topology_key for rule in rules if not rule.hard and require_all_keys)
    hard = [_constraint(nodes, rule, shape, namespace, hard_keys) for rule in rules if rule.hard]
    soft = [_constraint(nodes, rule, shape, namespace, soft_keys) for rule in rules if not rule.hard]
    scored = nodes.remember(_having_keys, soft_keys)
    base_score = nodes.remember(_base_score, *[(rule.topology_key, rule.max_skew) for rule in rules if not rule.hard])
    return Constraints(hard, soft, None if scored.all() else scored, base_score)


def _constraint(nodes: Nodes, rule: SpreadRule, shape: Shape, namespace: str, keys: tuple[str, ...]) -> Constraint:
    # Only the parts of the shape that the rule honours, so that more pods share the result.
    honoured = Shape(
        node_selector=shape.node_selector if rule.honour_affinity else Selector(),
        node_terms=shape.node_terms if rule.honour_affinity else None,
        tolerations=shape.tolerations if rule.honour_taints else (),
    )
    eligible = nodes.remember(_eligible, rule.topology_key, keys, honoured, rule.honour_taints)
    counted = nodes.remember(_labelled_hosts) if rule.topology_key == HOSTNAME and not rule.hard else eligible
    pods = PodQuery((PodSelector(rule.selector, (namespace,)),), terminating=False)
    return Constraint(rule, pods, nodes.topology(rule.topology_key), eligible, counted)


def _eligible(nodes: Nodes, key: str, required_keys: tuple[str, ...], honoured: Shape, honour_taints: bool) -> Topology:
    eligible = nodes.remember(_having_keys, required_keys) & nodes.wanted_by(honoured)
    if honour_taints:
        eligible = eligible & nodes.tolerated_by(honoured)
    return nodes.topology(key).counting_only(eligible)


def _having_keys(nodes: Nodes, keys: tuple[str, ...]) -> Mask:
    return kernels.all_of([nodes.all, *(nodes.topology(key).labelled for key in keys)])


def _labelled_hosts(nodes: Nodes) -> Topology:
    return nodes.hosts.counting_only(nodes.topology(HOSTNAME).labelled)


def _base_score(nodes: Nodes, *max_skews: tuple[str, int]) -> float | Floats:
    """One number if it is the same for all nodes, which the kernel is quicker with."""
    scores = np.zeros(len(nodes))
    for key, max_skew in max_skews:
        scores += (max_skew - 1) * nodes.topology(key).labelled
    return scores if (scores != scores[:1]).any() else float(scores.max(initial=0))
