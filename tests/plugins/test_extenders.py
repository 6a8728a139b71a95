import pytest

from tests.support.asking import ask, config_json, homes
from tests.support.objects import container, node_json, pod_json
from tests.support.programs import certificate
from tests.support.web import serving

NODES = [node_json(name) for name in "abc"]
DISK = "example.com/disk"


def with_extender(verb, objects, url, call=True, **extender):
    return ask(verb, objects, config_json(extenders=[{"urlPrefix": url, **extender}]), call_extenders=call)


def test_filter_and_prioritize():
    seen = {}

    def answer(verb, body):
        seen[verb] = body
        return (
            {"nodenames": ["b", "c"], "FailedNodes": {"a": "no disk"}}
            if verb == "filter"
            else [{"host": "c", "score": 7}]
        )

    with serving(answer) as url:
        verbs = {"filterVerb": "filter", "prioritizeVerb": "score", "weight": 2, "nodeCacheCapable": True}
        pod = with_extender("explain", [*NODES, pod_json("p", containers=[container(args=["x"])])], url, **verbs)[
            "pods"
        ][0]
    assert pod["rejected"] == {"a": {"plugin": url, "reasons": ["no disk"]}}
    assert (pod["scores"]["b"][url], pod["scores"]["c"][url]) == (0, 140)
    assert (seen["filter"]["NodeNames"], seen["score"]["NodeNames"]) == (["a", "b", "c"], ["b", "c"])
    assert seen["filter"]["Pod"]["spec"]["containers"][0]["args"] == ["x"]


def test_without_a_node_cache_it_gets_whole_nodes_and_over_tls(tmp_path):
    tls = certificate(tmp_path)
    with serving(lambda _, body: {"Nodes": {"items": body["Nodes"]["items"][-1:]}}, tls) as url:
        trusting = {"filterVerb": "f", "enableHTTPS": True, "tlsConfig": {"caFile": str(tls / "ca.crt")}}
        assert homes(with_extender("simulate", [*NODES, pod_json("p")], url, **trusting)) == {"p": "c"}
        assert (
            "CERTIFICATE_VERIFY_FAILED"
            in with_extender("explain", [*NODES, pod_json("p")], url, filterVerb="f")["pods"][0]["message"]
        )


def test_only_pods_that_ask_for_a_managed_resource_are_sent():
    asked = []
    with serving(lambda _, body: asked.append(body["Pod"]["metadata"]["name"]) or {"Nodes": body["Nodes"]}) as url:
        managed = {"filterVerb": "f", "managedResources": [{"name": DISK, "ignoredByScheduler": True}]}
        objects = [*NODES, pod_json("plain"), pod_json("disk", extra={DISK: 1})]
        unasked = with_extender("simulate", objects, url, call=False, **managed)
        assert (len(homes(unasked)), asked, unasked["warnings"]) == (
            2,
            [],
            ["1 extender(s) were not asked: use --call-extenders"],
        )
        assert (len(homes(with_extender("simulate", objects, url, **managed))), asked) == (2, ["disk"])


@pytest.mark.parametrize(("ignorable", "placed"), [(True, 9), (False, 0)])
def test_a_broken_extender_is_named_and_trips_the_breaker(ignorable, placed):
    calls = []
    with serving(lambda *_: calls.append(1) or 500) as url:
        answer = with_extender(
            "simulate", [*NODES, *(pod_json(f"p{i}") for i in range(9))], url, filterVerb="f", ignorable=ignorable
        )
    assert (len(homes(answer)), len(calls)) == (placed, 3)
    assert f"extender {url} failed: HTTP status 500" in str(answer)


def test_an_empty_list_of_scores_as_go_writes_it_is_no_failure():
    with serving(lambda *_: None) as url:
        answer = with_extender(
            "simulate", [*NODES, *(pod_json(f"p{i}") for i in range(5))], url, prioritizeVerb="s", weight=1
        )
    assert (len(homes(answer)), answer["warnings"]) == (5, [])


def test_it_has_a_say_in_preemption():
    full = [pod_json(f"on-{name}", 4, on=name, priority=index) for index, name in enumerate("abc")]

    def only_b(_, body):
        return {"NodeNameToMetaVictims": {"b": body["NodeNameToMetaVictims"]["b"]}}

    with serving(only_b) as url:
        answer = with_extender(
            "simulate", [*NODES, *full, pod_json("p", 4, priority=9)], url, preemptVerb="p", nodeCacheCapable=True
        )
    assert answer["preempted"] == [{"pod": "default/on-b", "by": "default/p"}]
