"""A plain, slow check of placed pods against their hard rules, which shares no logic with the engine."""

from collections import Counter


def broken_rules(nodes, placed, spread=True):
    """`placed` is pairs of a pod and a node's name. Spread is judged at the end, so it must have begun level."""
    by_name = {node.name: node for node in nodes}
    placed = [(pod, by_name[name]) for pod, name in placed if name in by_name]
    used = Counter()
    for pod, node in placed:
        for resource, amount in (*pod.demand.requests, ("pods", 1)):
            used[node.name, resource] += amount
        yield from unwelcome(pod, node)
        yield from too_near(pod, node, placed)
    yield from (
        f"{name} is overbooked on {what}"
        for (name, what), total in used.items()
        if total > by_name[name].allocatable.get(what, 0)
    )
    for pod in {pod.shape: pod for pod, _ in placed}.values() if spread else ():
        for rule in (rule for rule in pod.shape.spread if rule.hard):
            counts = {
                node.labels[rule.topology_key]: 0 for node in nodes if pod.shape.node_selector.matches(node.labels)
            }
            for other, node in placed:
                if rule.selector.matches(other.labels):
                    counts[node.labels[rule.topology_key]] += 1
            if max(counts.values()) - (min(counts.values()) if len(counts) >= rule.min_domains else 0) > rule.max_skew:
                yield f"{pod.name} is skewed: {counts}"


def unwelcome(pod, node):
    if not pod.shape.node_selector.matches(node.labels):
        yield f"{pod.name} does not select {node.name}"
    if any(taint.effect == "NoSchedule" and not pod.shape.tolerates(taint) for taint in node.taints):
        yield f"{pod.name} does not tolerate {node.name}"


def too_near(pod, node, placed):
    for term in pod.shape.anti_affinity:
        for other, home in placed:
            together = home.labels.get(term.topology_key) == node.labels.get(term.topology_key)
            if other.uid != pod.uid and together and term.pods.labels.matches(other.labels):
                yield f"{pod.name} shares a {term.topology_key} with {other.name}"
