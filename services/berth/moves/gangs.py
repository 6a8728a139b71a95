"""What a gang's rules mean for a search that places its members one by one. The engine checks the whole afterwards."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from berth.engine.arrays import Mask
from berth.engine.placement.gang_levels import DomainNumbers, each_domain
from berth.engine.placement.gang_spec import GangSpec, pod_set_of
from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod
from berth.moves.needs import largest_first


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
    return _required_domains(members, cluster) != 0 if members[0].gang else cluster.nodes.all


def domains_for(members: Sequence[Pod], cluster: Cluster) -> list[Mask]:
    """They must all keep to one of these sets of nodes."""
    return list(each_domain(_required_domains(members, cluster))) if members[0].gang else [cluster.nodes.all]


def _required_domains(members: Sequence[Pod], cluster: Cluster) -> DomainNumbers:
    """The gang's, or their pod set's within those if they are all in one."""
    spec = GangSpec.of(members, cluster)
    of_gang = spec.required_domains(None, cluster)
    shared, *others = set(map(pod_set_of, members))
    if not shared or others:
        return of_gang
    of_pod_set = spec.required_domains(shared, cluster)
    return np.where((of_gang != 0) & (of_pod_set != 0), of_gang * len(cluster.nodes) + of_pod_set, 0)
