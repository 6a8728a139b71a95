"""Finding the pod that a question names."""

from __future__ import annotations

import bisect

from berth.model.errors import BadInput, NotFound, suggestion
from berth.model.pod import Pod
from berth.questions.world import World


def find_pod(world: World, name: str) -> Pod:
    key = name if "/" in name else f"default/{name}"
    pods = {
        pod.key: pod
        for pod in (
            *world.input.pods,
            *world.input.made,
            *(pod for rollout in world.input.rollouts for pod in rollout.new),
        )
    }
    if key not in pods:
        ordered = sorted(pods)  # comparing with every pod of a large cluster would take seconds
        near = ordered[max(0, (at := bisect.bisect(ordered, key)) - 1000) : at + 1000]
        raise NotFound(f'there is no pod "{key}"{suggestion(key, near)}')
    return pods[key]


def find_sample(world: World, name: str) -> tuple[str, Pod]:
    """By KIND/NAMESPACE/NAME, KIND/NAME or NAMESPACE/POD. Without a name: the one workload or pending pod there is."""
    samples = world.input.samples
    if not name:
        choices = samples or {pod.key: pod for pod in world.pending}
        if len(choices) != 1:
            raise BadInput(f"say which of {len(choices)} workloads or pending pods, as in deployment/default/web")
        return next(iter(choices.items()))
    kind, _, rest = name.partition("/")
    key = f"{kind.lower()}/{rest if '/' in rest else f'default/{rest}'}"
    if key in samples:
        return key, samples[key]
    if "/" in rest:
        raise NotFound(f'there is no workload "{key}"{suggestion(key, samples)}')
    pod = find_pod(world, name)
    return pod.key, pod
