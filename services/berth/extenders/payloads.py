"""Kubernetes JSON from the model, for extenders, where the original is not at hand."""

from __future__ import annotations

from typing import Any

from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.quantity import spell


def node_json(node: Node) -> dict[str, Any]:
    allocatable = {resource: spell(resource, amount) for resource, amount in node.allocatable.items()}
    taints = [{"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in node.taints]
    return {
        "metadata": {"name": node.name, "labels": node.labels, "annotations": node.annotations},
        "spec": {"unschedulable": node.cordoned, "taints": taints},
        "status": {"allocatable": allocatable, "capacity": allocatable},
    }


def pod_json(pod: Pod) -> dict[str, Any]:
    asked = {resource: spell(resource, amount) for resource, amount in pod.demand.requests}
    identity = {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid}
    return {
        "metadata": {**identity, "labels": pod.labels, "annotations": pod.annotations},
        "spec": {
            "schedulerName": pod.scheduler_name,
            "priority": pod.priority,
            "nodeName": pod.node_name,
            "containers": [{"name": "all", "resources": {"requests": asked, "limits": asked}}],
            "volumes": [
                {"name": claim.name, "persistentVolumeClaim": {"claimName": claim.name}} for claim in pod.claims
            ],
        },
    }
