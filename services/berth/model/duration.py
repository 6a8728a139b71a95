"""Durations as Go writes them: `90s`, `1h30m`, `250ms`."""

from __future__ import annotations

import re

from berth.model.errors import BadInput

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_PART = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})"


def parse_duration(text: str, *where: str) -> float:
    """The duration in seconds."""
    if not re.fullmatch(rf"0|(?:{_PART})+", text):
        raise BadInput(f'"{text}" is not a duration such as 30s, 10m or 1h30m', *where)
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
