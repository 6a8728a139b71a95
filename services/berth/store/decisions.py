"""The record of a decision, as an answer gives it."""

from __future__ import annotations

from typing import Any

from berth.model.record import leaders_json
from berth.model.timestamps import spell_micro_time
from berth.store.store import Store
from berth.telemetry import tracing


async def decision_json(store: Store, uid: str) -> dict[str, Any] | None:
    assumption = await store.decision(uid)
    if not (assumption and (score_record := assumption.score_record)):
        return None
    return {
        "time": spell_micro_time(assumption.at),
        "nodes": score_record.nodes,
        "feasible": score_record.feasible,
        "leaders": leaders_json(score_record),
        "traceId": tracing.trace_id(uid),
        "notes": list(assumption.notes),
    }
