"""An evicted pod's trace, from a running platform."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.support.objects import node_json, pod_json, policy_json, taint
from tests.support.platform import Platform, bound, written
from tests.support.programs import eventually


@contextlib.contextmanager
def collecting():
    """The environment that sends spans here, and the spans."""
    spans = []

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            spans.extend(
                span for batch in request.resource_spans for scope in batch.scope_spans for span in scope.spans
            )
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(2))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "OTEL_BSP_SCHEDULE_DELAY": "50"}, spans
    finally:
        server.stop(0)


def attribute(span, key):
    return next((found.value.string_value for found in span.attributes if found.key == key), None)


def test_an_evicted_pods_trace_runs_to_the_bind_of_its_replacement(tmp_path):
    policy = written(tmp_path / "policy.json", policy_json({"RemovePodsViolatingNodeTaints": {}}))
    flags = "--policy", policy, "--evict", "--plan-seconds", "0.1"
    with collecting() as (env, spans), Platform(tmp_path, *flags, env=env) as berth:

        def span_of(pod, name):
            def look():
                return [span for span in spans if (span.name, attribute(span, "k8s.pod.name")) == (name, pod)]

            return eventually(look)[0]

        old = pod_json("old", on="a", owner="web", schedulerName="berth")
        berth.client.apply([node_json("a", taints=[taint("old")]), node_json("b"), old])
        eviction = span_of("old", "evict")
        berth.client.apply([pod_json("stranger", owner="other", schedulerName="berth")])
        stranger = span_of("stranger", "schedule pod")
        berth.client.apply([pod_json("new", owner="web", schedulerName="berth")])
        assert bound(berth.client, 2) == {"stranger": "b", "new": "b"}
        last, root = span_of("new", "schedule replacement"), span_of("new", "schedule pod")
        bind = span_of("new", "bind")

    trace = sorted((span for span in spans if span.trace_id == eviction.trace_id), key=lambda s: s.start_time_unix_nano)
    steps = ["plan rebalance", "reserve for replacement", "evict", "schedule replacement"]
    assert [span.name for span in trace if span.name in steps] == steps
    assert (attribute(eviction, "k8s.node.name"), attribute(eviction, "berth.target")) == ("a", "b")
    assert last.end_time_unix_nano > bind.start_time_unix_nano
    assert attribute(last, "berth.replacement.trace_id") == root.trace_id.hex() != eviction.trace_id.hex()
    assert attribute(root, "berth.replaces.trace_id") == eviction.trace_id.hex()
    assert attribute(stranger, "berth.replaces.trace_id") is None
