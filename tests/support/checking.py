"""Asking about a change to a cluster."""

import copy
import json

from berth.manifests.assembly import assemble
from berth.manifests.reader import Reader
from berth.manifests.saving import extras_to_save
from berth.manifests.snapshot import write_snapshot
from berth.model.config import parse_config
from tests.support.asking import NOW, answer, config_json, read
from tests.support.objects import node_json, pod_json, workload_json


def read_change(cluster, change):
    """As `berth check` reads them. `cluster` is a list of objects, or a snapshot."""
    reader = read(cluster)
    reader.begin_change()
    if change is not None:
        reader.read(json.dumps(change).encode(), "the change")
    return reader


def about(verb, cluster, change=None, config=None, **request):
    return answer(verb, read_change(cluster, change), parse_config(config or config_json()), at=NOW, **request)


def check(cluster, change=None, **request):
    return about("check", cluster, change, **request)


def verdict(cluster, change=None, **request):
    return check(cluster, change, **request)["verdict"]


def findings(cluster, change=None, **request):
    """The kind of each, by its object."""
    return {finding["object"]: finding["kind"] for finding in check(cluster, change, **request)["findings"]}


def snapshot_of(objects, *, live=False):
    """What `berth snapshot` prints for a file with these objects, or for a `live` cluster."""
    reader = Reader()
    reader.read(json.dumps(objects).encode(), "input", existing=live)
    extras, given = extras_to_save(reader), assemble(reader)
    return write_snapshot([*given.objects, *given.pods, *given.made], NOW, extras)


def nodes(names, cpu=4, **fields):
    return [node_json(name, cpu, **{"labels": {"pool": "main"}, **fields}) for name in names]


def running(kind, name, on, template=None, **spec):
    """The workload, and then its pods, one on each node in `on`. A pod is pending where that has None."""
    template = template or pod_json("", 1)
    workload = workload_json(kind, name, template, **({} if kind == "DaemonSet" else {"replicas": len(on)}) | spec)
    pods = []
    for index, node in enumerate(on):
        owner = name if kind == "Deployment" else f"{kind}/{name}"
        pod = pod_json(
            f"{name}-{index}", on=node, owner=owner, labels=workload["spec"]["template"]["metadata"]["labels"]
        )
        pod["spec"] |= copy.deepcopy(template["spec"])
        pods.append(pod)
    return [workload, *pods]


def revised(workload, cpu=None, **spec):
    """With another image, and perhaps another request."""
    new = copy.deepcopy(workload)
    container = new["spec"]["template"]["spec"]["containers"][0]
    container["image"] = "registry.example/app:2"
    if cpu:
        container["resources"]["requests"]["cpu"] = str(cpu)
    new["spec"] |= spec
    return new


def resized(workload, replicas):
    return workload | {"spec": workload["spec"] | {"replicas": replicas}}


def pace(surge, unavailable):
    return {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}


def unready(pod):
    return pod | {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}}
