"""Queues, PodGroups and their members, for tests of statuses."""

from tests.support.objects import pod_json, resource

VOLCANO = "scheduling.volcano.sh/v1beta1"
SCHEDULER_PLUGINS = "scheduling.x-k8s.io/v1alpha1"
KUBERNETES = "scheduling.k8s.io/v1beta1"


def member_of(group, api_version, scheduler="berth"):
    """Keywords for `pod_json`."""
    if api_version == VOLCANO:
        membership = {"annotations": {"scheduling.k8s.io/group-name": group}}
    elif api_version == SCHEDULER_PLUGINS:
        membership = {"labels": {"scheduling.x-k8s.io/pod-group": group}}
    else:
        membership = {"schedulingGroup": {"podGroupName": group}}
    return {"schedulerName": scheduler, **membership}


def volcano_job(name, scheduler):
    task = {"name": "worker", "replicas": 2, "template": {"spec": pod_json("")["spec"]}}
    return resource("batch.volcano.sh/v1alpha1", "Job", name, spec={"schedulerName": scheduler, "tasks": [task]})


def conditions_in(status):
    return {condition["type"]: condition["status"] for condition in status.get("conditions", ())}
