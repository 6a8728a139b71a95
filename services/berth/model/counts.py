"""Kubernetes' IntOrString as a number of pods: 3, or 25%."""

from __future__ import annotations


def count_of(written: int | str, total: int, *, round_up: bool) -> int:
    if isinstance(written, int):
        return written
    hundredths = int(written[:-1]) * total
    return -(-hundredths // 100) if round_up else hundredths // 100
