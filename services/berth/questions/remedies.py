"""Small changes that would let a pod run. Each is only a guess until the engine has confirmed it.

Only live nodes count. Single changes are tried first, and several together only if none of those is enough. For a
member of a gang that lacks capacity, a change is made to every pending member, and the gang must then be placed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from berth.engine.arrays import Floats, Mask
from berth.engine.placement.options import Options
from berth.model.decision import ExtenderResults, Unschedulable
from berth.model.node import CORDON, Node, Taint
from berth.model.pod import PODS, Pod
from berth.model.reservation import Reservation
from berth.questions.answers import PlannedMove, Remedy
from berth.questions.nearest import shortage, untolerated
from berth.questions.node_health import is_condition_taint, live_nodes
from berth.questions.remedy_changes import Change, asking, cutting, dropped_rules, milder_spread, together, tolerating
from berth.questions.world import World

_MOST_TAINT_SETS = 5
_MOST_NAMED_NODES = 3
_MOST_TRIED_NODES = 20
_MOST_NAMED_MOVES = 4
_MOST_PODS_TO_SEARCH_ALL = 5000
_PODS_IN_A_QUICK_SEARCH, _STEPS_IN_A_QUICK_SEARCH = 600, 200


class Remedies:
    def __init__(
        self, world: World, pod: Pod, gang: Sequence[Pod], node: str, extender_results: Mapping[str, ExtenderResults]
    ) -> None:
        """With a node, only the changes that would make that one feasible."""
        self._world, self._pod, self._extender_results = world, pod, extender_results
        self._gang = gang if pod.gang and not node else ()
        self._nodes = nodes = world.cluster.nodes
        self._wanted = live_nodes(nodes) & (nodes.named([node]) if node else nodes.all)

    def find(self) -> list[Remedy]:
        """Raises PluginFailed."""
        if not self._wanted.any() or self._fits(self._pod):
            return []
        found = [
            *self._cuts(),
            *self._confirmed(map(tolerating, self._blocking_taints(self._pod))),
            *self._looser_rules(),
            *self._uncordoning(),
            *self._without_reservations(),
        ]
        return found or self._several_changes()

    def moves(self, pending: Sequence[Pod], *, served: bool) -> list[Remedy]:
        """Moving other pods, as the rebalancer's MakeRoomForPending would. `pending` is the pod, or its gang."""
        from berth.questions.moving import Mover, planned_moves  # only a pod that fits nowhere needs the search

        world = self._world
        sources = self._nearest_of_many() if served else None
        mover = (
            Mover(world, served=served)
            if sources is None
            else Mover(world, served=True, steps=_STEPS_IN_A_QUICK_SEARCH, sources=sources)
        )
        with world.cluster.what_if():
            found = mover.moves_for(pending, self._wanted)
        if sources is not None and mover.has_searched and not found:
            world.warnings.append(
                f"moves were looked for only from the {sources.sum()} nearest node(s); "
                "`berth rebalance` with MakeRoomForPending looks at all"
            )
        for helped in found:
            if any(placed.pod.uid == self._pod.uid for placed in helped.placed) or len(found) == 1:
                moves = planned_moves(helped)
                named = sorted(moves, key=lambda move: move.source == move.target)[:_MOST_NAMED_MOVES]
                words = [f"{move.pod} {_way_of(move)}" for move in named]
                words += [f"{len(moves) - len(words)} more pod(s)"] if len(moves) > len(words) else []
                return [Remedy(f"moving {' and '.join(words)}", len({placed.node for placed in helped.placed}), moves)]
        return []

    def _nearest_of_many(self) -> Mask | None:
        """A running berth answers at once, so in a large cluster it does not look at every pod that could move."""
        cluster = self._world.cluster
        if len(cluster.residents) <= _MOST_PODS_TO_SEARCH_ALL:
            return None
        suitable = self._wanted & self._world.engine.placer(self._world.now).nodes_for_shape(self._pod)
        rows = np.flatnonzero(suitable)
        rows = rows[np.argsort(shortage(self._pod, cluster)[rows], kind="stable")]
        pods = np.cumsum(cluster.usage.of(PODS)[1][rows])
        sources = ~self._nodes.all
        sources[rows[: np.searchsorted(pods, _PODS_IN_A_QUICK_SEARCH) + 1]] = True
        return sources

    def _open_to(self, pod: Pod) -> Mask:
        evaluation = self._world.engine.evaluate(pod, self._world.now, self._extender_results.get(pod.uid))
        return evaluation.feasible & self._wanted

    def _fits(self, pod: Pod, gang: Sequence[Pod] | None = None) -> int:
        count = int(np.count_nonzero(self._open_to(pod)))
        gang = self._gang if gang is None else gang
        if not (count and gang):
            return count
        among = {"node(s) were dead": self._wanted}
        options = Options(among=among, extender_results=self._extender_results, preempt=False, victims_leave=True)
        with self._world.cluster.what_if():
            decisions = self._world.engine.plan(gang, self._world.now, options)
        refused = any(isinstance(decision, Unschedulable) and decision.pod.uid == pod.uid for decision in decisions)
        return 0 if refused else count

    def _confirmed(self, changes: Iterable[Change]) -> Iterator[Remedy]:
        for change in changes:
            if fits := self._fits(change.apply(self._pod), [change.apply(member) for member in self._gang]):
                yield Remedy(change.words, fits)

    def _free(self, resource: str) -> Floats:
        """On each node, as far as the pod asks for it."""
        allocatable, used = self._world.cluster.usage.of(resource)
        return np.clip(allocatable - used, 0, float(self._pod.demand.of(resource)))

    def _cuts(self) -> list[Remedy]:
        """For each resource, the least cut that fits somewhere; or else the least cut in all of them together."""
        resources = [name for name, _ in self._pod.demand.requests]
        found = [remedy for name in resources if (remedy := self._least_cut([name]))]
        if not found and len(resources) > 1 and (remedy := self._least_cut(resources)):
            return [remedy]
        return found

    def _least_cut(self, resources: list[str]) -> Remedy | None:
        rows = self._nearest_rows(self._open_to(asking(dict.fromkeys(resources, 0), self._pod)), resources)
        changes = (together(cuts) for row in rows if (cuts := self._cuts_for(row, resources)))
        return next(self._confirmed(changes), None)

    def _nearest_rows(self, among: Mask, resources: list[str]) -> list[int]:
        """Those that have the largest part of what the pod asks for, one for each such part."""
        rows = np.flatnonzero(among)
        shares = sum((self._free(name)[rows] / self._pod.demand.of(name) for name in resources), np.zeros(len(rows)))
        _, firsts = np.unique(-shares, return_index=True)
        nearest: list[int] = rows[firsts[:_MOST_TRIED_NODES]].tolist()
        return nearest

    def _cuts_for(self, row: int, resources: list[str]) -> list[Change]:
        cuts = (cutting(self._pod, name, int(self._free(name)[row])) for name in resources)
        return [cut for cut in cuts if cut]

    def _untolerated(self, node: Node) -> tuple[Taint, ...]:
        """Equal for nodes that have the same ones in any order."""
        return tuple(sorted(set(untolerated(self._pod, node)), key=repr))

    def _tolerating_all(self) -> Change:
        """But for the taints that tell of a node's condition."""
        return tolerating(taint for taint in self._nodes.taints if not is_condition_taint(taint))

    def _blocking_taints(self, pod: Pod) -> list[tuple[Taint, ...]]:
        """The sets of taints that alone keep the pod off some nodes, the commonest first."""
        rows = np.flatnonzero(self._open_to(self._tolerating_all().apply(pod.without_spread_or_affinity())))
        counts = Counter(self._untolerated(self._nodes.in_rows[row]) for row in rows.tolist())
        return [taints for taints, _ in counts.most_common() if taints][:_MOST_TAINT_SETS]

    def _looser_rules(self) -> Iterator[Remedy]:
        for rule in self._pod.shape.spread:
            for alternatives in milder_spread(rule) if rule.hard else ():
                if mildest := next(self._confirmed(alternatives), None):
                    yield mildest
        yield from self._confirmed(dropped_rules(self._pod))

    def _uncordoning(self) -> Iterator[Remedy]:
        """It names the nodes, unless it means every cordoned one."""
        nodes = self._nodes
        cordoned = nodes.names_of(nodes.cordoned)
        with self._world.cluster.what_if():
            self._uncordon(nodes.names_of(nodes.cordoned & self._wanted))
            opened = set(nodes.names_of(self._open_to(self._pod))) if cordoned else set()
        helpful = [name for name in cordoned if name in opened]
        if not helpful:
            return
        named = [] if helpful == cordoned else helpful[:_MOST_NAMED_NODES]
        with self._world.cluster.what_if():
            self._uncordon(named or cordoned)
            fits = self._fits(self._pod)
        if fits:
            yield Remedy(f"uncordoning {', '.join(named)}".strip(), fits)

    def _uncordon(self, names: list[str]) -> None:
        for node in [self._nodes.in_rows[self._nodes.rows[name]] for name in names]:
            taints = tuple(taint for taint in node.taints if taint != CORDON)
            self._world.cluster.apply(replace(node, cordoned=False, taints=taints))

    def _without_reservations(self) -> Iterator[Remedy]:
        cluster = self._world.cluster
        with cluster.what_if():
            for name in list(cluster.reservations):
                cluster.delete(Reservation, name)
            fits = self._fits(self._pod)
        if fits:
            yield Remedy("the end of other pods' reservations", fits)

    def _several_changes(self) -> list[Remedy]:
        """Of the nodes that would take the pod without any rule or request, the one that needs the fewest changes."""
        resources, rules = [name for name, _ in self._pod.demand.requests], list(dropped_rules(self._pod))
        undemanding = together([*rules, self._tolerating_all()]).apply(asking(dict.fromkeys(resources, 0), self._pod))
        best: tuple[int, Remedy] | None = None
        for row in self._nearest_rows(self._open_to(undemanding), resources):
            taints = self._untolerated(self._nodes.in_rows[row])
            needed = [*self._cuts_for(row, resources), *([tolerating(taints)] if taints else []), *rules]
            for change in reversed(needed.copy()):
                others = [other for other in needed if other is not change]
                if self._open_to(together(others).apply(self._pod))[row]:
                    needed = others
            is_shorter = needed and (best is None or len(needed) < best[0])
            if is_shorter and (remedy := next(self._confirmed([together(needed)]), None)):
                best = len(needed), remedy
        return [best[1]] if best else []


def _way_of(move: PlannedMove) -> str:
    return f"within {move.source}" if move.source == move.target else f"from {move.source} to {move.target}"
