"""What a gang's rules mean for a search that places its members one by one. The engine checks the whole afterwards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from berth.engine.arrays import Mask
from berth.engine.placement.gang_spec import GangSpec, Levels, pod_set_of
from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod, PodSet
from berth.moves.needs import largest_first


class _Requirement(NamedTuple):
    """All members of a gang, or of one of its pod sets, must be in one domain of the key."""

    key: str
    row: int | None  # the node of a member that has one, which has chosen the domain for all


def members_needed(pending: Sequence[Pod], cluster: Cluster) -> list[Pod]:
    """The smallest of a gang's pending members that make it whole, with enough of each role. One if it is whole."""
    if not pending[0].gang:
        return [pending[0]]
    spec = GangSpec.of(pending, cluster)
    running = [member.pod for member in cluster.gangs.get(spec.key, {}).values()]
    quorum = spec.quorum.less([*running, *spec.succeeded(cluster, [*running, *pending])])
    smallest_first, needed = sorted(pending, key=largest_first, reverse=True), []
    for member in smallest_first:
        if quorum.is_helped_by(member):
            needed.append(member)
            quorum = quorum.less([member])
    return needed or smallest_first[:1]


def nodes_open_to(members: Sequence[Pod], cluster: Cluster) -> Mask:
    """By the topologies that are required of all of these."""
    nodes = cluster.nodes.all
    for key, row in _requirements(members, cluster):
        topology = cluster.nodes.topology(key)
        nodes = nodes & (topology.labelled if row is None else topology.ids == topology.ids[row])
    return nodes


def domains_for(members: Sequence[Pod], cluster: Cluster) -> list[Mask]:
    """They must all keep to one of these sets of nodes."""
    nodes = nodes_open_to(members, cluster)
    undecided = [key for key, row in _requirements(members, cluster) if row is None]
    if not undecided:
        return [nodes]
    topology = cluster.nodes.topology(undecided[-1])
    return [nodes & (topology.ids == domain) for domain in range(1, topology.size + 1)]


def _requirements(members: Sequence[Pod], cluster: Cluster) -> Iterator[_Requirement]:
    """The gang's, and then their pod set's if they are all in one. The widest level comes first."""
    if not members[0].gang:
        return
    spec, rows = GangSpec.of(members, cluster), cluster.nodes.rows
    required_of: dict[PodSet | None, str] = {None: spec.required_topology}
    shared, *others = set(map(pod_set_of, members))
    if shared and not others:
        required_of[shared] = shared.required
    for pod_set, required in required_of.items():
        if not required:
            continue
        in_scope = (one for one in cluster.gangs.get(spec.key, {}).values() if pod_set in (None, pod_set_of(one.pod)))
        row = next((rows[member.node] for member in in_scope if member.node in rows), None)
        yield from (_Requirement(key, row) for key in Levels.of(required, (), cluster).required)
