"""An OTLP receiver on loopback."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


class Span(NamedTuple):
    name: str
    trace_id: str
    start: int
    end: int
    attributes: dict  # the span's and its resource's, where they are text


def _texts(attributes):
    return {attribute.key: attribute.value.string_value for attribute in attributes}


class _Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans = []

    def Export(self, request, context):
        for batch in request.resource_spans:
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                attributes = _texts(batch.resource.attributes) | _texts(span.attributes)
                times = span.start_time_unix_nano, span.end_time_unix_nano
                self.spans.append(Span(span.name, span.trace_id.hex(), *times, attributes))
        return trace_service_pb2.ExportTraceServiceResponse()


@contextlib.contextmanager
def collecting(address="127.0.0.1:0"):
    """Yields the environment that sends spans here, and the list of those that have come."""
    server, collector = grpc.server(ThreadPoolExecutor(2)), _Collector()
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    endpoint = f"http://127.0.0.1:{server.add_insecure_port(address)}"
    server.start()
    try:
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "50"}, collector.spans
    finally:
        server.stop(0)
