"""How a decision is told afterwards."""

from __future__ import annotations

from typing import Any

from berth.model.decision import Account

SUMMARY_ANNOTATION = "berth.dev/decision"


def summary(account: Account) -> str:
    """One line, which rides on the Binding."""
    (_, scores), *others = account.leaders
    line = f"score {sum(scores)}; {account.feasible} of {account.nodes} nodes feasible"
    return f"{line}; next {others[0][0]} with {sum(others[0][1])}" if others else line


def leaders_json(account: Account) -> list[dict[str, Any]]:
    return [
        {"node": node, "total": sum(scores), "scores": dict(zip(account.plugins, scores, strict=True))}
        for node, scores in account.leaders
    ]
