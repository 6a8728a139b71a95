"""Node groups that cannot be planned with.

One that the user gave in a file is bad input. One that is in a cluster is set aside with a warning, so that it does not
stop the planning for the others.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from msgspec.structs import replace

from berth.estimator.pools import Pool
from berth.model.errors import BadInput
from berth.model.groups import NodeGroup
from berth.model.limits import MAX_COMING_NODES, MAX_NODE_GROUPS


def _title(group: NodeGroup) -> str:
    return f"MachineDeployment {group.key}" if group.selector is None else f"NodeGroup {group.name}"


class Vetting:
    def __init__(self, names_from_files: Collection[str] = ()) -> None:
        self._names_from_files = names_from_files
        self.set_aside: list[str] = []  # which groups, and why

    def reject(self, group: NodeGroup, problem: str) -> None:
        if group.name in self._names_from_files:
            raise BadInput(problem, _title(group))
        self.set_aside.append(f"{_title(group)} is left out: {problem}")

    def few_enough(self, groups: list[NodeGroup]) -> list[NodeGroup]:
        """The namespace with the most groups loses some first."""
        counts: defaultdict[str, int] = defaultdict(int)
        ranks = {}
        for group in groups:
            ranks[group.key] = counts[group.namespace]
            counts[group.namespace] += 1
        surplus = sorted(groups, key=lambda group: ranks[group.key])[MAX_NODE_GROUPS:]
        if surplus:
            problem = f"there are {len(groups):,} node groups, and the limit is {MAX_NODE_GROUPS:,}"
            if self._names_from_files:
                raise BadInput(problem)
            self.set_aside.append(f"{len(surplus):,} groups, such as {_title(surplus[0])}, are left out: {problem}")
        left_out = {group.key for group in surplus}
        return [group for group in groups if group.key not in left_out]

    def apart(self, pools: list[Pool]) -> list[Pool]:
        """No node may belong to two groups. The group that overlaps with the most others goes first."""
        overlaps = _overlaps(pools)
        for pool, others in overlaps.items():
            if pool.name in self._names_from_files:
                raise BadInput(next(iter(others.values())))
        left_out = set()
        for pool in sorted(overlaps, key=lambda pool: (-len(overlaps[pool]), len(pool.members), pool.group.key)):
            if problem := next((why for other, why in overlaps[pool].items() if other not in left_out), None):
                self.reject(pool.group, problem)
                left_out.add(pool)
        return [pool for pool in pools if pool not in left_out]

    def bound_coming_nodes(self, pools: list[Pool]) -> None:
        """The groups with the largest orders count as failed, until the rest are within the limit."""
        total = sum(pool.coming for pool in pools)
        for pool in sorted(pools, key=lambda pool: -pool.coming):
            if total <= MAX_COMING_NODES:
                return
            field = "spec.replicas" if pool.group.selector is None else "status.targetSize"
            problem = (
                f"{field}: with {pool.group.target_size}, {total:,} nodes are on their way, "
                f"and the limit for all groups together is {MAX_COMING_NODES:,}"
            )
            self.reject(pool.group, problem)
            total -= pool.coming
            pool.group = replace(pool.group, failure=problem)


def _overlaps(pools: list[Pool]) -> dict[Pool, dict[Pool, str]]:
    """For each pool that has any: the others that it overlaps with, and how."""
    overlaps: defaultdict[Pool, dict[Pool, str]] = defaultdict(dict)

    def note(pool: Pool, other: Pool, how: str) -> None:
        overlaps[pool][other] = overlaps[other][pool] = f"{how}: their selectors overlap"

    owners: dict[str, Pool] = {}
    for pool in pools:
        for other in pools:
            if other is not pool and (other.name == pool.name or other.group.owns(pool.template)):
                note(pool, other, f'a new node of group "{pool.name}" would also belong to "{other.name}"')
        for node in pool.members:
            other = owners.setdefault(node.name, pool)
            if other is not pool and other not in overlaps[pool]:
                note(pool, other, f'node "{node.name}" is in the groups "{other.name}" and "{pool.name}"')
    return dict(overlaps)
