"""Whether a pod fits a node, in plain code that shares nothing with the engine.

`residents` are pairs of a pod and the name of its node, and `nodes` are by name.
"""

from tests.support.audit import too_near, unwelcome


def residents_of(log):
    bound = [(pod, pod.node_name) for pod in log.pods.values() if pod.node_name]
    return bound + [(log.pods[uid], assumption.node) for uid, assumption in log.assumptions.items()]


def objections(pod, node, residents, nodes):
    yield from unwelcome(pod, node)
    yield from overbooking(pod, node, residents)
    located = [(other, nodes[name]) for other, name in residents if name in nodes]
    yield from too_near(pod, node, located)
    for other, its_node in located:
        yield from too_near(other, its_node, [(pod, node)])


def overbooking(pod, node, residents):
    for resource, amount in pod.demand.requests:
        used = sum(other.demand.of(resource) for other, name in residents if name == node.name)
        if used + amount > node.allocatable[resource]:
            yield f"{node.name} is overbooked by {pod.name}"


def reaches(node, volume):
    """Every volume here is on one node."""
    return node.name in volume.node_terms[0].labels[0].values


def same_gang(pod, other):
    return bool(pod.gang and other.gang) and (pod.namespace, pod.gang.name) == (other.namespace, other.gang.name)


def claim_keys(pod):
    return [f"{pod.namespace}/{claim.name}" for claim in pod.claims]
