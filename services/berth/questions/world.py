"""The cluster that a question is about, loaded into an engine."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.engine.placement.options import Options
from berth.engine.placement.unfenced import hold_capacity
from berth.engine.state.queue_status import queue_warnings
from berth.manifests.assembly import assemble
from berth.manifests.reader import Reader
from berth.model.config import Config
from berth.model.decision import Decision, ExtenderResults, Placed
from berth.model.failed_members import kept_places
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.model.resource_claims import ResourceClaim
from berth.plugins.catalogue import plugin_class
from berth.plugins.registry import Lookup, build_engine
from berth.questions.pod_directory import PodDirectory
from berth.questions.scope import Scope

_MOST_NAMED = 3


class Loaded(NamedTuple):
    """A cluster that is in an engine already. `berth.questions.warm` says what the reader has of it."""

    engine: Engine
    bound: PodDirectory
    keys: Mapping[str, Collection[str]]  # by kind


class World:
    def __init__(
        self,
        reader: Reader,
        config: Config,
        *,
        at: float = 0.0,
        call_extenders: bool = False,
        lookup: Lookup = plugin_class,
        loaded: Loaded | None = None,
    ) -> None:
        """With `loaded`, `input` has only part of the cluster. The whole is in `cluster`, `pods` and `has`."""
        self._loaded = loaded
        self.reader, self.config, self.call_extenders = reader, config, call_extenders
        self.scope = Scope()  # what the answer reports on
        self.now = at or reader.taken_at or time.time()
        self.input = given = assemble(reader)
        self.engine = loaded.engine if loaded else build_engine(config, lookup)
        self.cluster = self.engine.cluster.load(given.objects)
        # Where no pod names berth, the question is what berth would do as the cluster's only scheduler.
        adoption, our_names = self.engine.adoption, self.engine.profiles.by_name
        adoption.every_pod_is_ours = adoption.is_needed and not any(
            pod.scheduler_name in our_names for pod in given.pods
        )
        self.written_pending: list[Pod] = []  # without those that workloads stand for
        others: list[Pod] = []
        for pod in given.pods:
            (self.written_pending if pod.pending else others).append(pod)
        self.pending = self.written_pending + given.made
        self.cluster.load_pods(self._not_loaded(others))
        places = kept_places(others, self.now, self.cluster.objects(ResourceClaim))
        self.cluster.load(place for place in places if place.key not in self.cluster.reservations)
        self.warnings = [*self.engine.profiles.warnings, *given.warnings, *adoption.failures.values()]
        self.warnings += [
            f"plugin {plugin} defines no adopt, so it counts nothing for other schedulers' pods, such as {key}"
            for plugin, key in adoption.passed_over.items()
        ]
        if lost := sorted(self.cluster.usage.loads.filed().keys() - self.cluster.nodes.rows.keys()):
            self.warnings.append(f"pods are bound to {len(lost)} node(s) that the input lacks, such as {lost[0]}")
        self.not_understood = list(given.not_understood)  # those of the warnings that leave a verdict open
        if unseen := [pod.key for pod in others if pod.resource_claims and self._lacks_a_claim(pod)]:
            doubt = f"{len(unseen):,} bound pod(s), such as {unseen[0]}, use a ResourceClaim that the input lacks"
            self.not_understood.append(f"{doubt}, so their devices look free")
            self.warnings.append(self.not_understood[-1])
        if unfenced := [pod for pod in self.pending if pod.unfenced]:
            held = hold_capacity(self.cluster, self.engine.profiles, unfenced)
            effect = "capacity is held for them wherever they fit" if held else "berth places no pod until they are"
            self.warnings.append(f"{len(unfenced)} pod(s), such as {unfenced[0].key}, are not fenced: {effect}")
        for name, reservation in list(self.cluster.reservations.items()):
            if reservation.node not in self.cluster.nodes.rows:
                self.cluster.delete(Reservation, name)
        if not call_extenders:
            asked = [
                extender
                for extender in config.extenders
                if extender.filter_verb or extender.prioritize_verb or extender.preempt_verb
            ]
            self.warnings += [f"{len(asked)} extender(s) were not asked: use --call-extenders"] if asked else []

    def _not_loaded(self, pods: list[Pod]) -> list[Pod]:
        loaded = self._loaded
        return [pod for pod in pods if loaded.bound.get(pod.key) is not pod] if loaded else pods

    @cached_property
    def pods(self) -> PodDirectory:
        """Those of the input, and those that its workloads stand for."""
        directory = self._loaded.bound if self._loaded else PodDirectory()
        for pod in self._not_loaded(self._given_pods()):
            directory.add(pod)
        return directory

    def pods_in(self, namespace: str) -> list[Pod]:
        """Of `pods`, in the order of the input."""
        if self._loaded:
            return sorted(self.pods.in_namespace(namespace), key=attrgetter("created", "name"))
        return [pod for pod in self._given_pods() if pod.namespace == namespace]

    def pods_in_scope(self) -> Iterator[Pod]:
        pods = self.pods.in_namespace(self.scope.only_namespace) if self._loaded else self._given_pods()
        return filter(self.scope.includes, pods)

    def _given_pods(self) -> list[Pod]:
        return [*self.input.pods, *self.input.made, *self.input.rolled_out]

    def has(self, kind: str, key: str) -> bool:
        """Whether such an object was given."""
        return key in self.reader.found.get(kind, ()) or bool(self._loaded and key in self._loaded.keys.get(kind, ()))

    def _lacks_a_claim(self, pod: Pod) -> bool:
        claims = self.cluster.objects(ResourceClaim)
        keys = (f"{pod.namespace}/{entry.claim}" for entry in pod.resource_claims if entry.claim)
        return not pod.finished and any(key not in claims for key in keys)

    def hold_nominations(self) -> None:
        """Reserve each pod's nominatedNodeName for it, if evicting pods of lower priority would let it run there."""
        for pod in filter(attrgetter("nominated_node"), self.pending):
            nominated = pod.nominated_node in self.cluster.nodes.rows and pod.uid not in self.cluster.reservations
            if nominated and isinstance(trial := self._try_nomination(pod), Placed):
                reservation = Reservation.of("preemption", pod, trial.node, self.now, allocations=trial.allocations)
                self.engine.reservations.add(reservation)

    def _try_nomination(self, pod: Pod) -> Decision:
        options = Options(hints={pod.uid: pod.nominated_node}, only_hints=True)
        with self.cluster.what_if():
            for other in self.cluster.pods_on(pod.nominated_node):
                if other.priority < pod.priority:
                    self.cluster.remove_pod(other.uid)
            # A pod that berth does not support was nominated by a scheduler that does, and will take its place.
            return self.engine.placer(self.now, options).place(replace(pod, unsupported=()))

    def extender_results(self, pods: Sequence[Pod]) -> dict[str, ExtenderResults]:
        if not (self.call_extenders and self.config.extenders):
            return {}
        from berth.questions.consult import consult  # aiohttp is slow to import

        by_uid = consult(pods, self.engine, self.config, self.reader, self.now)
        self.warnings += [note for results in by_uid.values() for note in results.notes]
        return by_uid

    def options(self, pods: Sequence[Pod]) -> Options:
        return Options(extender_results=self.extender_results(pods), victims_leave=True)

    def schedule(self, pods: list[Pod]) -> list[Decision]:
        return self.engine.plan(pods, self.now, self.options(pods))

    def all_warnings(self) -> list[str]:
        """For an answer, once it is worked out."""
        return list(dict.fromkeys([*self.warnings, *self._unsupported(), *queue_warnings(self.cluster.shares)]))

    def _unsupported(self) -> Iterator[str]:
        """One line for each reason. A bound pod counts too, since what was not read of it may keep others away."""
        keys_by_reason: dict[str, list[str]] = {}
        for pod in filter(attrgetter("unsupported"), chain(self.input.pods, self.input.made)):
            for reason in () if pod.finished else pod.unsupported:
                keys_by_reason.setdefault(reason, []).append(pod.key)
        for reason, keys in keys_by_reason.items():
            if len(keys) <= _MOST_NAMED:
                yield from (f"{key}: {reason}" for key in keys)
            else:
                yield f"{len(keys):,} pods, such as {', '.join(keys[:_MOST_NAMED])}: {reason}"
