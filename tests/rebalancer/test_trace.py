"""An evicted pod's trace, from a running platform."""

from tests.support.collector import collecting
from tests.support.objects import node_json, pod_json, policy_json, taint
from tests.support.platform import Platform, bound, written
from tests.support.programs import eventually


def test_an_evicted_pods_trace_runs_to_the_bind_of_its_replacement(tmp_path):
    policy = written(tmp_path / "policy.json", policy_json({"RemovePodsViolatingNodeTaints": {}}))
    flags = "--policy", policy, "--evict", "--plan-seconds", "0.1"
    with collecting() as (env, spans), Platform(tmp_path, *flags, env=env) as berth:

        def span_of(pod, name):
            def look():
                return [span for span in spans if (span.name, span.attributes.get("k8s.pod.name")) == (name, pod)]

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

    trace = sorted((span for span in spans if span.trace_id == eviction.trace_id), key=lambda span: span.start)
    steps = ["plan rebalance", "reserve for replacement", "evict", "schedule replacement"]
    assert [span.name for span in trace if span.name in steps] == steps
    assert (eviction.attributes.get("k8s.node.name"), eviction.attributes.get("berth.target")) == ("a", "b")
    assert last.end > bind.start
    assert last.attributes.get("berth.replacement.trace_id") == root.trace_id != eviction.trace_id
    assert root.attributes.get("berth.replaces.trace_id") == eviction.trace_id
    assert stranger.attributes.get("berth.replaces.trace_id") is None
