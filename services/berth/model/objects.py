"""What every object in a cluster has in common."""

from __future__ import annotations

from msgspec import Struct


class Value(Struct, frozen=True, cache_hash=True, omit_defaults=True):
    """An immutable part of an object. Hashable, so that it can key a cache."""


class Object(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A Kubernetes object, cut down to what matters for scheduling. It holds no secret, so it may be stored."""

    name: str
    namespace: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Namespace(Object, frozen=True, kw_only=True):
    labels: dict[str, str] = {}


def group_of(api_version: str) -> str:
    """Empty for the core group."""
    return api_version.rpartition("/")[0]
