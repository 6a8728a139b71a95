"""LeaderWorkerSet: groups of a leader and its workers, which are scaled and rolled out group by group."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from msgspec import field
from msgspec.structs import replace

from berth.controllers.adapters.batch import check_size, other_controllers, wants_gang
from berth.controllers.adapters.description import Adapter, Description, PodSet, Replica, RollingUpdate
from berth.controllers.adapters.templates import (
    NamedClaimTemplate,
    claim_json,
    hashed_name,
    with_claim,
    with_exclusive_domain,
    with_labels,
)
from berth.model.counts import count_of
from berth.model.errors import BadInput
from berth.model.wire.base import Resource, Wire
from berth.model.wire.pod_schema import PodTemplate
from berth.model.wire.rules import Count
from berth.model.wire.volumes import ClaimJson
from berth.model.wire.workloads import CountOrShare, Natural, namespace_of

PREFIX = "leaderworkerset.sigs.k8s.io"


class SubGroupPolicy(Wire):
    sub_group_size: Count | None = None
    sub_group_policy_type: Literal["LeaderWorker", "LeaderExcluded"] = "LeaderWorker"


class GroupTemplate(Wire):
    unread = "restartPolicy persistentVolumeClaimRetentionPolicy"

    worker_template: PodTemplate
    leader_template: PodTemplate | None = None
    size: Count = 1
    sub_group_policy: SubGroupPolicy = field(default_factory=SubGroupPolicy)
    volume_claim_templates: tuple[NamedClaimTemplate, ...] = ()

    def subgroup_of(self, member: int) -> int | None:
        """The leader is member 0. Where the workers alone fill the subgroups, it is an extra member of the first."""
        size = self.sub_group_policy.sub_group_size
        if size is None:
            return None
        if member == 0:
            return None if self.sub_group_policy.sub_group_policy_type == "LeaderExcluded" else 0
        leader_is_extra = (self.size - 1) % size == 0 and self.size % size != 0
        return (member - 1) // size if leader_is_extra else member // size


class RollingUpdateConfiguration(Wire):
    unread = ""

    max_surge: CountOrShare = 0
    max_unavailable: CountOrShare = 1
    partition: Natural = 0


class RolloutStrategy(Wire):
    rolling_update_configuration: RollingUpdateConfiguration = field(default_factory=RollingUpdateConfiguration)


class LeaderWorkerSetSpec(Wire):
    unread = "networkConfig"

    leader_worker_template: GroupTemplate
    replicas: Natural | None = None
    rollout_strategy: RolloutStrategy = field(default_factory=RolloutStrategy)
    startup_policy: Literal["LeaderCreated", "LeaderReady"] = "LeaderCreated"

    @property
    def groups(self) -> int:
        return 1 if self.replicas is None else self.replicas


class LeaderWorkerSetJson(Resource, kw_only=True):
    spec: LeaderWorkerSetSpec


def describe(written: LeaderWorkerSetJson) -> Description:
    check_size(written.spec.groups * written.spec.leader_worker_template.size, "spec.replicas")
    count, update = written.spec.groups, _rolling_update(written.spec)
    groups = [_group(written, index) for index in range(count + update.max_surge)]
    return Description(
        replicas=groups[:count],
        surge_replicas=groups[count:],
        selector={f"{PREFIX}/name": written.metadata.name},
        update=update,
        not_understood=list(other_controllers(written.metadata)),
        claims=list(_claims(written, groups)),
        revision_label=f"{PREFIX}/template-revision-hash",
    )


def _resized(written: LeaderWorkerSetJson, replicas: int) -> LeaderWorkerSetJson:
    """Without its strategy, whose percentages may both come to 0 at that size."""
    return replace(written, spec=replace(written.spec, replicas=replicas, rollout_strategy=RolloutStrategy()))


def _rolling_update(spec: LeaderWorkerSetSpec) -> RollingUpdate:
    settings = spec.rollout_strategy.rolling_update_configuration
    surge = min(spec.groups, count_of(settings.max_surge, spec.groups, round_up=True))
    unavailable = count_of(settings.max_unavailable, spec.groups, round_up=False)
    if spec.groups and not surge and not unavailable:
        raise BadInput("maxSurge and maxUnavailable are both 0", "spec.rolloutStrategy.rollingUpdateConfiguration")
    return RollingUpdate(surge, unavailable, settings.partition)


def _group(written: LeaderWorkerSetJson, index: int) -> Replica:
    members = [_member(written, index, member) for member in range(written.spec.leader_worker_template.size)]
    # A leader that must be ready first cannot wait for its workers.
    gang = wants_gang(members) and written.spec.startup_policy == "LeaderCreated"
    return Replica(f"{written.metadata.name}-{index}", members, min_members=len(members) if gang else 0)


def _member(written: LeaderWorkerSetJson, group: int, member: int) -> PodSet:
    """A set of one, since every pod has claims of its own, and may be in another subgroup."""
    name, templates = written.metadata.name, written.spec.leader_worker_template
    annotations = written.metadata.annotations or {}
    leader = f"{name}-{group}"
    if member == 0:
        set_name, ordinal, template = name, group, templates.leader_template or templates.worker_template
    else:
        set_name, ordinal, template = leader, member, templates.worker_template

    group_key = hashed_name(namespace_of(written), leader)
    template = _in_group(template, "group-key", group_key, annotations.get(f"{PREFIX}/exclusive-topology"))
    if (subgroup := templates.subgroup_of(member)) is not None:
        topology_key = annotations.get(f"{PREFIX}/subgroup-exclusive-topology")
        template = _in_group(template, "subgroup-key", hashed_name(leader, str(subgroup)), topology_key)
        template = with_labels(template, {f"{PREFIX}/subgroup-index": str(subgroup)})
    for claim in templates.volume_claim_templates:
        template = with_claim(template, claim.metadata.name, f"{claim.metadata.name}-{set_name}-{ordinal}")

    labels = {f"{PREFIX}/name": name, f"{PREFIX}/group-index": str(group), f"{PREFIX}/worker-index": str(member)}
    return PodSet(set_name, template, 1, labels, first_index=ordinal, fixed_names=True)


def _in_group(template: PodTemplate, label: str, group: str, topology_key: str | None) -> PodTemplate:
    template = with_labels(template, {f"{PREFIX}/{label}": group})
    if not topology_key:
        return template
    return with_exclusive_domain(template, topology_key, f"{PREFIX}/{label}", group, all_namespaces=False)


def _claims(written: LeaderWorkerSetJson, replicas: list[Replica]) -> Iterator[ClaimJson]:
    for claim in written.spec.leader_worker_template.volume_claim_templates:
        for replica in replicas:
            for member in replica.pod_sets:
                name = f"{claim.metadata.name}-{member.name}-{member.first_index}"
                yield claim_json(name, namespace_of(written), claim.spec)


LEADER_WORKER_SET = Adapter(
    "leaderworkerset.x-k8s.io/v1",
    "LeaderWorkerSet",
    "leaderworkersets",
    LeaderWorkerSetJson,
    describe,
    scalable=True,
    resized=_resized,
)
