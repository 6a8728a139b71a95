"""Random teams that share one resource, and the rules between them, worked out without the scheduler's accounts."""

from itertools import combinations

from berth.model.queues import QUEUE_LABEL, FairQueue

DEPARTMENTS = {"a": "one", "b": "one", "c": "two", "d": "two", "e": ""}


class Teams:
    def __init__(self, random, resource, unit, units):
        """The cluster has so many `units`, and the guarantees come to no more."""
        self.resource, self.guaranteed, self.quota = resource, {}, {}
        cuts = sorted(random.randint(0, units) for _ in DEPARTMENTS)
        for team, low, high in zip(DEPARTMENTS, [0, *cuts], cuts, strict=False):
            self.guaranteed[team] = (high - low) * unit
        for department in "one", "two":
            self.guaranteed[department] = sum(self.guaranteed[team] for team in self.teams_in(department))
        for name, guaranteed in self.guaranteed.items():
            if random.random() < 0.4:
                self.quota[name] = guaranteed + random.choice([0, 0, 2, 5]) * unit

    def queues(self):
        return [
            FairQueue(
                name=name,
                parent=DEPARTMENTS.get(name, ""),
                guaranteed={self.resource: guaranteed},
                quota={self.resource: self.quota[name]} if name in self.quota else {},
            )
            for name, guaranteed in self.guaranteed.items()
        ]

    def teams_in(self, name):
        return [team for team, department in DEPARTMENTS.items() if name in (team, department)]

    def queues_of(self, pod):
        return {pod.labels[QUEUE_LABEL], DEPARTMENTS[pod.labels[QUEUE_LABEL]]} - {""}

    def total(self, pods, name=None):
        return sum(pod.demand.of(self.resource) for pod in pods if name is None or name in self.queues_of(pod))

    def above_quota(self, pods):
        return [name for name, quota in self.quota.items() if self.total(pods, name) > quota]

    def pushed_below(self, running, victims, preemptor):
        """The queues, other than the preemptor's, that the victims' going would leave below their guarantee."""
        losing = {name for victim in victims for name in self.queues_of(victim)} - self.queues_of(preemptor)
        staying = [pod for pod in running if pod not in victims]
        return [name for name in losing if self.total(staying, name) < self.guaranteed[name]]

    def could_reclaim(self, pod, running, capacities):
        """Whether its team's guarantee covers it, and some single pods of other teams on one node could make way."""
        team = pod.labels[QUEUE_LABEL]
        if self.total([*running, pod], team) > self.guaranteed[team]:
            return False
        for node, capacity in capacities.items():
            on_node = [other for other in running if other.node_name == node]
            theirs = [other for other in on_node if not other.gang and other.labels[QUEUE_LABEL] != team]
            for victims in (some for count in range(len(theirs) + 1) for some in combinations(theirs, count)):
                fits = self.total([*on_node, pod]) - self.total(victims) <= capacity
                after = [pod, *(other for other in running if other not in victims)]
                if fits and not self.above_quota(after) and not self.pushed_below(running, victims, pod):
                    return True
        return False
