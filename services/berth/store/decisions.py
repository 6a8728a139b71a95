"""The record of a decision, as an answer gives it."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from berth.model.record import leaders_json
from berth.store.store import Store
from berth.telemetry import tracing


async def decision_json(store: Store, uid: str) -> dict[str, Any] | None:
    assumption = await store.decision(uid)
    if not (assumption and (score_record := assumption.score_record)):
        return None
    return {
        "time": datetime.fromtimestamp(assumption.at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "nodes": score_record.nodes,
        "feasible": score_record.feasible,
        "leaders": leaders_json(score_record),
        "traceId": tracing.trace_id(uid),
        "notes": list(assumption.notes),
    }
