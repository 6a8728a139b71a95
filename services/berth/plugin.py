"""All that a plugin needs. This module is public, and stays compatible."""

from berth.engine.arrays import MAX_SCORE, Floats, Mask
from berth.engine.judgement import Judgement
from berth.engine.nodes import Nodes
from berth.engine.plugin import (
    Bind,
    Cycle,
    Filter,
    NodeFilter,
    NodeScore,
    NormalizeScore,
    Permit,
    PostBind,
    PostFilter,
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
from berth.engine.verdict import Verdict
from berth.model.decision import Preemption, Wake
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.reservation import Hold
from berth.model.shape import Shape
from berth.model.strict import Strict as Args

__all__ = [
    "MAX_SCORE",
    "Args",
    "Bind",
    "Cycle",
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
