"""Sends finished spans over OTLP. The only module that imports OpenTelemetry."""

from __future__ import annotations

import logging
import os
import random
from typing import Any

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags

log = logging.getLogger(__name__)

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_SCOPE = InstrumentationScope("berth")
_QUEUED_SPANS = 65_536  # the SDK's own 2,048 would drop most of a burst


class Exporter:
    def __init__(self, service: str) -> None:
        # As in the SDK's ratio sampler, a trace is kept if the low 64 bits of its id are below the bound.
        self.sampling_bound = round(_sampling_ratio() * 2**64)
        self._resource = _resource(service)
        self._ids = random.Random()
        protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        if protocol not in (None, "", "grpc"):
            log.warning("berth sends traces over OTLP/gRPC only, not %s", protocol)
        queued = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _QUEUED_SPANS
        self._processor = BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=queued)

    def emit(
        self,
        name: str,
        ids: tuple[int, int],
        times: tuple[int, int],
        attributes: dict[str, Any],
        root: bool,
        error: str,
    ) -> None:
        top = SpanContext(*ids, is_remote=True, trace_flags=_SAMPLED)
        own = top if root else SpanContext(ids[0], self._ids.getrandbits(64), is_remote=False, trace_flags=_SAMPLED)
        span = ReadableSpan(
            name,
            context=own,
            parent=None if root else top,
            resource=self._resource,
            attributes=attributes,
            status=Status(StatusCode.ERROR, error) if error else Status(),
            start_time=times[0],
            end_time=times[1],
            instrumentation_scope=_SCOPE,
        )
        self._processor.on_end(span)

    def shutdown(self) -> None:
        self._processor.shutdown()  # type: ignore[no-untyped-call]


def _resource(service: str) -> Resource:
    """One environment often serves all of berth's services, so `berth.service` tells them apart whatever their name."""
    name = OTELResourceDetector().detect().attributes.get("service.name") or f"berth-{service}"
    return Resource.create({"service.name": name, "berth.service": service})


def _sampling_ratio() -> float:
    """A pod's trace has no outside parent, so each parent-based sampler is the same as its root sampler."""
    sampler = (os.environ.get("OTEL_TRACES_SAMPLER") or "always_on").lower().removeprefix("parentbased_")
    argument = os.environ.get("OTEL_TRACES_SAMPLER_ARG") or "1"
    try:
        ratio = float({"always_on": "1", "always_off": "0", "traceidratio": argument}[sampler])
        if 0 <= ratio <= 1:
            return ratio
    except (KeyError, ValueError):
        pass
    log.warning("cannot use the sampler %s with the argument %s; tracing every pod", sampler, argument)
    return 1.0
