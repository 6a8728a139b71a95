"""Standalone mode: the store is the record, and this plays the API server's part."""

from __future__ import annotations

import asyncio
import itertools
import os
import time
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from berth.cluster.port import ObservedPod
from berth.cluster.standalone import Request, Response
from berth.manifests.assembly import assemble
from berth.manifests.reader import IN_A_CALL, Reader
from berth.manifests.references import resolve_reference
from berth.manifests.saving import extras_to_save
from berth.model.allocation_record import read_record
from berth.model.config import Config
from berth.model.errors import BadInput
from berth.model.gang_mark import GANG_MARK_ANNOTATION
from berth.model.kinds import KINDS, share_parts
from berth.model.limits import MAX_OBJECTS
from berth.model.node import Node
from berth.model.outage import Outage
from berth.model.pod import ALLOCATIONS_ANNOTATION, Pod
from berth.model.resource_claims import ResourceClaim
from berth.model.storage import Volume, VolumeClaim
from berth.model.workloads import DisruptionBudget
from berth.store.replica import Replica
from berth.store.store import Actor, Store
from berth.watcher.claim_controller import ClaimController
from berth.watcher.epochs import until_epoch_ends
from berth.watcher.mirror import Mirror
from berth.watcher.spans import PodSpans
from berth.watcher.workloads import AppliedWorkloads

_MODEL_NAMES = {source.kind: name for name, kind in KINDS.items() for source in kind.sources}


class Registry:
    def __init__(self, store: Store, actor: Actor, config: Config) -> None:
        self._store, self._actor, self._scheduler_names = store, actor, config.scheduler_names
        self._config = config
        self._uids: dict[str, str] = {}  # of the pods, by key
        self.workloads = AppliedWorkloads(store)
        self._serial = (f"{prefix}-{number:x}" for prefix in [os.urandom(6).hex()] for number in itertools.count())
        self.mirror: Mirror | None = None

    async def run(self) -> None:
        status = await self._store.status()
        if not status.open:
            await self._store.begin_epoch(self._actor, os.urandom(8).hex(), keep_objects=True)
        known = await Replica.load(self._store, closed=True)
        await self._store.set_open(self._actor, known.epoch, True)
        self._uids = {pod.key: uid for uid, pod in known.pods.items()}
        await self.workloads.load()
        self.mirror = Mirror(self._store, self._actor, known, time.time, config=self._config)
        self.mirror.spans = PodSpans.if_tracing(self._scheduler_names)
        try:
            for budget in list(known.of(DisruptionBudget).values()):
                if budget.pending_pods is None:  # as it was stored before budgets had that field
                    self.mirror.put(replace(budget, pending_pods=()))
            await self.mirror.flush()
            await until_epoch_ends(self.mirror)
        finally:
            self.mirror, self.workloads.leads = None, False

    async def pause(self, mirror: Mirror, paused: tuple[str, ...]) -> None:
        await mirror.set_paused(paused)

    async def apply(self, mirror: Mirror, documents: Sequence[bytes]) -> tuple[int, list[str]]:
        reader = Reader()
        for document in (self.workloads.admission, *documents):
            reader.read(document, IN_A_CALL)
        if len(reader) > MAX_OBJECTS:
            raise BadInput(f"one call may bring {MAX_OBJECTS:,} objects")
        extras, given, now = extras_to_save(reader), assemble(reader), time.time()
        try:
            msgspec.msgpack.encode([given.objects, given.pods])
        except OverflowError:
            raise BadInput("a whole number in the objects is beyond 64 bits") from None
        controller = ClaimController(mirror, self._serial)
        claims = [given_object for given_object in given.objects if isinstance(given_object, ResourceClaim)]
        controller.check(claims)
        pods = [
            self._admitted(pod, mirror.known.pods.get(self._uids.get(pod.key, "")), now)
            for pod in (*given.pods, *given.made)
        ]
        controller.apply(claims, self._uids)  # before the slices, whose devices they may hold
        for given_object in given.objects:
            # A snapshot's outage says what its own cluster could not read.
            if not isinstance(given_object, Outage | ResourceClaim):
                mirror.put(given_object)
        for pod in pods:
            mirror.put(pod)
        controller.pods_left({pod.uid for pod in pods if pod.finished})
        self.workloads.put(extras)
        await asyncio.shield(self._save(mirror))
        return len(given.objects) + len(given.pods) + len(given.made), given.warnings

    async def _save(self, mirror: Mirror) -> None:
        await mirror.flush()
        await self.workloads.save()

    def _admitted(self, pod: Pod, old: Pod | None, now: float) -> Pod:
        """A pod that is applied again keeps its identity, node and allocations. No other scheduler could take it."""
        scheduler_name = pod.scheduler_name if pod.scheduler_name in self._scheduler_names else self._scheduler_names[0]
        if pod.resource_claims:  # no controller would make those that are awaited
            pod = replace(pod, resource_claims=tuple(replace(entry, awaited=False) for entry in pod.resource_claims))
        serial = next(self._serial)
        if old is None:
            self._uids[pod.key] = serial
            return share_parts(
                replace(pod, uid=serial, version=serial, created=pod.created or now, scheduler_name=scheduler_name)
            )
        pod = replace(
            pod, uid=old.uid, version=old.version, created=old.created, node_name=old.node_name or pod.node_name
        )
        pod = replace(
            pod,
            scheduler_name=scheduler_name,
            condition=old.condition,
            nominated_node=old.nominated_node,
            extended_resource_claim=old.extended_resource_claim,
            phase=old.phase if old.finished else pod.phase,
        )
        if record := old.annotations.get(ALLOCATIONS_ANNOTATION):
            pod = _with_record(pod, record)
        if old.allocations:  # those of a pod from a snapshot are recorded under an earlier UID
            pod = replace(pod, allocations=old.allocations)
        return old if pod == old else replace(pod, version=serial)

    async def delete(self, mirror: Mirror, references: Sequence[tuple[str, str]]) -> int:
        resolved = [resolve_reference(kind, key) for kind, key in references]
        uids = {self._uids[key] for kind, key in resolved if kind == "Pod" and key in self._uids}
        deleted = sum(self._remove(mirror, kind, key) for kind, key in resolved)
        ClaimController(mirror, self._serial).pods_left(uids)
        await asyncio.shield(self._save(mirror))
        return deleted

    def _remove(self, mirror: Mirror, kind: str, key: str) -> bool:
        """Some kinds, such as StatefulSet, are both in the model and among the workloads."""
        was_workload = self.workloads.remove(kind, key)
        if kind not in _MODEL_NAMES:
            return was_workload
        if kind == "ResourceClaim":
            return ClaimController(mirror, self._serial).delete(key)
        return mirror.remove(_MODEL_NAMES[kind], self._uids.pop(key, "") if kind == "Pod" else key) or was_workload

    async def write(self, mirror: Mirror, requests: list[Request]) -> list[Response]:
        controller, responses = ClaimController(mirror, self._serial), list[Response]()
        for request in requests:
            if request.claim_write:
                responses.append((controller.write(request.claim_write, time.time()), ObservedPod()))
            elif request.verb in ("claim", "label"):
                responses.append(_to_other(mirror, request))
            else:
                responses.append(self._to_pod(mirror, request))
        deletes = (request.key for request in requests if request.verb == "delete")
        controller.pods_left({uid for uid in deletes if uid not in mirror.known.pods})
        await asyncio.shield(mirror.flush())
        return responses

    def _to_pod(self, mirror: Mirror, request: Request) -> Response:
        if (pod := mirror.known.pods.get(request.key)) is None:
            return 404, ObservedPod(gone=True)
        if request.verb in ("bind", "record", "report") and (pod.version != request.version or pod.node_name):
            return 409, ObservedPod()
        if request.verb == "delete" and request.version and pod.version != request.version:
            return 409, ObservedPod()
        if request.verb == "bind":
            pod = replace(pod, version="", node_name=request.words[0], condition=None, nominated_node="")
            pod = _with_record(pod, request.allocations) if request.allocations else pod
        elif request.verb == "record":
            if pod.annotations.get(ALLOCATIONS_ANNOTATION) != request.allocations:
                pod = replace(_with_record(pod, request.allocations), version=next(self._serial))
        elif request.verb == "report":
            reason, message, nominated = request.words
            pod = replace(pod, version=next(self._serial), condition=(reason, message), nominated_node=nominated)
        elif request.verb == "mark":
            others = {key: value for key, value in pod.annotations.items() if key != GANG_MARK_ANNOTATION}
            pod = replace(
                pod, annotations=others | {GANG_MARK_ANNOTATION: request.words[0]} if request.words else others
            )
        elif request.verb == "fence":
            pod = replace(pod, version=next(self._serial))
        mirror.put(pod)
        if request.verb == "delete":
            mirror.remove("Pod", self._uids.pop(pod.key))
        return 200, ObservedPod(
            pod.version, pod.node_name, False, pod.terminating, 0 if pod.node_name else pod.requirements_digest
        )


def _with_record(pod: Pod, record: str) -> Pod:
    """The pod as it would be read from the API server, with this record of its allocations."""
    annotations = {**pod.annotations, ALLOCATIONS_ANNOTATION: record}
    return replace(
        pod, annotations=annotations, allocations=read_record(record, pod.uid, pod.node_name, standalone=True)
    )


def _to_other(mirror: Mirror, request: Request) -> Response:
    if request.verb == "label" and (node := mirror.known.of(Node).get(request.key)):
        labels = {**node.labels, **(request.labels or {})}
        mirror.put(replace(node, labels={key: value for key, value in labels.items() if value is not None}))
    elif request.verb == "claim" and (claim := mirror.known.of(VolumeClaim).get(request.key)):
        if volume := mirror.known.of(Volume).get(request.words[0]):
            mirror.put(replace(volume, claim=claim.key, available=False))
            mirror.put(replace(claim, volume=volume.name, bound=True))
        else:
            mirror.put(replace(claim, selected_node=request.words[1]))
    else:
        return 404, ObservedPod()
    return 200, ObservedPod()
