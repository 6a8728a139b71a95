"""Recognises pods whose text differs only in the name, as in a generated backlog, so that they are parsed once."""

from __future__ import annotations

import re
from collections.abc import Callable

from msgspec import Raw, Struct

_REMEMBERED = 65_536
_PATIENCE = 4096  # pods in a row that are like no other, as those in a cluster's dump are, before it stops looking

_around_first_name = re.compile(rb'"name": ?+"([a-z0-9.-]++)"').split


class Likeness(Struct, eq=False, gc=False):
    """Stands for a text with a gap for the name. Pods that have the same one are replicas."""

    key_prefix: str  # the namespace and a slash


class Replicas:
    """Of one list. `name_in` decodes the name of a pod."""

    def __init__(self, name_in: Callable[[bytes], str]) -> None:
        self._name_in = name_in
        self._by_text: dict[tuple[bytes, bytes], Likeness] = {}
        self._misses = 0

    def recognise(self, item: Raw) -> tuple[str, Likeness] | None:
        """The item's key and likeness, if it is a replica of a pod that was remembered. Nothing is decoded."""
        if not self._by_text or len(parts := _around_first_name(item, 1)) < 3:
            return None
        before, name, after = parts
        if likeness := self._by_text.get((before, after)):
            self._misses = 0
            return likeness.key_prefix + name.decode(), likeness
        return None

    def remember(self, pod: Raw, namespace: str, name: str) -> Likeness | None:
        """None if its replicas cannot be recognised."""
        self._misses += 1
        if self._misses > _PATIENCE:
            self._by_text.clear()
            return None
        if len(self._by_text) >= _REMEMBERED or len(parts := _around_first_name(pod, 1)) < 3:
            return None
        before, _, after = parts
        if name == "?" or self._name_in(before + b'"name":"?"' + after) != "?":
            return None  # the first name in the text is not the pod's, but perhaps a container's
        likeness = self._by_text[before, after] = Likeness(f"{namespace}/")
        return likeness
