"""A pod's rules about taints and about other pods."""

from typing import Annotated, Literal

from msgspec import Meta, field

from berth.model import shape
from berth.model.errors import BadInput
from berth.model.selectors import Labels, Operator, PodSelector, Requirement, Selector
from berth.model.wire.base import Wire
from berth.model.wire.selectors import PREFERRED, REQUIRED, LabelSelector, Name, NodeAffinity, Weight, selector

Count = Annotated[int, Meta(ge=1, lt=2**31)]
Policy = Literal["Honor", "Ignore"]


class Toleration(Wire):
    unread = "tolerationSeconds"

    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""

    def toleration(self) -> shape.Toleration:
        if self.operator == "Gt" or self.operator == "Lt":
            return shape.Toleration(self.key, self.value, self.effect, self.operator)
        return shape.Toleration(self.key, None if self.operator == "Exists" else self.value, self.effect)


def _narrowed(base: Selector, keys: tuple[str, ...], operator: Operator, labels: Labels) -> Selector:
    """Work in `matchLabelKeys` or `mismatchLabelKeys`, unless the API server did when the pod was made."""
    done = {
        requirement.key
        for requirement in base.requirements
        if requirement.operator == operator and len(requirement.values) == 1
    }
    wanted = (key for key in keys if key in labels and key not in done)
    return base & Selector(tuple(Requirement(key, operator, (labels[key],)) for key in wanted))


class PodAffinityTerm(Wire):
    unread = ""

    topology_key: Name
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()

    def term(self, namespace: str, labels: Labels, weight: int = 0) -> shape.PodTerm:
        chosen = selector(self.label_selector)
        if self.label_selector is not None:
            chosen = _narrowed(chosen, self.match_label_keys, "In", labels)
            chosen = _narrowed(chosen, self.mismatch_label_keys, "NotIn", labels)
        namespaces = tuple(sorted(set(self.namespaces)))
        if self.namespace_selector is None:
            pods = PodSelector(chosen, namespaces or (namespace,))
        else:
            pods = PodSelector(chosen, namespaces, selector(self.namespace_selector))
        return shape.PodTerm(pods, self.topology_key, weight)


class WeightedPodAffinityTerm(Wire):
    unread = ""

    weight: Weight
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Wire):
    unread = ""

    required: tuple[PodAffinityTerm, ...] = field(default=(), name=REQUIRED)
    preferred: tuple[WeightedPodAffinityTerm, ...] = field(default=(), name=PREFERRED)

    def terms(self, namespace: str, labels: Labels) -> tuple[shape.PodTerm, ...]:
        return tuple(term.term(namespace, labels) for term in self.required)

    def preferences(self, namespace: str, labels: Labels, sign: int) -> tuple[shape.PodTerm, ...]:
        return tuple(
            preference.pod_affinity_term.term(namespace, labels, sign * preference.weight)
            for preference in self.preferred
        )


class Affinity(Wire):
    unread = ""

    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Wire):
    unread = ""

    topology_key: Name
    max_skew: Count
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    min_domains: Count | None = None
    node_affinity_policy: Policy = "Honor"
    node_taints_policy: Policy = "Ignore"
    match_label_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.min_domains and self.when_unsatisfiable != "DoNotSchedule":
            raise BadInput("minDomains needs whenUnsatisfiable: DoNotSchedule")

    def rule(self, labels: Labels) -> shape.SpreadRule:
        chosen = selector(self.label_selector)
        return shape.SpreadRule(
            topology_key=self.topology_key,
            max_skew=self.max_skew,
            selector=chosen if self.label_selector is None else _narrowed(chosen, self.match_label_keys, "In", labels),
            hard=self.when_unsatisfiable == "DoNotSchedule",
            min_domains=self.min_domains or 1,
            honour_affinity=self.node_affinity_policy == "Honor",
            honour_taints=self.node_taints_policy == "Honor",
        )
