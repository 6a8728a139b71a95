"""Small random clusters, for property tests."""

from berth.model.selectors import HOSTNAME, ZONE
from tests.support.objects import apart, node_json, replicas_json, spread, taint, toleration


def random_nodes(random, count, **fields):
    def one(name, zone):
        taints = [taint("special")] if random.random() < 0.15 else []
        labels = {"disk": random.choice(["ssd", "hdd"])}
        return node_json(name, random.choice([2, 4, 8]), zone=zone, labels=labels, taints=taints, **fields)

    return [one(f"n{index}", "abc"[index % 3]) for index in range(count)]


def random_pods(random, apps, most_replicas, **fields):
    pods = []
    for app in (f"app{index}" for index in range(apps)):
        rules = random.choice(
            [
                {},
                {},
                {"nodeSelector": {"disk": "ssd"}},
                {"tolerations": [toleration("special")]},
                {"affinity": apart(app, HOSTNAME)},
                {"affinity": apart(f"app{random.randrange(apps)}", HOSTNAME)},
                {"topologySpreadConstraints": [spread(app, ZONE)]},
                {"topologySpreadConstraints": [spread(app, HOSTNAME, hard=False)], "affinity": apart(app, ZONE, 10)},
            ]
        )
        size = {"cpu": f"{random.choice([100, 500, 900, 1500])}m", "memory": f"{random.choice([1, 2, 5])}Gi"}
        pods += replicas_json(random.randint(1, most_replicas), app, **size, **rules, **fields)
    return pods


def running(pods, homes):
    """The pods that have a home, on it."""
    at_home = (pod for pod in pods if pod["metadata"]["name"] in homes)
    return [
        {**pod, "spec": {**pod["spec"], "nodeName": homes[pod["metadata"]["name"]]}, "status": {"phase": "Running"}}
        for pod in at_home
    ]
