"""How a decision is told afterwards."""

from __future__ import annotations

from typing import Any

from berth.model.decision import ScoreRecord

SUMMARY_ANNOTATION = "berth.dev/decision"


def summary(score_record: ScoreRecord) -> str:
    """One line, which rides on the Binding."""
    (_, scores), *others = score_record.leaders
    line = f"score {sum(scores)}; {score_record.feasible} of {score_record.nodes} nodes feasible"
    return f"{line}; next {others[0][0]} with {sum(others[0][1])}" if others else line


def leaders_json(score_record: ScoreRecord) -> list[dict[str, Any]]:
    return [
        {"node": node, "total": sum(scores), "scores": dict(zip(score_record.plugins, scores, strict=True))}
        for node, scores in score_record.leaders
    ]
