"""Every prefix of a plan is safe and costs less than the one before, on clusters that nobody designed."""

from random import Random

import pytest

from berth.model.selectors import HOSTNAME, ZONE
from tests.support.asking import ask, homes
from tests.support.objects import apart, container, near, replicas_json, spread, taint, toleration
from tests.support.savings import PINNED, Replay, agent, drifted, families
from tests.support.worlds import running

CATALOGUE = families(2, sizes=(2, 4, 8))


def random_app(random, index):
    app, other = f"app{index}", f"app{random.randrange(index or 1)}"
    with_a_port = container(requests={"cpu": "300m"}, ports=[{"containerPort": 80, "hostPort": 80}])
    rules = random.choice(
        [
            {},
            {"annotations": PINNED} if random.random() < 0.3 else {},
            {"nodeSelector": {ZONE: random.choice("abc")}},
            {"nodeSelector": {"disk": "ssd"}},  # which no new node has
            {"tolerations": [toleration("special")]},
            {"containers": [with_a_port]},
            {"affinity": apart(app)},
            {"affinity": apart(other, random.choice([HOSTNAME, ZONE]))},
            {"affinity": near(other, random.choice([HOSTNAME, ZONE]))},
            {"topologySpreadConstraints": [spread(app, ZONE)]},
            {"topologySpreadConstraints": [spread(app, HOSTNAME, random.randint(1, 2))]},
        ]
    )
    size = {"cpu": f"{random.choice([100, 400, 900, 1700])}m", "memory": f"{random.choice([1, 2, 5])}Gi"}
    return replicas_json(random.randint(1, 5), app, **size, **rules)


def random_cluster(random):
    """The scheduler has placed its pods, so their rules hold."""
    objects = [agent()]
    for index in range(random.randint(3, 12)):
        name, labels = f"n{index}", {"disk": "ssd"} if index == 1 else {}
        fields = {"labels": labels, "taints": [taint("special")] if index == 2 else []}
        # A model for new nodes must be plain, so the odd ones are of a type that is never the cheapest.
        instance_type = (
            "r1-8" if index in (1, 2) else random.choice([name for name in CATALOGUE.types if name != "r1-8"])
        )
        objects.append(CATALOGUE.node(name, instance_type, random.choice("abc"), **fields))
    pods = [pod for index in range(random.randint(2, 12)) for pod in random_app(random, index)]
    objects += [agent(written["metadata"]["name"]) for written in objects[1:]]
    tolerant = [
        {**written, "spec": {**written["spec"], "tolerations": [toleration("special")]}}
        if written["kind"] == "Pod"
        else written
        for written in objects
    ]
    return [*tolerant, *running(pods, homes(ask("simulate", [*tolerant, *pods])))]


@pytest.mark.parametrize("seed", [*range(24), 83, 154, 261])
def test_every_prefix_is_valid_and_cheaper(seed):
    random = Random(seed)
    objects, budget = random_cluster(random), random.choice([1, 2, 100])
    max_moves, headroom = random.choice([None, None, 0, 7]), random.choice([0, 0, 0.2])
    answer = ask("savings", [*CATALOGUE.objects(str(budget)), *objects], max_moves=max_moves, headroom=str(headroom))

    (replay := Replay(CATALOGUE, objects)).check(answer)
    moves = [move for step in answer["steps"] for move in step["moves"]]
    assert max_moves is None or len(moves) <= max_moves
    assert all(len(step["remove"]) <= budget for step in answer["steps"])
    for resource in ("cpu", "memory"):
        allocatable, used = replay.cluster.usage.of(resource)
        assert (used <= (1 - headroom) * allocatable)[replay.cluster.nodes.named(move["to"] for move in moves)].all()


def test_a_drifted_cluster_ends_near_the_bound_and_the_first_steps_gain_most():
    catalogue = families(3)
    objects = drifted(Random(0), catalogue, apps=40)
    answer = ask("savings", [*catalogue.objects(), *objects])

    Replay(catalogue, objects).check(answer)
    prices, steps = answer["pricePerHour"], answer["steps"]
    assert prices["now"] > 1.8 * prices["lowerBound"]
    assert prices["planned"] < 1.06 * prices["lowerBound"]

    def saving_per_move(steps):
        return sum(step["savingPerHour"] for step in steps) / sum(len(step["moves"]) for step in steps)

    assert saving_per_move(steps[: len(steps) // 3]) > 1.5 * saving_per_move(steps[len(steps) // 3 :])
    assert ask("savings", [*catalogue.objects(), *objects]) == answer
