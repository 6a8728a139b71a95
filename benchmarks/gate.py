"""`berth check` on a release, as a whole command."""

import json

from benchmarks.commands import run_timed, write_objects
from tests.support.checking import revised
from tests.support.objects import budget_json, node_json, pod_json, spread, workload_json

_REPLICAS = 29  # with the DaemonSet's pod, 30 on each node


def _live(obj, uid):
    obj["metadata"] |= {"uid": uid, "resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    return obj


def _template(number):
    rules = {"topologySpreadConstraints": [spread(f"app{number}", max_skew=3)]} if number % 4 == 0 else {}
    return pod_json("", f"{100 + 50 * (number % 5)}m", "512Mi", **rules)


def _deployment(number):
    return workload_json("Deployment", f"app{number}", _template(number), f"team{number % 100}", replicas=_REPLICAS)


def _agent():
    return workload_json("DaemonSet", "agent", pod_json("", "50m"), "system")


def _cluster(count):
    """So many nodes, and as many Deployments, each with a budget."""
    yield _live(_agent(), "agent")
    for number in range(count):
        yield node_json(f"n{number}", 16, "64Gi", zone="abc"[number % 3], labels={"pool": f"pool{number // 50}"})
        daemon = pod_json(f"agent-{number}", "50m", namespace="system", on=f"n{number}", owner="DaemonSet/agent")
        yield _live(daemon, f"agent-{number}")
        app, namespace = f"app{number}", f"team{number % 100}"
        yield _live(_deployment(number), app)
        yield budget_json(app, 1, namespace)
        for replica in range(_REPLICAS):
            name, node = f"{app}-5d8f-{replica}", f"n{(number * _REPLICAS + replica) % count}"
            labels = {"app": app, "pod-template-hash": "5d8f"}
            pod = pod_json(name, namespace=namespace, labels=labels, on=node, owner=f"{app}-5d8f")
            pod["spec"] |= _template(number)["spec"]
            yield _live(pod, name)


def check(folder):
    releases = {"20 Deployments": [revised(_deployment(number), "400m") for number in range(20)]}
    releases["20 Deployments and a DaemonSet"] = [*releases["20 Deployments"], revised(_agent())]
    for count, runs in ((50, 5), (5000, 3)):
        run_timed(folder, ["snapshot", "-f", write_objects(folder, _cluster(count))])
        snapshot = (folder / "answer.json").rename(folder / "snapshot.json")
        cases = {name: ["-f", folder / f"{number}.json"] for number, name in enumerate(releases)}
        for name, (_, path) in cases.items():
            path.write_text(json.dumps(releases[name]))
        for source in (folder / "input.json", snapshot):
            for name, flags in (cases | {"--roll of 50 nodes": ["--roll", "pool=pool0", "--surge", "1"]}).items():
                answer, seconds, cpu, _ = run_timed(folder, ["check", "-f", source, *flags, "-o", "json"], runs)
                assert answer["verdict"] == "pass"
                yield {
                    "nodes": count,
                    "from": source.name,
                    "of": name,
                    "seconds": round(seconds, 2),
                    "cpu": round(cpu, 2),
                }
