import pytest

from berth.cluster.replies import Reply
from berth.cluster.throttle import Throttle

FROM_BEHIND = Reply.of(429, b'{"kind": "Status", "message": "a webhook, or storage"}')
FROM_THE_SERVER = Reply.of(429, b"Too many requests, please try again later.")


def bind(namespace, pod="p"):
    return "POST", f"/api/v1/namespaces/{namespace}/pods/{pod}/binding"


def seconds(throttle, request):
    wait = throttle.wait_for(*request)
    return wait.until if wait else 0


@pytest.mark.parametrize("reply", [FROM_BEHIND, FROM_THE_SERVER])
def test_a_429_holds_back_only_its_own_kind_version_and_namespace(reply):
    throttle, machines = Throttle(lambda: 0), ("GET", "/apis/cluster.x-k8s.io/v1beta1/machinedeployments")
    for _ in range(10):
        throttle.throttled(*machines, reply, "30")
        throttle.throttled(*bind("a"), reply, "7")
    assert (seconds(throttle, machines), seconds(throttle, bind("a", "other"))) == (30, 7)
    others = [
        bind("b"),
        ("PATCH", "/api/v1/namespaces/a/pods/p/status"),
        ("GET", "/api/v1/pods"),
        ("GET", "/apis/cluster.x-k8s.io/v1beta2/machinedeployments"),
    ]
    assert [seconds(throttle, request) for request in others] == [0] * 4


@pytest.mark.parametrize(
    ("reply", "serves_others", "expected"),
    [(FROM_THE_SERVER, False, 5), (FROM_THE_SERVER, True, 0), (FROM_BEHIND, False, 0)],
)
def test_only_a_server_that_turns_everything_away_quiets_everything(reply, serves_others, expected):
    throttle = Throttle(lambda: 0)
    for namespace in range(16):
        throttle.throttled(*bind(namespace), reply, "5")
        if serves_others:
            throttle.served()
    assert seconds(throttle, ("GET", "/api/v1/nodes")) == expected


@pytest.mark.parametrize(("retry_after", "expected"), [("0", 0.1), ("", 1), ("Friday", 1), ("86400", 60)])
def test_a_wait_is_bounded_and_ends(retry_after, expected):
    now = 0
    throttle = Throttle(lambda: now)
    throttle.throttled(*bind("a"), FROM_BEHIND, retry_after)
    assert seconds(throttle, bind("a")) == expected
    now = expected
    assert throttle.wait_for(*bind("a")) is None
