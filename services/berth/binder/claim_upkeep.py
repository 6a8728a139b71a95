"""Frees the devices that ResourceClaims hold for nothing.

- An announced allocation that no assumed pod is carrying out is withdrawn. That also fences a write of it.
- A pod that has a refusal, as after a bind that failed, is taken off its claims. So is a bound pod off a claim for
  extended resources that it does not use. A claim that has no consumer left is deallocated.
- A claim is deallocated if it alone keeps its only pod from being placed, as the pod's refusal says.

All of this follows from the log, so any binder can take it over. Each write has the version of the claim on which it
was decided, and `plugins.device_pre_bind` moves a claim on from that version before it lets a pod be bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

from berth.binder.backoff import LOG_LAG_SECONDS, backoff_seconds, now
from berth.cluster.port import ClusterPort
from berth.cluster.work_queue import WorkQueue
from berth.model.pod import Pod
from berth.model.resource_claims import DEVICES, Consumer, ResourceClaim
from berth.model.writes import ReleaseClaim, WithdrawAnnouncement
from berth.store.follower import LogFollower
from berth.telemetry.trouble import Trouble

_AT_ONCE = 8
_OTHER_SCHEDULER_SECONDS = 30.0  # for another installation of berth to carry out what it has announced
_FAILURES_BEFORE_TELLING = 3


@dataclass(slots=True)
class _Job:
    """For one version of a claim."""

    write: ReleaseClaim | WithdrawAnnouncement
    due: float
    failures: int = 0
    problem: str = ""


class ClaimUpkeep:
    def __init__(
        self, follower: LogFollower, cluster: ClusterPort, our_names: Collection[str], mine: Callable[[str], bool]
    ) -> None:
        self._follower, self._cluster, self._our_names, self._mine = follower, cluster, our_names, mine
        self.queue: WorkQueue[str] = WorkQueue(self._write, _AT_ONCE, most_slow=256)
        self._unsettled: set[str] = set()  # the keys of the claims that may come to need a write
        self._jobs: dict[str, _Job] = {}
        self._others: dict[str, list[Pod]] = {}  # by namespace
        self._others_at = "", -1
        self._trouble = Trouble(stops_scheduling=False)

    def reset(self) -> None:
        self._unsettled = set(self._follower.replica.of(ResourceClaim))

    def claim_changed(self, claim: ResourceClaim) -> None:
        self._unsettled.add(claim.key)

    def review(self) -> None:
        replica = self._follower.replica
        claims = replica.of(ResourceClaim)
        if not (claims or self._jobs):
            return
        self._unsettled = {key for key in self._unsettled if key in claims and self._may_need_a_write(claims[key])}
        in_the_way = {key: uid for uid, refusal in replica.refusals.items() for key in refusal.deallocate}
        in_use = {
            allocation.key
            for assumption in replica.assumptions.values()
            for allocation in assumption.allocations
            if allocation.plugin == DEVICES
        }
        earlier_jobs, self._jobs = self._jobs, {}
        for key in sorted(self._unsettled.union(in_the_way)):
            if key in claims and self._mine(key):
                claim = claims[key]
                is_in_use = key in in_use or (claim.for_extended_resources and claim.owner_uid in replica.assumptions)
                if write := self._write_for(claim, is_in_use, in_the_way.get(key, "")):
                    earlier = earlier_jobs.get(key)
                    self._jobs[key] = earlier if earlier and earlier.write == write else _Job(write, self._due(write))
        for key, job in self._jobs.items():
            if job.due <= now() and key not in self.queue:
                self.queue.add(key, job.write.claim.namespace)
        self._report()

    def _may_need_a_write(self, claim: ResourceClaim) -> bool:
        if claim.allocating:
            return True
        pods = self._follower.replica.pods
        consumers = (pods[consumer.uid] for consumer in claim.reserved_for if consumer.uid in pods)
        return any(pod.pending or self._is_bound_without(pod, claim) for pod in consumers)

    def _is_bound_without(self, pod: Pod, claim: ResourceClaim) -> bool:
        is_its_own = claim.for_extended_resources and claim.owner_uid == pod.uid
        is_ours = pod.scheduler_name in self._our_names
        return is_its_own and is_ours and bool(pod.node_name) and pod.extended_resource_claim != claim.name

    def _write_for(
        self, claim: ResourceClaim, is_in_use: bool, refused_uid: str
    ) -> ReleaseClaim | WithdrawAnnouncement | None:
        """`refused_uid` is of a pod whose refusal asks for the claim to be deallocated."""
        if claim.allocation is None:
            return WithdrawAnnouncement(claim) if claim.allocating and not is_in_use else None
        has_other_users = is_in_use or any(consumer.uid != refused_uid for consumer in claim.reserved_for)
        if not has_other_users and self._cannot_be_bound(refused_uid):
            return ReleaseClaim(claim, (), deallocate=True)
        remaining = tuple(consumer for consumer in claim.reserved_for if not self._has_no_use_for(consumer, claim))
        if remaining == claim.reserved_for:
            return None
        return ReleaseClaim(claim, remaining, deallocate=not (remaining or is_in_use))

    def _cannot_be_bound(self, uid: str) -> bool:
        """Whether the pod has been refused, and no earlier bind of it can land."""
        replica = self._follower.replica
        return uid in replica.refusals and replica.waits(uid) and not replica.pods[uid].unfenced

    def _has_no_use_for(self, consumer: Consumer, claim: ResourceClaim) -> bool:
        pod = self._follower.replica.pods.get(consumer.uid)
        return pod is not None and (self._cannot_be_bound(pod.uid) or self._is_bound_without(pod, claim))

    def _due(self, write: ReleaseClaim | WithdrawAnnouncement) -> float:
        if isinstance(write, WithdrawAnnouncement) and self._is_for_another_scheduler(write.claim):
            return now() + _OTHER_SCHEDULER_SECONDS
        return -math.inf

    def _is_for_another_scheduler(self, claim: ResourceClaim) -> bool:
        return any(
            pod.uid == claim.owner_uid or any(entry.claim == claim.name for entry in pod.resource_claims)
            for pod in self._pending_pods_of_others(claim.namespace)
        )

    def _pending_pods_of_others(self, namespace: str) -> list[Pod]:
        """Worked out once for each position of the log, since a new epoch may find thousands of announcements."""
        replica = self._follower.replica
        if self._others_at != (replica.epoch, replica.position):
            self._others_at, self._others = (replica.epoch, replica.position), {}
            for pod in replica.pods.values():
                if pod.scheduler_name not in self._our_names and pod.pending:
                    self._others.setdefault(pod.namespace, []).append(pod)
        return self._others.get(namespace, [])

    async def _write(self, key: str) -> None:
        if (job := self._jobs.get(key)) is None:
            return
        reply = await self._cluster.write_claim(job.write)
        if reply.ok or reply.status in (404, 409):
            job.due, job.failures = now() + LOG_LAG_SECONDS, 0
        else:
            job.failures, job.problem = job.failures + 1, reply.message
            job.due = now() + backoff_seconds(job.failures, len(self._jobs))

    def _report(self) -> None:
        failing = [job for job in self._jobs.values() if job.failures >= _FAILURES_BEFORE_TELLING]
        if not failing:
            self._trouble.clear()
            return
        example, problem = failing[0].write.claim.key, failing[0].problem
        said = f"the devices of {len(failing)} resource claim(s), such as {example}, cannot be freed: {problem}"
        self._trouble.report("unfreed_devices", said)
