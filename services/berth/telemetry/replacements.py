"""Joins an evicted pod's trace to that of its replacement, which has another UID and so another trace."""

from __future__ import annotations

from typing import NamedTuple

from berth.telemetry import tracing


class _InTraceOf(NamedTuple):
    uid: str
    namespace: str
    name: str


def record_replacement(replacement: tracing.Traced, evicted_uid: str, entered_queue: float) -> dict[str, str]:
    """End the evicted pod's trace at the replacement's bind. Returns the attributes that point back to that trace."""
    forward = {"k8s.pod.uid": replacement.uid, "berth.replacement.trace_id": tracing.trace_id(replacement.uid)}
    subject = _InTraceOf(evicted_uid, replacement.namespace, replacement.name)
    tracing.record("schedule replacement", [subject], entered_queue, attributes=forward)
    return {"berth.replaces.uid": evicted_uid, "berth.replaces.trace_id": tracing.trace_id(evicted_uid)}
