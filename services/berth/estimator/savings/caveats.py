"""What the reader of a plan must know before trusting its figures: the answer's warnings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from berth.engine.state.cluster import Cluster
from berth.estimator.limits import limits_of, remaining
from berth.estimator.pools import Pool
from berth.estimator.savings.plan import Bounds, SavingsPlan
from berth.estimator.survey import uncounted_node_claims
from berth.model.errors import suggestion
from berth.model.node import Node
from berth.model.node_pools import NodePool
from berth.model.well_known import ARCH, capacity_type_of, is_virtual
from berth.questions.savings_answer import HOURS_IN_A_MONTH


def about_the_input(
    cluster: Cluster, pools: Sequence[Pool], bounds: Bounds, prices: Mapping[str, float]
) -> Iterator[str]:
    nodes = sorted(cluster.nodes, key=lambda node: node.name)
    if nodes and not cluster.residents:
        yield "the input has no pod, so every node counts as empty: add the pods of all namespaces"
    if coming := sum(pool.coming for pool in pools):
        yield f"{coming} node(s) on their way are in neither the prices nor the plan"
    yield from uncounted_node_claims(cluster)
    if virtual := [node.name for node in nodes if is_virtual(node) and not prices[node.name]]:
        yield f"the prices leave out {len(virtual):,} virtual node(s), such as {virtual[0]}"
    if outside := sorted(name for name in bounds.keep if prices[name]):
        monthly = HOURS_IN_A_MONTH * sum(prices[name] for name in outside)
        yield (
            f"{len(outside):,} node(s) for {monthly:,.0f} a month, such as {outside[0]}, stay because they are in no "
            "node group or NodePool: to plan for them too, add a NodeGroup that selects them"
        )
    offered = {resource for node in (*nodes, *(pool.template for pool in pools)) for resource in node.allocatable}
    for resource in sorted(bounds.limits.keys() - offered):
        yield f"the limit of {resource} bounds nothing, since no node has any{suggestion(resource, offered)}"
    for limit, left in remaining(limits_of(cluster.objects(NodePool).values(), bounds.limits), nodes).items():
        taken = [amount for pool in pools if pool.headroom and (amount := limit.taken_by(pool.template))]
        if taken and min(taken) > left:
            whose = f"NodePool {limit.node_pool}" if limit.node_pool else "the cluster"
            yield f"{whose} is at its limit of {limit.resource}, so a node can be replaced only once others have gone"


def about_the_moves(cluster: Cluster, plan: SavingsPlan) -> Iterator[str]:
    """Those that the pods' rules allow, and that their owners may not expect."""
    nodes = {node.name: node for node in cluster.nodes}
    nodes |= {added.name: added.pool.template for step in plan.steps for added in step.add}

    def moved(matters: Callable[[Node, Node], bool]) -> str:
        moves = (move for step in plan.steps for move in step.moves)
        pods = [move.pod.key for move in moves if matters(nodes[move.source], nodes[move.target])]
        return f"{len(pods):,} pod(s), such as {pods[0]}," if pods else ""

    if which := moved(_changes_architecture):
        yield f"{which} move to another architecture: if an image does not run there, have its pods select {ARCH}"
    if which := moved(lambda source, target: _is_spot(target) and not _is_spot(source)):
        yield f"{which} move onto spot nodes, which the provider can take back at any time"


def _is_spot(node: Node) -> bool:
    return capacity_type_of(node) == "spot"


def _changes_architecture(source: Node, target: Node) -> bool:
    return len({source.labels.get(ARCH), target.labels.get(ARCH)} - {None}) == 2
