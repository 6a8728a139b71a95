"""One trace for each pod.

A pod travels in batches, through Redis, and past services that die. Rather than carry a context along all that way,
every service derives the trace id, the root span's id and the sampling decision from the pod's UID.
With no OTLP endpoint set, nothing of OpenTelemetry is imported and each call here returns at once.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Protocol

from berth.model.digests import short_digest

if TYPE_CHECKING:
    from berth.telemetry.exporter import Exporter

Attributes = Mapping[str, str | int | float | bool]

_exporter: Exporter | None = None


class Traced(Protocol):
    """Anything that names a pod: the model's Pod, a queue entry, a protobuf message."""

    @property
    def uid(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...


def configure(service: str) -> None:
    global _exporter
    env = os.environ.get
    off = env("OTEL_SDK_DISABLED", "").lower() == "true" or env("OTEL_TRACES_EXPORTER") == "none"
    if not off and (env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or env("OTEL_EXPORTER_OTLP_ENDPOINT")):
        from berth.telemetry.exporter import Exporter

        _exporter = Exporter(service)


def shutdown() -> None:
    global _exporter
    if _exporter:
        _exporter.shutdown()
    _exporter = None


def enabled() -> bool:
    return _exporter is not None


def trace_id(uid: str) -> str:
    """The pod's trace id in hexadecimal, or "" if it is not traced."""
    ids = _sampled_ids(uid)
    return f"{ids[0]:032x}" if ids else ""


def headers(uid: str) -> dict[str, str]:
    """HTTP headers that make the API server's or an extender's own spans part of the pod's trace."""
    ids = _sampled_ids(uid)
    return {"traceparent": f"00-{ids[0]:032x}-{ids[1]:016x}-01"} if ids else {}


def record(
    name: str,
    pods: Iterable[Traced],
    start: float,
    end: float | None = None,
    attributes: Attributes | None = None,
    *,
    root: bool = False,
    error: str = "",
) -> None:
    """Add a finished span to each pod's trace. Times are from `time.time()`. One span of a pod's life is the root."""
    if _exporter is None:
        return
    times = int(start * 1e9), int((time.time() if end is None else end) * 1e9)
    for pod in pods:
        if ids := _sampled_ids(pod.uid):
            about = {"k8s.pod.name": pod.name, "k8s.namespace.name": pod.namespace, "k8s.pod.uid": pod.uid}
            _exporter.emit(name, ids, times, {**about, **(attributes or {})}, root, error)


@contextlib.contextmanager
def span(name: str, pods: Iterable[Traced], attributes: Attributes | None = None) -> Iterator[None]:
    """Time the block as one span in each pod's trace. Only an exception's type is kept: its text may quote a pod."""
    start, error = time.time(), ""
    try:
        yield
    except Exception as raised:
        error = type(raised).__name__
        raise
    finally:
        record(name, pods, start, None, attributes, error=error)


def _sampled_ids(uid: str) -> tuple[int, int] | None:
    """The trace's id and its root span's."""
    if _exporter is None:
        return None
    digest = short_digest(uid.encode(), 24)
    if int.from_bytes(digest[8:16]) >= _exporter.sampling_bound:
        return None
    return int.from_bytes(digest[:16]), int.from_bytes(digest[16:])
