from __future__ import annotations

import numpy as np

from berth.engine.arrays import MAX_SCORE, Floats
from berth.engine.framework.plugin import ShapeFilter, ShapeScore
from berth.engine.framework.verdict import Rejection, Stage, Verdict, first_only
from berth.engine.state.nodes import Nodes
from berth.model.decision import ClusterEvent
from berth.model.selectors import NodeTerm, Selector
from berth.model.shape import NodePreference, Shape
from berth.model.strict import Strict
from berth.model.wire import selectors


class NodeAffinityArgs(Strict, frozen=True):
    added_affinity: selectors.NodeAffinity | None = None


class NodeAffinity(ShapeFilter, ShapeScore):
    """Node selectors and node affinity: the pod's own, and any that the profile adds."""

    Args = NodeAffinityArgs
    wakes_on = ClusterEvent.NODES

    def __init__(self, args: NodeAffinityArgs) -> None:
        super().__init__(args)
        added = args.added_affinity or selectors.NodeAffinity()
        self._added_terms, self._added_preferences = added.terms(), added.preferences()

    def filter(self, shape: Shape, nodes: Nodes) -> Verdict:
        return nodes.remember(_verdict, shape.node_selector, shape.node_terms, self._added_terms)

    def score(self, shape: Shape, nodes: Nodes) -> Floats | None:
        preferences = shape.node_preferences + self._added_preferences
        return nodes.remember(preference_weights, preferences) if preferences else None

    def scale(self, scores: Floats, highest: float) -> Floats:
        return MAX_SCORE * scores // max(highest, 1)


Terms = tuple[NodeTerm, ...] | None


def _verdict(nodes: Nodes, selector: Selector, terms: Terms, added: Terms) -> Verdict:
    own = nodes.selected(selector) & nodes.matching(terms)
    rejections = [
        Rejection(~nodes.matching(added), "node(s) didn't match scheduler-enforced node affinity", False),
        Rejection(~own, "node(s) didn't match Pod's node affinity/selector", False),
    ]
    if (names := _only_names(terms)) is not None:
        if not names:
            return Verdict.refuse_pod(nodes.all, "pod affinity terms conflict")
        unnamed = Rejection(~nodes.named(names), "node(s) didn't satisfy plugin(s) [NodeAffinity]", False)
        rejections.insert(0, unnamed._replace(stage=Stage.PRE_FILTER))
    return Verdict(own & nodes.matching(added), lambda: first_only(rejections))


def _only_names(terms: Terms) -> set[str] | None:
    """The nodes that the terms name, if each of them names some."""
    names: set[str] = set()
    for term in terms or ():
        if not (listed := [set(requirement.values) for requirement in term.names if requirement.operator == "In"]):
            return None
        names |= set.intersection(*listed)
    return names if terms else None


def preference_weights(nodes: Nodes, preferences: tuple[NodePreference, ...]) -> Floats:
    weights = np.zeros(len(nodes))
    for preference in preferences:
        weights[nodes.matching((preference.term,))] += preference.weight
    return weights
