"""Helm's and Argo CD's hooks: objects of a release that are made anew at a certain step of it."""

from __future__ import annotations

from berth.controllers.workload import Timing
from berth.manifests.reader import Found
from berth.model.wire.base import decode_loosely

_KEYS = "helm.sh/hook", "argocd.argoproj.io/hook"
_TIMINGS = {
    **dict.fromkeys(("pre-install", "pre-upgrade", "PreSync"), Timing.BEFORE),
    "Sync": Timing.WITH_THE_CHANGE,
    **dict.fromkeys(("post-install", "post-upgrade", "PostSync"), Timing.AFTER),
}


def _steps(found: Found) -> list[str]:
    if not found.in_change or b"/hook" not in bytes(found.raw):
        return []
    annotations = decode_loosely(found.raw)["metadata"].get("annotations")
    written = [annotations.get(key) for key in _KEYS] if isinstance(annotations, dict) else []
    return [step.strip() for steps in written if isinstance(steps, str) for step in steps.split(",")]


def is_hook(found: Found) -> bool:
    return bool(_steps(found))


def timing_of(found: Found) -> Timing | None:
    """None for a hook that is no part of an install or an upgrade, such as a test."""
    if not (steps := _steps(found)):
        return Timing.WITH_THE_CHANGE
    return next((timing for step, timing in _TIMINGS.items() if step in steps), None)
