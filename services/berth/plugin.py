"""All that a plugin needs. This module is public, and stays compatible."""

from berth.engine.arrays import MAX_SCORE, Floats, Mask
from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.plugin import (
    Bind,
    Cycle,
    Filter,
    NodeFilter,
    NodeScore,
    NormalizeScore,
    Permit,
    PostBind,
    PreBind,
    PreEnqueue,
    PreFilter,
    PreScore,
    QueueSort,
    Reserve,
    Score,
    ShapeFilter,
    ShapeScore,
)
from berth.engine.framework.post_filter import PostFilter
from berth.engine.framework.verdict import Verdict
from berth.engine.state.nodes import Nodes
from berth.model.decision import ClusterEvent, Preemption
from berth.model.node import Node
from berth.model.pod import Allocation, Pod
from berth.model.shape import Shape
from berth.model.strict import Strict as Args

# Earlier names.
Hold, Judgement, Wake = Allocation, Evaluation, ClusterEvent

__all__ = [
    "MAX_SCORE",
    "Allocation",
    "Args",
    "Bind",
    "ClusterEvent",
    "Cycle",
    "Evaluation",
    "Filter",
    "Floats",
    "Hold",
    "Judgement",
    "Mask",
    "Node",
    "NodeFilter",
    "NodeScore",
    "Nodes",
    "NormalizeScore",
    "Permit",
    "Pod",
    "PostBind",
    "PostFilter",
    "PreBind",
    "PreEnqueue",
    "PreFilter",
    "PreScore",
    "Preemption",
    "QueueSort",
    "Reserve",
    "Score",
    "Shape",
    "ShapeFilter",
    "ShapeScore",
    "Verdict",
    "Wake",
]
