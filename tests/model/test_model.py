import random

import pytest

from berth.model.duration import parse_duration
from berth.model.errors import BadInput
from berth.model.pod import Pod, Requests
from berth.model.quantity import MAX_INT64, amount, spell
from berth.model.selectors import parse_selector
from berth.store.changes import put
from tests.support.objects import container, pod


@pytest.mark.parametrize(
    ("resource", "quantity", "units"),
    [
        ("cpu", "500m", 500),
        ("cpu", 0.25, 250),
        ("cpu", "0.0005", 1),
        ("cpu", "1e0", 1000),
        ("cpu", "1e20", MAX_INT64),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "129e6", 129_000_000),
        ("memory", "1500m", 2),
        ("memory", "+.5Ki", 512),
    ],
)
def test_quantities(resource, quantity, units):
    assert amount(resource, quantity) == units


@pytest.mark.parametrize("quantity", ["", "1GB", "1 Gi", "-1", "1,5", "Mi", "1e", "٣"])
def test_what_is_not_a_quantity(quantity):
    with pytest.raises(BadInput, match="memory"):
        amount("memory", quantity)


def test_a_spelt_amount_reads_back_the_same():
    rng = random.Random(0)
    for resource in ["cpu", "memory", "pods"] * 200:
        units = rng.randint(0, 5000) * rng.choice([1, 1000, 1024, 2**20])
        assert amount(resource, spell(resource, units)) == units


def test_durations():
    assert [parse_duration(text) for text in ("1h30m", "250ms", "0")] == [5400, 0.25, 0]
    with pytest.raises(BadInput, match="not a duration"):
        parse_duration("10")


@pytest.mark.parametrize(
    ("text", "matches"),
    [("a=1", True), ("a==1,b!=2", False), ("a, !c", True), ("b in (1, 2)", True), ("b notin (2)", False), ("", True)],
)
def test_selectors_as_kubectl_takes_them(text, matches):
    assert parse_selector(text).matches({"a": "1", "b": "2"}) is matches


def test_a_sidecar_runs_beside_the_init_containers_after_it():
    sidecar, setup = container("side", {"cpu": "100m"}, restartPolicy="Always"), container("setup", {"cpu": "200m"})
    assert pod("p", initContainers=[sidecar, setup]).demand.of("cpu") == 300
    assert pod("p", initContainers=[setup, sidecar]).demand.of("cpu") == 200


@pytest.mark.parametrize(
    ("conditions", "cpu"), [([], 3000), ([{"type": "PodResizePending", "reason": "Infeasible"}], 2000)]
)
def test_a_pod_being_resized_is_charged_the_most_that_it_has_or_may_get(conditions, cpu):
    status = {
        "containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}],
        "conditions": conditions,
    }
    assert pod("p", 3, on="a", status=status).demand.of("cpu") == cpu
    assert pod("p", 1, on="a", status=status).demand.of("cpu") == 2000


def test_what_is_stored_of_a_pod_holds_no_secret():
    main = container(env=[{"name": "KEY", "value": "hunter2"}], command=["hunter2"], args=["hunter2"])
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2", "berth.dev/count-finished": "1m"}
    stored = put(pod("p", containers=[main], annotations=annotations))
    assert b"hunter2" not in stored
    assert b"count-finished" in stored


def test_the_digest_of_a_pods_requirements_is_the_one_that_is_stored():
    assert Pod(name="a", uid="a", demand=Requests((("cpu", 100),))).requirements_digest == 39856029428382586
